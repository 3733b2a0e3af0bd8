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
	run, err := r.find(ref)
	if err != nil {
		return nil, err
	}
	run.Look(ctx)
	return run, nil
}

func (r *Runner) find(ref string) (*Run, error) {
	run, err := r.Open("run-"+strings.TrimPrefix(strings.ToLower(ref), "run-"), nil)
	if errors.Is(err, fs.ErrNotExist) {
		return r.latestNamed(ref)
	}
	return run, err
}

func (r *Runner) latestNamed(name string) (*Run, error) {
	runs, err := r.Stored(false)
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
	runs, err := r.Stored(len(wanted) > 0 && !slices.ContainsFunc(wanted, Status.Ended))
	runs, _ = wait.Gather(runs, func(run *Run) ([]*Run, error) {
		run.Look(ctx)
		if len(wanted) > 0 && !slices.Contains(wanted, run.Info().Status) {
			return nil, nil
		}
		return []*Run{run}, nil
	})
	return runs, err
}

// Stored is List without a look at any run.
func (r *Runner) Stored(activeOnly bool) ([]*Run, error) {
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
