package runner

import (
	"context"
	"errors"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
)

// noExitStatus is why a command that is over has no exit status.
type noExitStatus struct{ cause error }

func (e noExitStatus) Error() string { return e.cause.Error() }

// metricsEvery is how often the metrics, and the order of the logs, are copied.
const metricsEvery = time.Second

// follow returns nil once the command has exited, and the run has its outcome.
func (d *driver) follow(ctx context.Context) error {
	over, err := d.supervise(ctx)
	endedBy := d.record.Current().EndedBy
	if !over && d.record.Plan.LentBy != "" && errors.Is(err, errs.ErrNotFound) {
		return noExitStatus{errs.Errorf("%w: its job has been removed from the machine", errs.ErrFailed)}
	}
	if !over && (endedBy == nil || !errors.Is(err, errs.ErrNotFound)) {
		return err
	}
	end, endErr := d.fetchLastNews(ctx)
	if endErr != nil {
		return endErr
	}
	if end.fetched && (end.State == runscript.Succeeded || end.State == runscript.Over) {
		if again := d.vacate(end.News, false); again != nil {
			return tryAgain{again}
		}
	}
	switch {
	case end.AtLimit:
		return stopCause{d.limitError(end.Status)}
	case d.concludeWithExit(end, err):
		return nil
	case endedBy != nil:
		err = *endedBy
	case end.Restarted:
		d.salvageAfterRestart(ctx, end.Status)
		err = errs.Errorf("%w: the machine restarted under the command", errs.ErrPreempted)
	case errors.Is(err, remote.ErrJobLost):
		err = errs.Errorf("%w: %w", errs.ErrFailed, err)
	}
	return noExitStatus{err}
}

// lastNews is what a machine tells of a command that is over.
type lastNews struct {
	runscript.News
	fetched bool // the result and the metrics are here
}

// fetchLastNews goes before an outcome is stored, since the machine may be lost before its disk has a copy of the result.
func (d *driver) fetchLastNews(ctx context.Context) (end lastNews, err error) {
	err = persist(ctx, func(ctx context.Context) (err error) {
		end.News, _, err = d.outputOf(&d.record, d.machine).pullLast(ctx)
		return err
	})
	if err == nil {
		return lastNews{end.News, true}, nil
	}
	// A failure, as of a full disk here, is the collector's to deal with.
	err = persist(ctx, func(ctx context.Context) (err error) {
		end.Status, err = d.machine.Job().Status(ctx)
		return err
	})
	return end, err
}

func (d *driver) limitError(status runscript.Status) error {
	d.record.Current().Tenancy.SpentOut = status.OwnSpent
	entry, _ := d.entry(d.record.Current().Sandbox) // without it, the limit reads as one of time
	return limitError(&d.record, entry, status)
}

// supervise returns once the command is over, its machine is lost or it is to be stopped.
func (d *driver) supervise(ctx context.Context) (over bool, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	output := d.outputOf(&d.record, d.machine)
	// First, so that what was written with nobody attached is shown in its order.
	_ = output.pull(ctx, runscript.Order)
	if d.record.Current().Reopened == "" {
		defer wait.Alongside(ctx, func(ctx context.Context) {
			if limit := awaitLimit(ctx, d.machine, &d.record); limit != nil {
				cancel(stopCause{limit})
			}
		})()
		lookAtGPUs := d.watchIdle()
		defer d.repeat(ctx, "metrics", metricsEvery, func(ctx context.Context) (time.Duration, error) {
			defer wait.Wake(d.view.wake)
			err := output.pullNews(ctx)
			if err == nil {
				lookAtGPUs()
			}
			return metricsEvery, err
		})()
		if d.record.Plan.Checkpoint != "" {
			defer d.repeat(ctx, "checkpoint", d.record.Plan.CheckpointEvery/10, d.lookAtCheckpoint)()
		}
		if d.needsInterimCopy() {
			defer d.repeat(ctx, "outputs so far", interimEvery, d.newInterimCopy().update)()
		}
	}

	over, err = output.follow(ctx, 0, d.view.wake)
	if !over && ctx.Err() != nil {
		return false, context.Cause(ctx)
	}
	return over, err
}

// repeat calls step after first, and then as often as it asks, until stop is called.
func (d *driver) repeat(ctx context.Context, what string, first time.Duration, step func(context.Context) (again time.Duration, _ error)) (stop func()) {
	return wait.Alongside(ctx, func(ctx context.Context) {
		for pause, warned := first, false; wait.Sleep(ctx, pause, nil); {
			var err error
			pause, err = step(ctx)
			if err != nil && !warned && ctx.Err() == nil && d.machine.Err() == nil {
				d.emit(event.Warning, "%s could not copy its %s, and will keep trying: %v", d.title(), what, err)
			}
			warned = err != nil
		}
	})
}
