package runner

import (
	"context"
	"errors"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// release takes a run that has been collected to its end. An error leaves it uncollected.
func (d *driver) release(ctx context.Context) error {
	unconfirmed := d.cancelAll()
	if _, err := d.unreleased(); err != nil {
		return errors.Join(unconfirmed, errs.Errorf("release the sandboxes of %s: %w", d.id, err))
	}
	if unconfirmed != nil {
		d.record.Unconfirmed = new(journal.NewFailure(unconfirmed))
	}
	diskClone{d}.dispose(ctx)
	d.record.Spent, d.record.RanOn, d.record.EndedAt = d.usage(&d.record).spent, d.hardware(&d.record), time.Now()
	if d.record.Sweep != "" && !d.record.Finished() {
		d.record.Saved = ownCheckpoint(&d.record)
	}
	d.saveOrWarn()

	verb := map[Status]string{Succeeded: "finished in", Stopped: "was stopped after", Failed: "failed after"}[statusOf(&d.record)]
	took := d.record.EndedAt.Sub(d.record.CreatedAt).Round(time.Millisecond)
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
		machine, err := d.machine, error(nil)
		if machine == nil || machine.Entry().ID != id {
			if !d.mayBill(id) {
				continue
			}
			machine, err = d.runner.source.Find(id)
		}
		if err != nil {
			problems = errors.Join(problems, err)
		} else if !machine.Entry().Released {
			left = append(left, machine)
		}
	}
	return left, problems
}

// leaveMachine keeps Close from ending a command that has started, and releases any other machine.
func (d *driver) leaveMachine() {
	switch {
	case d.machine == nil || !d.machine.Owned():
	case d.record.Current() == nil:
		_ = d.machine.Cancel() // it warns by itself
	default:
		d.machine.LeaveToJob()
	}
}
