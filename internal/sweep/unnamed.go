package sweep

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// unnamed is the memory of the sweep whose trials have this SweepID, until it ends. No name has a NUL.
func (w Sweeps) unnamed(id string) Memory { return w.Store.Sweep(runstore.Key("\x00" + id)) }

// UnnamedDriven reports whether a program still runs the sweep with this id.
func (w Sweeps) UnnamedDriven(id string) bool { return w.unnamed(id).Driven() }

// StopUnnamed is Stop for the sweep with this id.
func (w Sweeps) StopUnnamed(ctx context.Context, id string) error {
	memory := w.unnamed(id)
	unlock, err := awaitLock(ctx, memory, true)
	if errors.Is(err, fs.ErrNotExist) { // its program has just ended, and removed the folder
		unlock, err = awaitLock(ctx, memory, true)
	}
	if err != nil {
		return errs.Errorf("stop %s: %w", id, err)
	}
	runs, _ := w.Runner.Stored(true) // closeMachines tells of a damaged one that may matter
	runs = slices.DeleteFunc(runs, func(run *runner.Run) bool { return run.Record().SweepID != id })
	_, err = wait.Gather(runs, func(run *runner.Run) ([]struct{}, error) {
		_, err := run.Stop(ctx)
		return nil, err
	})
	err = errors.Join(err, w.closeMachines(ctx, memory))
	unlock()
	if machines, readErr := memory.Machines(); readErr == nil && !slices.ContainsFunc(machines, isOpen) {
		_ = memory.Remove() // it holds nothing that is needed
	}
	return err
}
