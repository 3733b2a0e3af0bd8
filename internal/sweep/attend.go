package sweep

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// Duties returns the detached sweeps, as work for an attendant.
func (w Sweeps) Duties() Duties { return Duties{w} }

// Duties is a runner.Duties.
type Duties struct{ sweeps Sweeps }

// IDs implements runner.Duties.
func (d Duties) IDs() ([]string, error) {
	keys, err := d.sweeps.Store.SweepKeys(true)
	return slices.DeleteFunc(keys, func(key string) bool { return !d.sweeps.Store.Sweep(key).Detached() }), err
}

// Covers implements runner.Duties.
func (d Duties) Covers(record runstore.Record) bool {
	return record.Sweep != "" && d.sweeps.Store.Sweep(runstore.Key(record.Sweep)).Detached()
}

// Attend implements runner.Duties. The trials' own failures are in their results.
func (d Duties) Attend(ctx context.Context, key string) error {
	memory := d.sweeps.Store.Sweep(key)
	unlock, err := awaitLock(ctx, memory)
	if err != nil {
		return err
	}
	defer unlock()
	if !memory.Detached() {
		return nil
	}
	if _, err := d.sweeps.carryOn(ctx, memory); memory.Detached() && ctx.Err() == nil {
		return err
	}
	return nil
}

// Reap releases the machines, and deletes the clones, that sweeps whose programs have gone no longer need.
func (w Sweeps) Reap(ctx context.Context) error {
	keys, problems := w.Store.SweepKeys(true)
	for _, key := range keys {
		problems = errors.Join(problems, w.reap(ctx, w.Store.Sweep(key)))
	}
	return problems
}

func (w Sweeps) reap(ctx context.Context, memory Memory) error {
	if memory.Detached() {
		return nil
	}
	unlock, err := memory.TryLock()
	if unlock == nil {
		return err
	}
	err = errors.Join(w.closeMachines(ctx, memory), settleActive(memory))
	unlock()
	machines, machinesErr := memory.Machines()
	if _, unnamed := memory.Settings(); errors.Is(unnamed, fs.ErrNotExist) && machinesErr == nil && len(machines) > 0 && !slices.ContainsFunc(machines, isOpen) {
		return errors.Join(err, memory.Remove())
	}
	return err
}

// closeMachines closes those that no run is under way on.
func (w Sweeps) closeMachines(ctx context.Context, memory Memory) error {
	machines, err := memory.Machines()
	runs, runsErr := w.Runner.Stored(true)
	if err != nil || runsErr != nil {
		return errors.Join(err, runsErr)
	}
	inUse := map[string]bool{}
	for _, run := range runs {
		if attempt := new(run.Record()).Current(); attempt != nil {
			inUse[attempt.Sandbox] = true
		}
	}
	for _, stored := range machines {
		if stored.Closed || inUse[stored.Ready] {
			continue
		}
		if entry, _ := w.Runner.Source().Entry(stored.Ready); len(entry.Jobs) > 0 && stored.Clone != "" && !stored.KeepClone {
			stored.KeepClone = true
			w.Runner.Warn(nil, "Disk %s is kept, since it may hold outputs that were not fetched; delete it when you have them", stored.Clone)
		}
		stored, closeErr := closeMachine(ctx, w.Runner, stored, nil)
		err = errors.Join(err, closeErr, memory.SaveMachine(stored))
	}
	return err
}
