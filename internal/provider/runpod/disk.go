package runpod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/cloud"
	"github.com/gpudev-go/gpudev/internal/state"
)

// volume is a network volume, and a disk of the same name.
type volume struct {
	ID         string `json:"id,omitempty"`
	Name       string `json:"name"`
	Size       int    `json:"size,omitempty"`
	DataCenter string `json:"dataCenter,omitempty"`
	Type       string `json:"type,omitempty"`
}

func (v volume) path() string { return "/network-volumes/" + url.PathEscape(v.ID) }

func (v volume) disk() provider.Disk {
	return provider.Disk{Name: v.Name, Location: v.DataCenter, SizeGB: v.Size}
}

func (v volume) priceNotice() string {
	return fmt.Sprintf("Made disk %s in %s: %d GB, billed at $%.2f a month until it is deleted", v.Name, v.DataCenter, v.Size, float64(v.Size)*volumePrice)
}

func within(location, center string) bool {
	return location == "" || strings.EqualFold(location, center)
}

// lock keeps apart the goroutines and processes that share the state folder.
func (d *driver) lock(ctx context.Context, purpose, name string) (unlock func(), err error) {
	return state.Lock(ctx, filepath.Join(d.env.Dir, "locks", purpose+"-"+url.QueryEscape(name)))
}

func (d *driver) volumes(ctx context.Context) ([]volume, error) {
	return list(ctx, d, "/network-volumes", nil, func(p page) []volume { return p.NetworkVolumes })
}

func (d *driver) named(ctx context.Context, name string) ([]volume, error) {
	all, err := d.volumes(ctx)
	return slices.DeleteFunc(all, func(v volume) bool { return v.Name != name }), err
}

// findVolume answers found == false only for a name that is free everywhere.
func (d *driver) findVolume(ctx context.Context, location, name string) (_ volume, found bool, _ error) {
	all, err := d.named(ctx, name)
	if err != nil || len(all) == 0 {
		return volume{}, false, err
	}
	var here []volume
	var forms []string
	for _, v := range all {
		forms = append(forms, fmt.Sprintf("%s/%s (volume %s)", v.DataCenter, v.Name, v.ID))
		if within(location, v.DataCenter) {
			here = append(here, v)
		}
	}
	switch len(here) {
	case 1:
		return here[0], true, nil
	case 0:
		return volume{}, false, errs.Errorf("%w: disk %s is not in %s", errs.ErrNotFound, name, location).Hint("write %s", strings.Join(forms, " or "))
	}
	return volume{}, false, errs.Invalid("disk %s could be %s", name, strings.Join(forms, " or ")).Hint("give its location, or rename one in RunPod's console")
}

func (d *driver) wantedVolume(ctx context.Context, want provider.Want) (_ volume, found bool, _ error) {
	v, found, err := d.findVolume(ctx, want.DiskLocation, want.Disk)
	if err == nil && !found && want.RequireDisk {
		err = errs.Errorf("%w: RunPod has no disk %s", errs.ErrNotFound, want.Disk).Hint("{Client.Disks} lists those that it has")
	}
	return v, found, err
}

func (d *driver) existingVolume(ctx context.Context, location, name string) (volume, error) {
	v, _, err := d.wantedVolume(ctx, provider.Want{Disk: name, DiskLocation: location, RequireDisk: true})
	return v, err
}

// volumeFor returns a free volume for a request, which it makes if need be.
func (d *driver) volumeFor(ctx context.Context, req provider.Request) (_ volume, fresh bool, _ error) {
	v, found, err := d.wantedVolume(ctx, req.Want)
	if err != nil {
		return v, false, err
	}
	if !found {
		v, err = d.createVolume(ctx, volume{Name: req.Disk, Size: d.diskGB, DataCenter: req.Offer.Location})
		if err == nil {
			req.Notify(v.priceNotice())
		}
		return v, true, err
	}
	if err := d.requireFree(ctx, v); err != nil {
		return v, false, err
	}
	if v.DataCenter != req.Offer.Location {
		return v, false, errs.Errorf("%w: disk %s has meanwhile been made in %s", errs.ErrNoCapacity, v.Name, v.DataCenter)
	}
	return v, false, nil
}

