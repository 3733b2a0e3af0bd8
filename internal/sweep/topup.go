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
		if !a.capped && !a.raising && !a.unmoving && room >= time.Second && entry.Left(time.Now()) <= margin+lead {
			needs = append(needs, need{a, entry, room})
		}
	}
	for _, n := range needs {
		by, worst := n.room, n.entry.Rate.Worst(n.entry.Duration)
		if s.ledger.limit > 0 {
			// No more than would outlast the other machines at work, which may need it too.
			due := s.ledger.left()/money.Micros(atWork) - (n.held - n.payee.spent())
			buys := func(amount money.Micros) time.Duration { return n.entry.Rate.Affords(worst+amount) - n.entry.Duration }
			if by = min(by, buys(min(due, s.ledger.free()))); by < time.Second && buys(due) >= time.Second {
				s.withdrawOne()
			}
		}
		if by >= time.Second {
			s.prolong(n.account, n.entry, by)
		}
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

// prolong books the money before the deadline moves.
func (s *sweep) prolong(a *account, entry journal.Entry, by time.Duration) {
	cost := entry.Rate.Worst(entry.Duration+by) - entry.Rate.Worst(entry.Duration)
	machine, err := s.runner.Source().Find(entry.ID)
	if err != nil || a.payee.book(a.held+cost) != nil {
		return
	}
	a.held, a.raising, a.pending = a.held+cost, true, cost
	s.inBackground(func() func() {
		ctx, cancel := context.WithTimeout(s.ctx, prolongTimeout)
		defer cancel()
		err := machine.Prolong(ctx, by)
		return func() {
			a.raising, a.pending = false, 0
			if err == nil || machine.Err() != nil {
				return
			}
			refused := machine.Entry().Duration == entry.Duration
			// Stored first, or a resume would count on money that another account has got.
			if refused && slices.Contains(s.ledger.open, a) && a.payee.book(a.held-cost) == nil {
				a.held -= cost
			}
			a.unmoving = !refused || errors.Is(err, errors.ErrUnsupported) || errors.Is(err, errs.ErrInvalid) || errors.Is(err, errs.ErrSpendLimit)
		}
	})
}
