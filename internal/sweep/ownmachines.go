package sweep

import (
	"time"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

func (s *sweep) closeAccount(t *trial, run *runner.Run, spent money.Micros) {
	if t.account == nil {
		return
	}
	var committed money.Micros
	if run != nil {
		if committed = run.Committed(); !new(run.Record()).Ended() {
			committed = max(committed, t.account.held) // whoever picks it up may spend the rest
		}
		t.setCost(run.ID(), committed)
		t.unbilled += committed - spent
	}
	s.ledger.close(t.account, spent, committed)
}

// ownMachines is the payee of a trial that reserves its own.
type ownMachines struct {
	s *sweep
	t *trial
}

func (o *ownMachines) spent() money.Micros {
	if o.t.run == nil {
		return 0
	}
	return o.t.run.Spent()
}

func (o *ownMachines) billing() (entry journal.Entry, room time.Duration, found bool) {
	if o.t.run == nil {
		return entry, 0, false
	}
	entry, room, found = o.t.run.LatestMachine()
	unheld := entry.Unheld()
	return unheld, room - (unheld.Duration - entry.Duration), found
}

func (o *ownMachines) book(held money.Micros) error {
	o.t.setCost(o.t.run.ID(), held)
	return o.s.store(o.t)
}

func (o *ownMachines) withdraw() bool {
	t := o.t
	if t.run == nil || t.state != running || len(t.run.Record().Attempts) > 0 || t.account.capped {
		return false
	}
	t.withdrawn = t.withdrawn || t.run.RequestStop() == nil
	return t.withdrawn
}
