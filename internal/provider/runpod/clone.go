package runpod

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/cloud"
	"github.com/gpudev-go/gpudev/internal/provider/diskcopy"
	"github.com/gpudev-go/gpudev/internal/state"
)

const (
	// partialPrefix names a clone until it is whole. No listing of disks shows it.
	partialPrefix = "gpudev-partial-"
	longestCopy   = 6 * time.Hour
)

// CloneDisk copies, since RunPod has no call that clones a volume.
func (d *driver) CloneDisk(ctx context.Context, clone provider.Clone) (provider.Disk, error) {
	// A second clone of an idle source would borrow the first one's pod, and lose it half-way.
	unlock, err := d.lock(ctx, "clone", clone.Source)
	if err != nil {
		return provider.Disk{}, err
	}
	defer unlock()
	source, err := d.existingVolume(ctx, clone.Location, clone.Source)
	if err != nil {
		return provider.Disk{}, err
	}
	if err := errors.Join(d.requireAbsent(ctx, clone.Target), d.sweepPartials(ctx, "")); err != nil {
		return provider.Disk{}, err
	}
	partial := volume{Name: partialPrefix + strings.ToLower(rand.Text()), Size: source.Size, DataCenter: source.DataCenter}
	finish, err := state.Lock(ctx, d.partialPath(partial.Name))
	if err != nil {
		return provider.Disk{}, err
	}
	made, err := d.createVolume(ctx, partial)
	if err == nil {
		err = d.copyVolume(ctx, clone, source, made)
	}
	if err == nil {
		err = d.publish(ctx, made, clone.Target)
	}
	finish()
	if err != nil && made.ID != "" {
		if left := d.deleteVolume(context.WithoutCancel(ctx), made); left != nil {
			return provider.Disk{}, errs.Errorf("%w; volume %s is left over, until the next clone or release deletes it: %w", err, made.Name, left)
		}
	}
	if made.ID != "" || provider.IsRefused(err) {
		_ = os.Remove(d.partialPath(partial.Name)) // else a sweep finds no such volume, and removes it
	}
	if err != nil {
		return provider.Disk{}, err
	}
	made.Name = clone.Target
	return made.disk(), nil
}

// ClonePrice implements provider.DiskPricer. A clone is a standard volume of its source's size.
func (d *driver) ClonePrice(ctx context.Context, location, source string) (money.Micros, error) {
	v, err := d.existingVolume(ctx, location, source)
	return cloud.Storage(v.Size, volumePrice), err
}

func (d *driver) requireAbsent(ctx context.Context, name string) error {
	existing, err := d.named(ctx, name)
	if len(existing) > 0 {
		return errs.Errorf("%w: %s is in %s", errs.ErrDiskExists, name, existing[0].DataCenter).Hint("delete it, or choose another name")
	}
	return err
}

func (d *driver) copyVolume(ctx context.Context, clone provider.Clone, source, target volume) error {
	holder, held, err := d.holder(ctx, source)
	if err != nil {
		return err
	}
	if held && holder.ID == "" {
		return inUse(source, holder)
	}
	offers, err := d.Quote(ctx, provider.Want{AnyGPU: true, GPUCount: 1, Disk: target.Name, RequireDisk: true})
	if err != nil {
		return errs.Errorf("a copy needs a pod: %w", err)
	}
	clone.Notify(fmt.Sprintf("RunPod cannot clone a volume, so %s is copied through %s pods at %s an hour each",
		source.Name, offers[0].GPU, offers[0].Rate.Hourly))
	rent := func(v volume) (provider.Lease, error) {
		var lease provider.Lease
		var err error
		for _, offer := range offers[:min(len(offers), 3)] {
			lease, err = clone.Machines.Reserve(ctx, provider.Want{
				GPU: offer.GPU, GPUCount: 1, Duration: longestCopy, Disk: v.Name, DiskLocation: v.DataCenter, RequireDisk: true, OneOfTwo: !held,
			})
			if !errors.Is(err, errs.ErrNoCapacity) {
				break
			}
		}
		return lease, err
	}

	var from, to provider.Lease
	var noSource, noTarget error
	var both sync.WaitGroup
	both.Go(func() {
		if held {
			from, noSource = clone.Machines.Attach(ctx, holder.ID)
		} else {
			from, noSource = rent(source)
		}
	})
	both.Go(func() { to, noTarget = rent(target) })
	both.Wait()
	if err = cmp.Or(noSource, noTarget); err == nil {
		err = diskcopy.Mirror(ctx, from, to)
	}
	if noSource == nil {
		err = errors.Join(err, from.Release())
	}
	if noTarget == nil {
		err = errors.Join(err, to.Release())
	}
	return err
}

// publish gives a whole copy its name.
func (d *driver) publish(ctx context.Context, v volume, name string) error {
	unlock, err := d.lock(ctx, "disk", name)
	if err != nil {
		return err
	}
	defer unlock()
	if err := d.requireAbsent(ctx, name); err != nil {
		return err
	}
	if err := d.change(ctx, cloud.Call{Method: http.MethodPatch, Path: v.path(), Body: volume{Name: name}}); err != nil {
		return err
	}
	if !d.Await(ctx, func() bool {
		renamed, _ := d.named(ctx, name)
		return len(renamed) > 0
	}) {
		return cmp.Or[error](ctx.Err(), errs.Errorf("RunPod does not list the copy as %s", name))
	}
	return nil
}

// partialPath is locked for as long as the process that fills that volume lives.
func (d *driver) partialPath(name string) string { return filepath.Join(d.env.Dir, "partials", name) }

// sweepPartials deletes the unfinished clones of this state folder's dead
// processes. It fails only for the volume with this id, so that an unrelated
// leftover holds nothing up.
func (d *driver) sweepPartials(ctx context.Context, volumeID string) error {
	entries, _ := os.ReadDir(d.partialPath(""))
	for _, entry := range entries {
		path := d.partialPath(entry.Name())
		info, err := entry.Info()
		if err != nil || !strings.HasPrefix(entry.Name(), partialPrefix) || state.Held(path) {
			continue
		}
		left, err := d.named(ctx, entry.Name())
		if err != nil {
			continue
		}
		gone := time.Since(info.ModTime()) > d.Timing.Grace
		for _, v := range left {
			if err = d.requireFree(ctx, v); err == nil {
				err = d.deleteVolume(ctx, v)
			}
			if gone = err == nil; !gone && v.ID == volumeID {
				return err
			}
		}
		if gone {
			_ = os.Remove(path) // the next sweep tries again
		}
	}
	return nil
}
