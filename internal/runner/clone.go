package runner

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

const deleteTimeout = 2 * time.Minute

// CloneName keeps the base's location, and is short enough for every provider.
func CloneName(base, id string) string {
	location, name := path.Split(base)
	return location + name[:min(len(name), 20)] + "-" + id + "-" + strings.ToLower(rand.Text()[:6])
}

// diskClone is a trial's own copy of its sweep's disk.
type diskClone struct{ *driver }

func (c diskClone) make(ctx context.Context) error {
	plan := &c.record.Plan
	if plan.CloneOf == "" || c.record.Cloned {
		return nil
	}
	if err := c.book(ctx); err != nil {
		return err
	}
	err := c.copy(ctx)
	if errors.Is(err, errs.ErrDiskExists) {
		// A crash left it, perhaps half-made. Some providers never give a name out twice.
		if err := c.delete(ctx); err != nil {
			return err
		}
		plan.Machine.Disk = CloneName(plan.CloneOf, c.id)
		if err := c.save(); err != nil {
			return err
		}
		err = c.copy(ctx)
	}
	if err != nil {
		return err
	}
	c.record.Cloned = true
	return c.save()
}

// book starts the charge for the clone before it is made, if the limit has room for it.
func (c diskClone) book(ctx context.Context) error {
	if c.record.Storage.Hourly > 0 {
		return nil
	}
	plan := c.record.Plan
	price, err := c.runner.source.ClonePrice(ctx, plan.CloneOn, plan.CloneOf)
	if err != nil || price == 0 {
		return err
	}
	c.record.Storage = runstore.Storage{Hourly: price, Source: plan.CloneOf, Since: time.Now()}
	if _, err := c.moneyLeft(); err != nil {
		c.record.Storage = runstore.Storage{}
		return err
	}
	return c.save()
}

// GoesOnCosting ends a sentence about disks that are left, at this hourly price in all.
func GoesOnCosting(hourly money.Micros) string {
	if hourly == 0 {
		return ""
	}
	const hoursPerMonth = 720
	return fmt.Sprintf(", at %v a day (%v a month) until deleted", 24*hourly, hoursPerMonth*hourly)
}

func (c diskClone) copy(ctx context.Context) error {
	plan := c.record.Plan
	return c.billed(func(announce sandbox.Announce) error {
		_, err := c.runner.source.CloneDisk(ctx, sandbox.Clone{
			Provider: plan.CloneOn, Source: plan.CloneOf, Target: path.Base(plan.Machine.Disk),
			Bill: sandbox.Bill{Left: c.moneyLeft, Announce: announce, Run: c.id, Sweep: c.record.SweepKey(), WaitForMoney: c.waitsForMoney()},
		})
		return err
	})
}

func (c diskClone) dispose(ctx context.Context) {
	defer func() { c.record.Storage.End(time.Now()) }()
	plan, cost := c.record.Plan, GoesOnCosting(c.record.Storage.Hourly)
	switch {
	case plan.CloneOf == "" || plan.LentBy != "" || plan.KeepClone && c.record.Cloned:
	case c.record.OutputsLost && plan.HasOutputs():
		c.emit(event.Warning, "%s: disk %s is kept%s, since it may hold outputs that were not fetched; delete it when you have them", c.title(), plan.Machine.Disk, cost)
	default:
		if err := c.delete(ctx); err != nil && c.record.Cloned {
			c.emit(event.Warning, "%s: its disk %s is left, and may be billed%s: %v", c.title(), plan.Machine.Disk, cost, err)
		} else {
			c.record.Cloned = false
		}
	}
}

func (c diskClone) delete(ctx context.Context) error {
	return c.runner.DeleteClone(ctx, c.record.Plan.CloneOn, c.record.Plan.Machine.Disk)
}

// DeleteClone deletes a disk whose machine has been released. One that is gone is no error.
func (r *Runner) DeleteClone(ctx context.Context, provider, disk string) error {
	ctx, cancel := context.WithTimeout(ctx, deleteTimeout)
	defer cancel()
	for start := time.Now(); ; {
		// A provider may take a moment to see that a released machine no longer holds it.
		err := r.source.DeleteDisk(ctx, provider, disk)
		if errors.Is(err, errs.ErrNotFound) {
			return nil
		}
		if !errors.Is(err, errs.ErrDiskInUse) || !wait.Sleep(ctx, wait.Backoff(start, 2*time.Second), nil) {
			return err
		}
	}
}
