package sweep

import (
	"context"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

type phase int

const (
	booting phase = iota // until it has been set up
	ready
	closing
)

// machine is one of a fleet.
type machine struct {
	fleet   *fleet
	stored  runstore.Machine
	account *account
	handle  runner.Machine // nil until its provider has it ready
	phase   phase
	retired bool // it gets no more trials
	adopted bool // from an earlier call, whose trials may have changed its shared files
	cancel  context.CancelFunc

	seats   []*seat
	served  int
	before  bill         // of its other sandboxes, such as offers that failed
	charged money.Micros // to trials
	last    *trial       // the latest that was on it
}

// seat is a trial's place on a machine, from when it is asked for until the run has been collected.
type seat struct {
	trial   *trial
	cells   int
	settled chan struct{} // closed once it has a machine, or err
	err     error
	machine *machine
	group   int

	vacated   bool   // its command is over
	abandoned string // the id of its run, once that goes on without this call
	first     bool   // on its machine
	crowded   bool   // another trial has been on its GPU
	joined    bool   // another has been on its machine
	cost      money.Micros
}

func (m *machine) atWork() bool {
	return slices.ContainsFunc(m.seats, func(s *seat) bool { return s.abandoned == "" })
}

func (m *machine) taken() []int {
	taken := make([]int, m.fleet.layout.groups)
	for _, s := range m.seats {
		if !s.vacated {
			taken[s.group] += s.cells
		}
	}
	return taken
}

func (m *machine) take(s *seat, group int) {
	// The boot and the set-up are left for all of its first trials.
	if slices.ContainsFunc(m.seats, func(other *seat) bool { return !other.first || other.vacated }) {
		m.charge()
	}
	s.machine, s.group, s.first, s.joined = m, group, m.charged == 0, m.adopted
	for _, other := range m.seats {
		if !other.vacated {
			s.joined, other.joined = true, true
			s.crowded, other.crowded = s.crowded || other.group == group, other.crowded || other.group == group
		}
	}
	m.seats, m.served, m.last = append(m.seats, s), m.served+1, s.trial
	close(s.settled)
}

// charge parts what the machine has cost since the last call among the trials that run on it, or else those being collected.
func (m *machine) charge() {
	payers := slices.DeleteFunc(slices.Clone(m.seats), func(s *seat) bool { return s.vacated })
	if len(payers) == 0 {
		payers = m.seats
	}
	cells := 0
	for _, s := range payers {
		cells += s.cells
	}
	due := max(m.spent()-m.charged, 0)
	for _, s := range payers {
		part := due * money.Micros(s.cells) / money.Micros(cells)
		due, cells, s.cost = due-part, cells-s.cells, s.cost+part
		m.chargeTo(s.trial, part)
	}
}

func (m *machine) chargeTo(t *trial, amount money.Micros) {
	t.setCost(m.stored.ID, t.stored.Costs[m.stored.ID]+amount)
	m.charged += amount
}

func (m *machine) spent() money.Micros {
	if m.handle == nil {
		spent, _ := billOf(m.fleet.runner, m.stored)
		return spent
	}
	sum := m.before
	sum.add(m.handle.Entry(), m.stored.Storage)
	return sum.spent + m.stored.Storage.Cost(time.Now(), sum.withClone)
}

func (m *machine) billing() (entry journal.Entry, room time.Duration, found bool) {
	switch n := len(m.stored.Sandboxes); {
	case m.handle != nil:
		if m.phase == booting || m.phase == ready && m.atWork() {
			room = m.fleet.lifetime()
		}
		return m.handle.Entry().Unheld(), room, m.handle.Err() == nil
	case n > 0:
		entry, err := m.fleet.runner.Source().Entry(m.stored.Sandboxes[n-1])
		return entry.Unheld(), 0, err == nil && !entry.Released
	}
	return entry, 0, false
}

func (m *machine) book(held money.Micros) error {
	m.stored.Cost = held
	return m.fleet.memory.SaveMachine(m.stored)
}

func (m *machine) withdraw() bool {
	if m.phase == booting && m.handle == nil {
		m.callOff()
	}
	return m.phase == booting && m.retired
}

// callOff ends a boot.
func (m *machine) callOff() {
	m.retired = true
	m.cancel()
}

// bill is what sandboxes have cost. One whose end is not confirmed is committed at its worst case.
type bill struct {
	spent, committed money.Micros
	withClone        time.Duration // for which they have paid for the machine's clone
	lost             bool          // the journal lacks the one that came
}

func (b *bill) add(entry journal.Entry, clone runstore.Storage) {
	now := time.Now()
	cost := entry.Spent(now)
	b.spent += cost
	if !entry.Released {
		cost = max(cost, entry.Unheld().Worst()) // its hold may yet be renewed
	}
	b.committed += cost
	if clone.InRateOf(entry) {
		b.withClone += entry.Elapsed(now)
	}
}

func sandboxBill(runs *runner.Runner, stored runstore.Machine) (sum bill) {
	for _, id := range stored.Sandboxes {
		if entry, err := runs.Source().Entry(id); err == nil {
			sum.add(entry, stored.Storage)
		} else if id == stored.Ready {
			sum.lost = true
		}
	}
	return sum
}

// billOf is the cost of a machine's sandboxes and of its clone, by the journal.
func billOf(runs *runner.Runner, stored runstore.Machine) (spent, committed money.Micros) {
	if stored.Closed {
		return stored.Cost, stored.Cost
	}
	sum := sandboxBill(runs, stored)
	if sum.lost {
		return stored.Cost, stored.Cost
	}
	storage := stored.Storage.Cost(time.Now(), sum.withClone)
	return sum.spent + storage, sum.committed + storage + stored.Storage.Allowance()
}
