package runner

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// CapacityLine is where a sweep's trials wait for a provider that has no queue of its own.
type CapacityLine struct {
	waiting atomic.Int32
	head    chan struct{} // has room for the one that is asking
}

// NewCapacityLine returns an empty line.
func NewCapacityLine() *CapacityLine { return &CapacityLine{head: make(chan struct{}, 1)} }

// awaitMachine waits for capacity where giving up would be wrong: machines are
// taken back just when they are scarce, and a sweep's other trials may hold all there are.
func (d *driver) awaitMachine(ctx context.Context) error {
	reserve := func() error { return d.reserve(ctx) }
	if d.how.Line == nil && (d.record.Restarts > 0 || d.record.Submitted) {
		return d.waitOut(ctx, errs.ErrNoCapacity, reserve)
	}
	return d.inLine(ctx, reserve)
}

// inLine has a trial wait its turn for capacity. Any other run asks once.
func (d *driver) inLine(ctx context.Context, reserve func() error) error {
	line := d.how.Line
	if line == nil {
		return reserve()
	}
	// Trials ask all at once until one has to wait, and from then on in turn, so that none starves.
	if line.waiting.Load() == 0 {
		if err := reserve(); !errors.Is(err, errs.ErrNoCapacity) {
			return err
		}
	}
	line.waiting.Add(1)
	defer line.waiting.Add(-1)
	select {
	case line.head <- struct{}{}:
		defer func() { <-line.head }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	return d.waitOut(ctx, errs.ErrNoCapacity, reserve)
}

// waitOut repeats a step while it meets the obstacle, for up to Spec.ReadyTimeout.
func (d *driver) waitOut(ctx context.Context, obstacle error, step func() error) error {
	timeout := cmp.Or(d.record.Plan.Machine.ReadyTimeout, sandbox.DefaultReadyTimeout)
	for start, told := time.Now(), false; ; told = true {
		asked := time.Now()
		err := step()
		start = start.Add(Queued(asked))
		if !errors.Is(err, obstacle) || time.Since(start) > timeout {
			return err
		}
		if !told {
			d.emit(event.Notice, "%s waits for up to %s for a machine: %v", d.title(), human.Duration(timeout), err)
		}
		if !wait.Sleep(ctx, time.Second+wait.Backoff(start, 30*time.Second), nil) {
			return err
		}
	}
}

// Queued is how long a request that was refused just now must have waited for the state folder's limits. No timeout counts that.
func Queued(asked time.Time) time.Duration {
	const longestAnswer = 5 * time.Minute
	return max(time.Since(asked)-longestAnswer, 0)
}

// reserve asks for a machine within what the earlier attempts have left of the limits.
func (d *driver) reserve(ctx context.Context) (err error) {
	plan := d.record.Plan
	spec := d.newSpec()
	spec.MachineSpec, spec.KeepHome = plan.Machine, d.attemptName(len(d.record.Attempts)+1)
	spec.SpendCeiling = plan.SpendCeiling
	spec.HoldFor, spec.Peers = d.hold()
	if spec.MaxSpend, err = d.moneyLeft(); err != nil {
		return err
	}
	if len(d.record.Attempts) > 0 {
		spec.Duration -= d.used().time
		if spec.Duration < sandbox.MinLifetime {
			return errs.Errorf("%w: none of {Spec.Duration} is left for another machine", errs.ErrExpired)
		}
	}
	if err = d.reserveFrom(ctx, plan.Providers, spec); err == nil {
		d.runner.WarnOfSleep(d.machine, spec)
	}
	if MetOwnSpendLimit(err) && errors.Is(err, errs.ErrInvalid) && spec.MaxSpend < plan.Machine.MaxSpend {
		return outOfMoney(plan.Machine.MaxSpend)
	}
	return err
}

// reserveFrom makes a new machine the driver's.
func (d *driver) reserveFrom(ctx context.Context, providers []string, spec sandbox.Spec) error {
	return d.billed(func(announce sandbox.Announce) error {
		machine, err := d.runner.source.Reserve(ctx, providers, spec, announce)
		d.use(machine)
		return err
	})
}

// billed records each sandbox that request asks for.
func (d *driver) billed(request func(sandbox.Announce) error) error {
	var asked []string // a copy asks for two at once
	// A refused request leaves the journal. Only here can that be told from a lost entry.
	closeIfRefused := func() (closed bool) {
		asked = slices.DeleteFunc(asked, func(id string) bool {
			bill, _ := storedBill(&d.record, id)
			if _, err := d.entry(id); bill.Final || !errors.Is(err, fs.ErrNotExist) {
				return false
			}
			d.record.Bills = slices.DeleteFunc(d.record.Bills, func(bill runstore.Bill) bool { return bill.Sandbox == id })
			d.record.Sandboxes = slices.DeleteFunc(d.record.Sandboxes, func(other string) bool { return other == id })
			closed = true
			return true
		})
		return closed
	}
	err := request(func(entry journal.Entry) error {
		closeIfRefused()
		asked = append(asked, entry.ID)
		d.record.Sandboxes = append(d.record.Sandboxes, entry.ID)
		return d.save()
	})
	if closeIfRefused() {
		d.saveOrWarn()
	}
	return err
}

// limit is the run's spend limit as it is now.
func (d *driver) limit() money.Micros {
	if d.how.Limit != nil {
		return d.how.Limit()
	}
	return d.record.Plan.Machine.MaxSpend
}

// moneyLeft is what the run may still commit; 0 if it has no limit.
func (d *driver) moneyLeft() (money.Micros, error) {
	limit := d.limit()
	if limit == 0 {
		return 0, nil
	}
	left := limit - d.used().committed
	if left <= 0 {
		return 0, outOfMoney(limit)
	}
	return left, nil
}

// MetOwnSpendLimit tells the limit of a run or a sweep from those of the state folder, which reset.
func MetOwnSpendLimit(err error) bool {
	return errors.Is(err, errs.ErrSpendLimit) && !errors.Is(err, errs.ErrFolderLimit)
}

func outOfMoney(limit money.Micros) error {
	return errs.Errorf("%w: what is left of %v does not pay for another machine", errs.ErrSpendLimit, limit).Hint("raise {Spec.MaxSpend}")
}
