package hosts

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/provider"
)

// disk is one as a host sees it. Hosts that share a folder see the same id.
type disk struct {
	provider.Disk
	id string
}

func (a answer) disks() (disks []disk) {
	for _, line := range a.all("disk", 4) {
		created, _ := strconv.ParseInt(line[1], 10, 64)
		found := disk{provider.Disk{Name: line[0], Location: a.host.name, CreatedAt: time.Unix(created, 0), InUse: line[3] != "-"}, line[1] + " " + line[2]}
		if found.InUse {
			found.Holder, _, _ = strings.Cut(line[3], ".")
		}
		disks = append(disks, found)
	}
	return disks
}

func (a answer) disk(name string) *disk {
	for _, found := range a.disks() {
		if found.Name == name {
			return &found
		}
	}
	return nil
}

// having returns the hosts that have the disk. None is no error, unless a host is missing.
func having(answers []answer, missing error, name string) ([]answer, error) {
	answers = slices.DeleteFunc(slices.Clone(answers), func(a answer) bool { return a.disk(name) == nil })
	if len(answers) == 0 && missing != nil {
		return nil, outage(errs.Errorf("disk %s may be on a host that cannot be asked: %w", name, missing).Hint(`"HOST/%s" asks one host alone`, name))
	}
	for _, a := range answers {
		if first := answers[0]; a.disk(name).id != first.disk(name).id {
			return nil, errs.Invalid("disk %q is ambiguous", name).Hint("write %s/%s or %s/%s", first.host.name, name, a.host.name, name)
		}
	}
	return answers, nil
}

// hostsForDisk narrows the hosts to those that have want's disk, if it exists.
func hostsForDisk(answers []answer, missing error, want provider.Want) ([]answer, error) {
	found, err := having(answers, missing, want.Disk)
	switch {
	case err != nil || len(found) > 0:
		return found, err
	case want.RequireDisk:
		return nil, noSuchDisk(want.Disk)
	}
	return answers, nil
}

func noSuchDisk(name string) error {
	return errs.Errorf("%w: there is no disk %q", errs.ErrNotFound, name).Hint("{Client.Disks} lists them")
}

func diskExists(name string) error {
	return errs.Errorf("%w: %s", errs.ErrDiskExists, name).Hint("delete it, or choose another name")
}

func diskInUse(name, holder string) error {
	holder, _, _ = strings.Cut(holder, ".")
	if len(holder) != len("00000000-0000-0000-0000-000000000000") {
		return errs.Errorf("%w: %s has another holder", errs.ErrDiskInUse, name)
	}
	return errs.Errorf("%w: sandbox %s has %s", errs.ErrDiskInUse, human.ShortID(holder), name).Hint("cancel it, or use a clone")
}

func (d *driver) Disks(ctx context.Context) (disks []provider.Disk, _ error) {
	answers, err := d.gatherCall(ctx, d.hosts, "disks")
	seen := map[string]bool{}
	for _, a := range answers {
		for _, found := range a.disks() {
			if !seen[found.id] {
				seen[found.id], disks = true, append(disks, found.Disk)
			}
		}
	}
	return disks, err
}

// findDisk returns a host that has the disk, and all that answered.
func (d *driver) findDisk(ctx context.Context, location, name string) (*host, []answer, error) {
	hosts, err := d.at(location)
	if err != nil {
		return nil, nil, err
	}
	answers, missing := d.gather(ctx, hosts, calling(callTimeout, "disks"), func(answers []answer) bool {
		return slices.ContainsFunc(answers, func(a answer) bool { return a.disk(name) != nil })
	})
	found, err := hostsForDisk(answers, missing, provider.Want{Disk: name, RequireDisk: true})
	if err != nil {
		return nil, nil, err
	}
	return found[0].host, answers, nil
}

// CreateDisk takes the first host, once it knows that none has the name.
func (d *driver) CreateDisk(ctx context.Context, wanted provider.NewDisk) (provider.Disk, error) {
	hosts, err := d.at(wanted.Location)
	if err != nil {
		return provider.Disk{}, err
	}
	has := func(a answer) bool { return a.disk(wanted.Name) != nil }
	answers, missing := d.gather(ctx, hosts, calling(callTimeout, "disks"), func(answers []answer) bool { return slices.ContainsFunc(answers, has) })
	if slices.ContainsFunc(answers, has) {
		return provider.Disk{}, diskExists(wanted.Name)
	}
	if _, err := having(answers, missing, wanted.Name); err != nil {
		return provider.Disk{}, err
	}
	h := hosts[0]
	switch result, err := h.callOnce(ctx, "create_disk", wanted.Name); {
	case err != nil:
		return provider.Disk{}, err
	case result.says("exists"):
		return provider.Disk{}, diskExists(wanted.Name)
	case !result.says("created"):
		return provider.Disk{}, errors.New("the host did not say that it is made")
	}
	return provider.Disk{Name: wanted.Name, Location: h.name, CreatedAt: time.Now()}, nil
}

func (d *driver) CloneDisk(ctx context.Context, clone provider.Clone) (provider.Disk, error) {
	h, all, err := d.findDisk(ctx, clone.Location, clone.Source)
	if err != nil {
		return provider.Disk{}, err
	}
	exists := diskExists(clone.Target)
	if slices.ContainsFunc(all, func(a answer) bool { return a.disk(clone.Target) != nil }) {
		return provider.Disk{}, exists
	}
	switch result, err := h.callOnce(ctx, "clone_disk", clone.Source, clone.Target); {
	case err != nil:
		return provider.Disk{}, err
	case result.says("missing"):
		return provider.Disk{}, noSuchDisk(clone.Source)
	case !result.says("cloned"):
		return provider.Disk{}, exists
	}
	return provider.Disk{Name: clone.Target, Location: h.name, CreatedAt: time.Now()}, nil
}

func (d *driver) DeleteDisk(ctx context.Context, location, name string) error {
	h, _, err := d.findDisk(ctx, location, name)
	if err != nil {
		return err
	}
	result, err := h.callOnce(ctx, "delete_disk", name)
	switch held := result.all("held", 1); {
	case err != nil || result.says("deleted"):
		return err
	case len(held) > 0:
		return diskInUse(name, held[0][0])
	case result.says("missing"):
		return noSuchDisk(name)
	}
	return errors.New("the host did not say that it is deleted")
}
