package sweep

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// recallMachines books the machines of earlier calls. Those that are open join the fleet, which has yet to adopt them.
func (s *sweep) recallMachines(machines []runstore.Machine) {
	charged, last := map[string]money.Micros{}, map[string]*trial{}
	var latest *trial
	for _, t := range slices.Concat(s.unshown, s.trials) {
		for id, cost := range t.stored.Costs {
			charged[id], last[id] = charged[id]+cost, t
		}
		if t.Name != "" && (latest == nil || len(t.stored.Runs) > 0) {
			latest = t
		}
	}
	for _, stored := range machines {
		m := &machine{stored: stored, charged: charged[stored.ID], last: last[stored.ID]}
		if m.last == nil {
			m.last = latest
		}
		spent, committed := billOf(s.runner, stored)
		if stored.Closed {
			s.ledger.close(nil, spent, committed)
			s.noteClone(stored)
			s.keepClone(m.last, stored.Clone, stored.Storage)
			s.settle(m, spent) // there is a rest only after a crash
			continue
		}
		if s.fleet == nil {
			s.fleet = newFleet(s)
		}
		m.adopted = true
		m.fleet, m.account = s.fleet, s.ledger.openAccount(committed, m)
		s.fleet.machines = append(s.fleet.machines, m)
	}
}

// kind is the same for machines that can stand in for each other.
func (f *fleet) kind() string {
	plan := f.plan.Plan
	plan.Machine.Duration, plan.Machine.MaxSpend, plan.Machine.ReadyTimeout = 0, 0, 0
	text, _ := json.Marshal(runstore.Plan{Machine: plan.Machine, Code: plan.Code, Setup: plan.Setup, LentBy: plan.LentBy}) // it has no odd values
	return runstore.Key(string(text))
}

// adopt takes over the machines that an earlier call left, with the trials that are on them.
func (f *fleet) adopt(ctx context.Context) {
	kind := f.kind()
	_, _ = wait.Gather(f.machines, func(m *machine) ([]struct{}, error) {
		if handle, err := f.runner.Source().Find(m.stored.Ready); err == nil && m.stored.Template != "" {
			m.use(handle)
			m.retired = handle.Refresh(ctx) != nil || handle.Err() != nil || handle.Adopt(ctx, f.machineSpec("")) != nil || m.stored.Kind != kind
		}
		keepIfNeeded(f.runner, &m.stored)
		return nil, nil
	})
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, m := range f.machines {
		m.phase = ready
		if m.handle == nil {
			f.release(m)
		}
	}
	for _, t := range f.trials {
		if t.run != nil && t.account == nil {
			f.reseat(t)
		}
	}
}

func (f *fleet) reseat(t *trial) {
	record, l := t.run.Record(), f.lenderFor(t)
	attempt := record.Current()
	i := slices.IndexFunc(f.machines, func(m *machine) bool {
		return attempt != nil && m.phase == ready && m.stored.Ready == attempt.Sandbox
	})
	if i < 0 {
		return
	}
	m := f.machines[i]
	group, cells, fits := f.layout.seatOf(attempt.Tenancy.Slot)
	l.cells, m.retired = cells, m.retired || !fits
	l.seat = l.newSeat()
	m.take(l.seat, group)
	// Who was beside it before is not known.
	l.seat.crowded = cells < f.layout.cells
}
