package sandbox

import (
	"context"
	"errors"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// A sweep's machines get money as they need it, and outlive the process that reserved them.

// Prolong is Extend that raises the sandbox's spend limit to what the longer life can cost.
func (s *Sandbox) Prolong(ctx context.Context, by time.Duration) error {
	var before journal.Entry
	err := s.record.update(func(e *journal.Entry) error {
		if before = *e; e.MaxDuration > 0 {
			e.MaxDuration = max(e.MaxDuration, e.Duration+by)
			e.MaxSpend = max(e.MaxSpend, e.Rate.Worst(e.MaxDuration))
		}
		return nil
	})
	if err != nil {
		return s.named(err)
	}
	if err = s.Extend(ctx, by); err != nil && s.record.snapshot().Duration == before.Duration {
		s.record.note(func(e *journal.Entry) { e.MaxDuration, e.MaxSpend = before.MaxDuration, before.MaxSpend })
	}
	return err
}

// Fund is Prolong for a sandbox whose limit counts traffic. It adds to the limit, for good,
// and then moves the deadline by as much of by as the limit affords.
func (s *Sandbox) Fund(ctx context.Context, amount money.Micros, by time.Duration) error {
	if err := s.WaitReady(ctx); err != nil {
		return err
	}
	if err := s.record.update(func(e *journal.Entry) error { e.MaxSpend += amount; return nil }); err != nil {
		return s.named(err)
	}
	_ = s.readMeter(false) // the next reading tells the machine too
	by = min(by, s.record.snapshot().Affordable())
	if by < time.Second {
		return nil
	}
	// Traffic may have taken the money meanwhile, which is no refusal to move a deadline.
	if err := s.Prolong(ctx, by); !errors.Is(err, errs.ErrSpendLimit) {
		return err
	}
	return s.Err()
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
	s.lease.own(timeout)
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
