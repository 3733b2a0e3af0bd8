package runner

import (
	"context"
	"errors"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// release takes a run that has been collected to its end. An error leaves it uncollected.
func (d *driver) release(caller context.Context) error {
	ctx := context.WithoutCancel(caller) // nobody comes back for the clone of an ended run
	giveBack := d.leaveTenancy()
	giveBack(ctx)
	unconfirmed := d.cancelAll()
	if _, err := d.unreleased(); err != nil {
		return errors.Join(unconfirmed, beyondClient{errs.Errorf("release the sandboxes of %s: %w", d.id, err)})
	}
	if unconfirmed != nil {
		d.record.Unconfirmed = new(journal.NewFailure(unconfirmed))
	}
	diskClone{d}.dispose(ctx)
	d.dropHomes(len(d.record.Attempts) + 1)
	d.runner.releaseRunInputs(ctx, d.record.Plan)
	d.clearStaging(ctx)
	d.settleInterimCopy()
	shown := d.noteCheckpoint(ctx)
	d.record.Bills = d.bills(&d.record, d.entry)
	d.record.Spent, d.record.RanOn = d.used().spent, d.hardware(&d.record)
	d.noteBucket(ctx)
	if err := d.downloadStored(caller); err != nil && caller.Err() != nil && !d.how.Owns {
		d.saveOrWarn()
		return goesOn(d.id, sandbox.ContextError(caller))
	} else if err != nil {
		d.addProblem(err)
	}
	d.record.EndedAt = time.Now()
	d.keepScore(ctx)
	if err := d.save(); errors.Is(err, errDeposed) {
		return err
	} else if err != nil {
		d.emit(event.Warning, "%v", err) // a later release comes to the same end
	} else if shown {
		_ = d.generations().Remove() // it only takes up names, since the view shares its files
	}

	verb := map[Status]string{Succeeded: "finished in", Stopped: "was stopped after", Failed: "failed after"}[statusOf(&d.record)]
	took := d.took(&d.record).Round(time.Millisecond)
	d.emit(event.Run, "%s %s %s and spent %v", d.title(), verb, human.Duration(took), d.record.Spent)
	return nil
}

// cancelAll confirms the end of every machine that the run has had.
func (d *driver) cancelAll() error {
	left, _ := d.unreleased() // release reports those that are beyond this client
	problems := make([]error, len(left))
	for i, machine := range left {
		problems[i] = machine.Cancel()
	}
	return errors.Join(problems...)
}

// unreleased returns the run's machines that may be billing. The error names those that it has no handle on.
func (d *driver) unreleased() (left []Machine, problems error) {
	for _, id := range d.record.Sandboxes {
		machine, err := d.handles[id], error(nil)
		if machine == nil {
			if !d.mayBill(&d.record, id) {
				continue
			}
			machine, err = d.runner.source.Find(id)
		}
		if err != nil {
			problems = errors.Join(problems, err)
			continue
		}
		if d.handles[id] = machine; !machine.Entry().Released {
			left = append(left, machine)
		}
	}
	return left, problems
}

// leaveMachine keeps Close from ending a command that has started, and releases any other machine.
func (d *driver) leaveMachine() {
	d.holdAll()
	switch {
	case d.machine == nil || !d.machine.Owned():
	case d.record.Current() == nil || d.record.Current().Sandbox != d.machine.Entry().ID:
		_ = d.machine.Cancel() // it warns by itself
	default:
		d.machine.LeaveToJob()
	}
}
