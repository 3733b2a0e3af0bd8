package runner

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/wait"
)

// Get finds a run by its id, or else as the latest of that name.
func (r *Runner) Get(ctx context.Context, ref string) (*Run, error) {
	run, err := r.Open("run-"+strings.TrimPrefix(strings.ToLower(ref), "run-"), nil)
	if errors.Is(err, fs.ErrNotExist) {
		run, err = r.latestNamed(ref)
	}
	if err != nil {
		return nil, err
	}
	run.Look(ctx)
	return run, nil
}

func (r *Runner) latestNamed(name string) (*Run, error) {
	runs, err := r.stored(false)
	for _, run := range slices.Backward(runs) {
		if name != "" && run.record.Name == name {
			return run, nil
		}
	}
	return nil, errors.Join(errs.Errorf("%w: no run has the id or name %.80q", errs.ErrNotFound, name).Hint("{Client.Runs} lists them"), err)
}

// List returns the runs with any of these statuses, or all, oldest first. It may return some beside an error.
func (r *Runner) List(ctx context.Context, wanted []Status) ([]*Run, error) {
	for _, status := range wanted {
		if !slices.Contains(statuses, status) {
			return nil, errs.Invalid("no run has the status %.40q", status).Hint("write one of %v", statuses)
		}
	}
	runs, err := r.stored(len(wanted) > 0 && !slices.ContainsFunc(wanted, Status.Ended))
	runs, _ = wait.Gather(runs, func(run *Run) ([]*Run, error) {
		run.Look(ctx)
		if len(wanted) > 0 && !slices.Contains(wanted, run.Info().Status) {
			return nil, nil
		}
		return []*Run{run}, nil
	})
	return runs, err
}

func (r *Runner) stored(activeOnly bool) ([]*Run, error) {
	ids, err := r.store.IDs(activeOnly)
	var runs []*Run
	for _, id := range ids {
		if run, openErr := r.Open(id, nil); openErr == nil {
			runs = append(runs, run)
		} else if !errors.Is(openErr, fs.ErrNotExist) {
			err = errors.Join(err, openErr)
		}
	}
	slices.SortStableFunc(runs, func(x, y *Run) int { return x.record.CreatedAt.Compare(y.record.CreatedAt) })
	return runs, err
}

// Collect finishes the runs that have ended with nobody attached, and returns
// the ids of their latest sandboxes. It never asks for a machine.
func (r *Runner) Collect(ctx context.Context) (sandboxes []string, _ error) {
	runs, listErr := r.stored(true)
	sandboxes, err := wait.Gather(runs, func(run *Run) ([]string, error) {
		run.Look(ctx)
		if run.Info().Status != Uncollected {
			return nil, nil
		}
		unlock, err := run.folder.TryLock()
		if unlock == nil {
			return nil, err
		}
		err = run.Attach(ctx, Attachment{Unlock: unlock, noReserve: true}).Err
		info := run.Info()
		if !info.Status.Ended() && !errors.Is(err, errLeft) {
			return nil, err
		}
		return []string{info.Hardware.Sandbox}, nil
	})
	return sandboxes, errors.Join(listErr, err)
}
