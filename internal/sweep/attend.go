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

// Covers keeps the runner from attending a detached sweep's runs one by one.
func (d Duties) Covers(record runstore.Record) bool {
	return record.Sweep != "" && d.sweeps.Store.Sweep(runstore.Key(record.Sweep)).Detached()
}

// Attend implements runner.Duties. The trials' own failures are in their results.
func (d Duties) Attend(ctx context.Context, key string) error {
	memory := d.sweeps.Store.Sweep(key)
	unlock, err := awaitLock(ctx, memory, false)
	if err != nil {
		return err
	}
	defer unlock()
	if !memory.Detached() {
		return nil
	}
	if _, err := d.sweeps.carryOn(ctx, memory); memory.Detached() && ctx.Err() == nil {
		// Its runs are then looked after one by one, and it can be resumed.
		return errors.Join(err, memory.Undetach())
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
	runs, unreadable := w.Runner.Stored(true)
	inUse := map[string]bool{}
	for _, run := range runs {
		if attempt := new(run.Record()).Current(); attempt != nil {
			inUse[attempt.Sandbox] = true
		}
	}
	for _, stored := range machines {
		if stored.ID == "" || stored.Closed || inUse[stored.Ready] {
			continue
		}
		if entry, _ := w.Runner.Source().Entry(stored.Ready); unreadable != nil && len(entry.Jobs) > 0 {
			err = errors.Join(err, unreadable) // that run may be on it
			continue
		}
		keepIfNeeded(w.Runner, &stored)
		stored, closeErr := closeMachine(ctx, w.Runner, stored, nil)
		err = errors.Join(err, closeErr, memory.SaveMachine(stored))
	}
	return err
}
