package sandbox

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/base/lifecycle"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/limits"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// Extend moves the sandbox's deadline later.
func (s *Sandbox) Extend(ctx context.Context, by time.Duration) error {
	if by < time.Millisecond || by > maxDuration {
		return s.named(errs.Invalid("cannot extend by %v", by).Hint("give from a millisecond to a year"))
	}
	s.manager.reapIfShort(ctx, s.id, func(status limits.Status) bool {
		e := s.record.snapshot()
		return status.Grant(e, e.Duration+by).Hold.Short
	})
	return s.moveDeadline(ctx, func(e *journal.Entry, status limits.Status) (time.Duration, error) {
		if e.MaxDuration > 0 && e.Duration+by > e.MaxDuration {
			return 0, errs.Errorf("%w: {Spec.MaxSpend} of %v pays for only %s more", errs.ErrSpendLimit, e.Unheld().MaxSpend, human.Duration(e.MaxDuration-e.Duration))
		}
		switch onDollars := status.Limits().OnDollars(); {
		case onDollars && !s.record.journaled():
			return 0, errs.Unsupported("another state folder reserved it, so the limits of this one cannot count it").Hint("extend it from there")
		case onDollars && e.Unpriced:
			return 0, s.backend.unknownPrice(e.GPU, noFolderLimit)
		case !isHeld(*e, status):
			e.Duration += by
			return by, nil
		}
		granted := status.Grant(*e, e.Duration+by)
		if granted.Hold.Short {
			return 0, status.Refuse(human.Duration(by) + " more (it pays for " + human.Duration(granted.Duration-e.Duration) + ")")
		}
		// The time that it was asked for at first is added to as well, if it is still to be had.
		granted.Hold.Wanted = granted.Duration
		if e.Hold.Step > 0 {
			granted.Hold.Wanted = min(e.Hold.Wanted+by, cmp.Or(e.MaxDuration, maxDuration))
		}
		*e = granted
		return by, nil
	})
}

// booking changes an entry for a later deadline, and says by how much the machine's is to move.
type booking func(*journal.Entry, limits.Status) (by time.Duration, _ error)

// moveDeadline books first, so that no limit is passed whenever this process dies.
func (s *Sandbox) moveDeadline(ctx context.Context, book booking) error {
	extender, refusal := capability[provider.Extender](s.backend, "extend a sandbox")
	if refusal != nil {
		return s.named(refusal.Hint("reserve with a longer {Spec.Duration}"))
	}
	// Only a watchdog that keeps the deadline has to be reached.
	tellWatchdog, await := s.backend.traits.Expiry != provider.ExpiryByProvider, s.pollUntilActive
	if tellWatchdog {
		await = s.WaitReady
	}
	if err := await(ctx); err != nil {
		return err
	}
	if ctx.Err() != nil {
		return s.named(ContextError(ctx))
	}
	unlock, err := s.lockDeadline(ctx)
	if err != nil {
		return cmp.Or(s.Err(), s.named(err))
	}
	defer unlock()

	var before journal.Entry
	var by time.Duration
	err = s.updateWithinLimits(ctx, func(e *journal.Entry, status limits.Status) (err error) {
		before = *e
		by, err = book(e, status)
		return err
	})
	if err != nil || s.followEnd() {
		return cmp.Or(s.Err(), s.named(err))
	}
	if s.record.snapshot().MaxSpend != before.MaxSpend && s.billsTraffic() {
		_ = s.readMeter(false) // the next reading tells the machine too
	}
	if by == 0 {
		return nil
	}
	machine, err := extender.Extend(ctx, s.record.ref(), by)
	if err != nil {
		// After any other error the extension may yet happen.
		if isRefusal(err) || provider.IsRefused(err) {
			s.record.note(func(e *journal.Entry) { unbook(e, before) })
		}
		return cmp.Or(s.Err(), s.named(s.backend.wrap(err)))
	}
	s.observe(machine)
	if tellWatchdog {
		err = s.renew(ctx)
	}
	return cmp.Or(s.Err(), s.named(err))
}

// updateWithinLimits is for every change that lets the machine cost more.
func (s *Sandbox) updateWithinLimits(ctx context.Context, change func(*journal.Entry, limits.Status) error) error {
	return s.manager.limits.Admit(ctx, s.id, func(status limits.Status) error {
		return s.record.update(func(e *journal.Entry) error { return change(e, status) })
	})
}

// unbook leaves the money for traffic, which the machine has been told of.
func unbook(e *journal.Entry, before journal.Entry) {
	e.Duration, e.Hold.Short = before.Duration, before.Hold.Short
	if e.Hold.Wanted > 0 {
		e.Hold.Wanted = before.Unheld().Duration
	}
}

// isRefusal reports whether asking again for an extension would be of no use.
func isRefusal(err error) bool {
	return errors.Is(err, errs.ErrInvalid) || errors.Is(err, errs.ErrSpendLimit) || errors.Is(err, errors.ErrUnsupported)
}

// lockDeadline also has a renewal start from the deadline that the provider has now.
func (s *Sandbox) lockDeadline(ctx context.Context) (unlock func(), err error) {
	if !s.record.journaled() {
		return func() {}, nil
	}
	if unlock, err = s.record.journal.LockDeadline(ctx, s.id); err != nil || s.record.snapshot().Hold.Step == 0 {
		return unlock, err
	}
	if err := s.refresh(ctx); err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

// pollUntilActive needs no SSH, and leaves the watcher's news to the caller that connects.
func (s *Sandbox) pollUntilActive(ctx context.Context) error {
	active := func() bool { return s.State().Status() == provider.Active }
	for start := time.Now(); s.Err() == nil && !active(); {
		if err := s.Refresh(ctx); errors.Is(err, errs.ErrAuth) || errors.Is(err, provider.ErrElsewhere) || errors.Is(err, lifecycle.ErrClosed) {
			return err
		}
		if !active() && !wait.Sleep(ctx, wait.Backoff(start, 3*time.Second), s.lease.life.Done()) {
			return s.named(errs.Errorf("%w (%s)", ContextError(ctx), s.record.lastNews()))
		}
	}
	return s.Err()
}
