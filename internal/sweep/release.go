package sweep

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// release gives a machine back, and charges its last trial with what no other has been.
func (f *fleet) release(m *machine) {
	m.phase = closing
	stored, handle := m.stored, m.handle
	f.inBackground(func() func() {
		stored, err := closeMachine(context.WithoutCancel(f.ctx), f.runner, stored, handle)
		return func() {
			spent, committed := billOf(f.runner, stored)
			f.machines = slices.DeleteFunc(f.machines, func(other *machine) bool { return other == m })
			f.ledger.close(m.account, spent, committed)
			f.problem = errors.Join(f.problem, err)
			f.noteClone(stored)
			f.warnUnstored(f.memory.SaveMachine(stored))
			f.keepClone(m.last, stored.Clone, stored.Storage)
			if f.settle(m, spent) {
				f.storeOrWarn(m.last)
			}
			f.topUp() // before a new machine takes the money
		}
	})
}

// settle charges the rest of a machine's bill to its last trial, or to the next if the sweep has none yet.
func (s *sweep) settle(m *machine, bill money.Micros) (charged bool) {
	switch rest := bill - m.charged; {
	case rest == 0:
	case m.last == nil:
		s.owed = append(s.owed, debt{m, rest})
	default:
		m.chargeTo(m.last, rest)
		return true
	}
	return false
}

// debt is a machine's cost that no trial has been charged with.
type debt struct {
	machine *machine
	amount  money.Micros
}

func (s *sweep) chargeOwed(t *trial) {
	for _, owed := range s.owed {
		owed.machine.chargeTo(t, owed.amount)
	}
	s.owed = nil
}

// closeMachine ends its sandboxes and deletes its clone. It stays open if either is left, for Reap to try again. handle may be nil.
func closeMachine(ctx context.Context, runs *runner.Runner, stored runstore.Machine, handle runner.Machine) (_ runstore.Machine, problems error) {
	for _, id := range stored.Sandboxes {
		sandbox := handle
		if id != stored.Ready || handle == nil {
			entry, err := runs.Source().Entry(id)
			if entry.Released || errors.Is(err, fs.ErrNotExist) {
				continue
			}
			if sandbox, err = runs.Source().Find(id); err != nil {
				problems = errors.Join(problems, err)
				continue
			}
		}
		problems = errors.Join(problems, sandbox.Cancel())
	}
	if problems != nil {
		return stored, errs.About("release the sweep's machine", problems)
	}
	if stored.Clone != "" && !stored.KeepClone {
		if err := runs.DeleteClone(ctx, stored.CloneOn, stored.Clone); err != nil {
			runs.Warn(nil, "The sweep's disk %s is left until {Client.Reap}, and may be billed%s: %v", stored.Clone, runner.GoesOnCosting(stored.Storage.Hourly), err)
			return stored, nil
		}
		stored.Clone = ""
	}
	stored.Storage.End(time.Now())
	stored.Cost, _ = billOf(runs, stored)
	stored.Closed = true
	return stored, nil
}

// keepIfNeeded spares the clone of a machine that has ended with nobody there to fetch what a run had left on it.
func keepIfNeeded(runs *runner.Runner, stored *runstore.Machine) {
	if entry, err := runs.Source().Entry(stored.Ready); stored.Clone == "" || stored.KeepClone || stored.Ready == "" || err == nil && entry.End == nil && !entry.Released {
		return
	}
	all, _ := runs.Stored(false) // one that cannot be read cannot be resumed either
	for _, run := range all {
		record := run.Record()
		if n := len(record.Attempts); n > 0 && record.Attempts[n-1].Sandbox == stored.Ready && (record.OutputsLost || !record.Collected) {
			keepFor(runs, stored, &record)
		}
	}
}

// keepFor spares a clone that may hold the only copy of a run's files.
func keepFor(runs *runner.Runner, stored *runstore.Machine, record *runstore.Record) {
	if stored.Clone != "" && !stored.KeepClone && record.Plan.HasOutputs() {
		stored.KeepClone = true
		runs.Warn(nil, "Disk %s is kept%s, since it may hold outputs of %s that were not fetched; delete it when you have them",
			stored.Clone, runner.GoesOnCosting(stored.Storage.Hourly), record.ID)
	}
}

// noteClone remembers a disk that outlives its machine, for the results of the trials that ran on it.
func (s *sweep) noteClone(stored runstore.Machine) {
	if stored.Clone != "" && stored.KeepClone {
		if s.keptClones == nil {
			s.keptClones = map[string]string{}
		}
		s.keptClones[stored.Ready] = stored.Clone
	}
}
