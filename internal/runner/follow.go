package runner

import (
	"context"
	"errors"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/remote"
)

// noExitStatus is why a command that is over has no exit status.
type noExitStatus struct{ cause error }

func (e noExitStatus) Error() string { return e.cause.Error() }

// follow returns nil once the command has exited, and the run has its outcome.
func (d *driver) follow(ctx context.Context) error {
	over, err := d.supervise(ctx)
	switch {
	case !over:
		return err
	case d.concludeWithExit(ctx, err):
		return nil
	case errors.Is(err, remote.ErrJobLost):
		err = errs.Errorf("%w: %w", errs.ErrFailed, err)
	}
	return noExitStatus{err}
}

// supervise returns once the command is over, its machine is lost or it is to be stopped.
func (d *driver) supervise(ctx context.Context) (over bool, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer wait.Alongside(ctx, func(ctx context.Context) {
		if limit := awaitLimit(ctx, d.machine, d.record.Plan); limit != nil {
			cancel(stopCause{limit})
		}
	})()
	defer wait.Alongside(ctx, d.keepCopying)()

	over, err = d.outputOf(&d.record, d.machine).follow(ctx, 0, d.view.wake)
	if !over && ctx.Err() != nil {
		return false, context.Cause(ctx)
	}
	return over, err
}

// keepCopying brings the metrics and the checkpoint here until ctx ends.
func (d *driver) keepCopying(ctx context.Context) {
	copier, warned := checkpointCopier{checkpoint: d.checkpoint()}, false
	for wait.Sleep(ctx, d.record.Plan.CheckpointEvery, nil) {
		err := errors.Join(copier.round(ctx), d.outputOf(&d.record, d.machine).pullMetrics(ctx))
		if err != nil && !warned && ctx.Err() == nil && d.machine.Err() == nil {
			d.emit(event.Warning, "%s could not copy its checkpoint or metrics, and will keep trying: %v", d.title(), err)
		}
		warned = err != nil
	}
}
