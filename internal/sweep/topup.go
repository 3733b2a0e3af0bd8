package sweep

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

const prolongTimeout = 2 * time.Minute

// topUp gives free money to the machines whose commands are about to be stopped for want of it.
func (s *sweep) topUp() {
	if !slices.ContainsFunc(s.ledger.open, func(a *account) bool { return !a.capped }) {
		return
	}
	type need struct {
		*account
		entry journal.Entry
		room  time.Duration
		poor  bool // its time and its traffic are about to use up its money
	}
	var needs []need
	atWork := 0
	for _, a := range s.ledger.open {
		entry, room, found := a.payee.billing()
		if !found || entry.StartedAt.IsZero() {
			continue
		}
		atWork++
		margin := runner.FetchMargin(entry.Duration, s.plan.FetchMargin)
		lead := min(max(margin/2, 3*time.Second), 2*time.Minute)
		if a.unmoving || entry.Until(entry.ExpiresAt, time.Now()) > margin+lead {
			room = 0
		}
		// Twice as far ahead as a run's keeper looks at the usual grace, so that the money comes before its stop.
		kept := entry.Rate.ForOutputs(entry.MaxSpend) + 8*entry.Traffic.Recent
		poor := entry.Until(entry.PaidUntil(kept), time.Now()) <= margin+lead
		if !a.capped && !a.raising && (room >= time.Second || poor) {
			needs = append(needs, need{a, entry, room, poor})
		}
	}
	for _, n := range needs {
		// No more than would outlast the other machines at work, which may need it too.
		due := s.ledger.left()/money.Micros(atWork) - (n.held - n.payee.spent())
		if n.entry.LimitsTraffic() {
			s.fund(n.account, n.entry, due, n.poor, n.room)
			continue
		}
		by, worst := n.room, n.entry.Rate.Worst(n.entry.Duration)
		if s.ledger.limit > 0 {
			buys := func(amount money.Micros) time.Duration { return n.entry.Rate.Affords(worst+amount) - n.entry.Duration }
			if by = min(by, buys(min(due, s.ledger.free()))); by < time.Second && buys(due) >= time.Second {
				s.withdrawOne()
			}
		}
		if by >= time.Second {
			cost := n.entry.Rate.Worst(n.entry.Duration+by) - worst
			s.raise(n.account, n.entry, cost, func(ctx context.Context, m runner.Machine) error { return m.Prolong(ctx, by) })
		}
	}
}

// fund tops up a machine whose limit counts traffic. It may want money, time or both.
func (s *sweep) fund(a *account, entry journal.Entry, due money.Micros, poor bool, room time.Duration) {
	var amount money.Micros
	switch least, free := max(entry.Rate.Hourly/3600, 1), s.ledger.free(); {
	case !poor || due < least:
	case free < least:
		s.withdrawOne()
	default:
		amount = min(due, free)
	}
	funded := entry
	funded.MaxSpend += amount
	by := min(room, funded.Affordable())
	if amount > 0 || by >= time.Second {
		s.raise(a, entry, amount, func(ctx context.Context, m runner.Machine) error { return m.Fund(ctx, amount, by) })
	}
}

// withdrawOne frees the money of the latest request that still waits for a machine, since work under way comes first.
func (s *sweep) withdrawOne() {
	for _, a := range slices.Backward(s.ledger.open) {
		if entry, _, _ := a.payee.billing(); entry.StartedAt.IsZero() && a.payee.withdraw() {
			return
		}
	}
}

// raise books the money before the machine is given it.
func (s *sweep) raise(a *account, entry journal.Entry, cost money.Micros, give func(context.Context, runner.Machine) error) {
	machine, err := s.runner.Source().Find(entry.ID)
	if err != nil || a.payee.book(a.held+cost) != nil {
		return
	}
	a.held, a.raising, a.pending = a.held+cost, true, cost
	s.inBackground(func() func() {
		ctx, cancel := context.WithTimeout(s.ctx, prolongTimeout)
		defer cancel()
		err := give(ctx, machine)
		return func() {
			a.raising, a.pending = false, 0
			if err == nil || machine.Err() != nil {
				return
			}
			after := machine.Entry().Unheld()
			refused := after.Duration == entry.Duration
			funded := entry.LimitsTraffic() && after.MaxSpend > entry.MaxSpend
			// Stored first, or a resume would count on money that another account has got.
			if refused && !funded && slices.Contains(s.ledger.open, a) && a.payee.book(a.held-cost) == nil {
				a.held -= cost
			}
			a.unmoving = !refused || errors.Is(err, errors.ErrUnsupported) || errors.Is(err, errs.ErrInvalid) || errors.Is(err, errs.ErrSpendLimit)
		}
	})
}
