package sandbox

import (
	"context"
	"errors"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/limits"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// A sweep's machines get money as they need it, and outlive the process that reserved them.

// Prolong is Extend that raises the sandbox's spend limit to what the longer life can cost.
// The state folder's limits may give less, or later, which is no error.
func (s *Sandbox) Prolong(ctx context.Context, by time.Duration) error {
	before := s.record.snapshot().Unheld()
	err := s.moveDeadline(ctx, func(e *journal.Entry, status limits.Status) (time.Duration, error) {
		before = e.Unheld()
		lifetime, maxSpend := before.Duration+by, before.MaxSpend
		if e.MaxDuration > 0 {
			e.MaxDuration = max(e.MaxDuration, lifetime)
			maxSpend = max(maxSpend, e.Rate.Worst(e.MaxDuration))
		}
		return raise(e, status, lifetime, maxSpend), nil
	})
	switch after := s.record.snapshot(); {
	case err == nil:
	case after.Unheld().Duration == before.Duration:
		s.record.note(func(e *journal.Entry) { lower(e, before) })
	case after.Hold.Step > 0: // its renewal tries again
		return s.Err()
	}
	return err
}

// Fund is Prolong for a sandbox whose limit counts traffic. It adds to the limit, for good,
// and then moves the deadline by as much of by as the limit affords.
func (s *Sandbox) Fund(ctx context.Context, amount money.Micros, by time.Duration) error {
	if err := s.WaitReady(ctx); err != nil {
		return err
	}
	err := s.updateWithinLimits(ctx, func(e *journal.Entry, status limits.Status) error {
		if !isHeld(*e, status) {
			e.MaxSpend += amount
			return nil
		}
		own := e.Unheld()
		e.Hold.Wanted, e.Hold.OwnMaxSpend = own.Duration, own.MaxSpend+amount
		funded := status.Grant(*e, e.Duration)
		e.MaxSpend, e.Hold.Limit = funded.MaxSpend, funded.Hold.Limit
		return nil
	})
	if err != nil {
		return s.named(err)
	}
	_ = s.readMeter(false) // the next reading tells the machine too
	by = min(by, s.record.snapshot().Unheld().Affordable())
	if by < time.Second {
		return nil
	}
	// Traffic may have taken the money meanwhile, which is no refusal to move a deadline.
	if err := s.Prolong(ctx, by); !errors.Is(err, errs.ErrSpendLimit) {
		return err
	}
	return s.Err()
}

// raise gives an entry later limits of its own, and books as much of them as it may have now.
func raise(e *journal.Entry, status limits.Status, lifetime time.Duration, maxSpend money.Micros) (by time.Duration) {
	if !isHeld(*e, status) {
		by, e.Duration, e.MaxSpend = lifetime-e.Duration, lifetime, maxSpend
		return by
	}
	e.Hold.Wanted, e.Hold.OwnMaxSpend = lifetime, maxSpend
	if !e.Rate.BillsTraffic() {
		e.MaxSpend = maxSpend
	}
	return renewHold(e, status)
}

// lower takes a raise back, which the provider has refused.
func lower(e *journal.Entry, own journal.Entry) {
	e.MaxDuration = own.MaxDuration
	if e.Hold.Wanted > 0 {
		e.Hold.OwnMaxSpend = own.MaxSpend
	}
	if own.MaxSpend > 0 {
		e.MaxSpend = min(e.MaxSpend, own.MaxSpend)
	}
}

// Adopt makes this client the owner of a sandbox whose own has gone.
func (s *Sandbox) Adopt(ctx context.Context, spec Spec) error {
	owner, err := s.manager.identity(ctx)
	if err != nil {
		return err
	}
	timeout := max(spec.withDefaults().OrphanTimeout, 0)
	if err := s.record.update(func(e *journal.Entry) error { e.Owner, e.Spared = owner.Token, timeout == 0; return nil }); err != nil {
		return s.named(err)
	}
	return s.takeOver(ctx, timeout)
}

// takeOver does an owner's part for a sandbox whose entry now names this client.
func (s *Sandbox) takeOver(ctx context.Context, orphanTimeout time.Duration) error {
	s.lease.own(orphanTimeout)
	s.manager.leaveAttendant(s.backend, nil)
	// Such a provider would go on watching the first owner, so Reap takes its place.
	if detacher, ok := s.backend.driver.(provider.Detacher); ok {
		if err := detacher.Detach(ctx, s.record.ref()); err != nil {
			return s.named(s.backend.wrap(err))
		}
	}
	return s.WaitReady(ctx)
}

// CancelIfUnused ends a sandbox that has neither a live owner nor a job that spares it.
func (s *Sandbox) CancelIfUnused() error {
	s.record.reload()
	if entry := s.record.snapshot(); len(entry.Jobs) > 0 || s.Owned() || s.manager.journal.Alive(entry.Owner) {
		return nil
	}
	return s.Cancel()
}