// createVolume returns once listings show the volume, so that nobody makes a second of its name.
func (d *driver) createVolume(ctx context.Context, wanted volume) (volume, error) {
	wanted.Type = standardVolume // the data centre's default may cost more
	err := d.change(ctx, cloud.Call{Method: http.MethodPost, Path: "/network-volumes", Body: wanted, Creates: true})
	if provider.IsRefused(err) {
		return volume{}, err
	}
	ctx = context.WithoutCancel(ctx)
	var made []volume
	if d.Await(ctx, func() bool {
		made, _ = d.named(ctx, wanted.Name)
		return len(made) > 0
	}) {
		return made[0], nil
	}
	return volume{}, errs.Errorf("disk %s may have been made, and would be billed (see {Client.Disks}): %w", wanted.Name, cmp.Or(err, errors.New("RunPod does not list it")))
}

func (d *driver) deleteVolume(ctx context.Context, v volume) error {
	if err := d.change(ctx, cloud.Call{Method: http.MethodDelete, Path: v.path()}); err != nil && !missing(err) {
		return err
	}
	var err error
	if d.Await(ctx, func() bool {
		var all []volume
		all, err = d.volumes(ctx)
		return err == nil && !slices.ContainsFunc(all, func(other volume) bool { return other.ID == v.ID })
	}) {
		return nil
	}
	return cmp.Or[error](err, errs.Errorf("%w: RunPod still lists disk %s", errs.ErrUnconfirmed, v.Name).Hint("try again"))
}

func (d *driver) Disks(ctx context.Context) ([]provider.Disk, error) {
	volumes, err := d.volumes(ctx)
	if err != nil {
		return nil, err
	}
	pods, err := d.Search(ctx, "", nil)
	if err != nil {
		return nil, err
	}
	var disks []provider.Disk
	for _, v := range volumes {
		if !provider.DiskName.MatchString(v.Name) || strings.HasPrefix(v.Name, partialPrefix) {
			continue
		}
		holder, held, err := d.holderAmong(ctx, v, pods)
		if err != nil {
			return nil, err
		}
		disk := v.disk()
		disk.InUse, disk.Holder = held, holder.ID
		disks = append(disks, disk)
	}
	return disks, nil
}

func (d *driver) CreateDisk(ctx context.Context, wanted provider.NewDisk) (provider.Disk, error) {
	if strings.HasPrefix(wanted.Name, partialPrefix) { // no listing would show it
		return provider.Disk{}, errs.Invalid("names that start with %s are kept for unfinished clones", partialPrefix)
	}
	center, err := d.centerForDisk(ctx, wanted.Location)
	if err != nil {
		return provider.Disk{}, err
	}
	unlock, err := d.lock(ctx, "disk", wanted.Name)
	if err != nil {
		return provider.Disk{}, err
	}
	defer unlock()
	if err := d.requireAbsent(ctx, wanted.Name); err != nil {
		return provider.Disk{}, err
	}
	v, err := d.createVolume(ctx, volume{Name: wanted.Name, Size: d.diskGB, DataCenter: center})
	if err != nil {
		return provider.Disk{}, err
	}
	wanted.Notify(v.priceNotice())
	return v.disk(), nil
}

// centerForDisk prefers the data centre with the most GPUs in stock, since the disk's pods must be there.
func (d *driver) centerForDisk(ctx context.Context, location string) (string, error) {
	centers, err := d.diskCenters(ctx, location)
	switch {
	case err != nil:
		return "", err
	case len(centers) == 0:
		return "", errs.Errorf("%w: no data centre has standard disks", errs.ErrNoCapacity)
	case len(centers) == 1:
		return centers[0], nil
	}
	types, err := d.allTypes(ctx, 1)
	stock := map[string]int{}
	for _, t := range types {
		for _, at := range t.DataCenters {
			stock[at.ID] += stockByLevel[at.Availability]
		}
	}
	return slices.MaxFunc(centers, func(a, b string) int { return stock[a] - stock[b] }), err
}

func (d *driver) DeleteDisk(ctx context.Context, location, name string) error {
	unlock, err := d.lock(ctx, "disk", name)
	if err != nil {
		return err
	}
	defer unlock()
	v, err := d.existingVolume(ctx, location, name)
	if err != nil {
		return err
	}
	if err := d.requireFree(ctx, v); err != nil {
		return err
	}
	return d.deleteVolume(ctx, v)
}
