package sandbox

import (
	"cmp"
	"context"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/limits"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

const (
	// renewAfter is how much of a hold is used before it is renewed. The rest allows for an outage.
	renewAfter   = 10 * time.Minute
	renewTimeout = 2 * time.Minute
)

// isHeld reports whether the state folder's dollar limits have a say in an entry's deadline.
func isHeld(e journal.Entry, status limits.Status) bool {
	return e.Hold.Wanted > 0 || status.Limits().OnDollars() && (e.Rate.Hourly > 0 || e.Rate.BillsTraffic())
}

// renews reports whether a deadline can be moved again and again.
func (b *backend) renews() bool {
	_, extends := b.driver.(provider.Extender)
	return extends && !b.traits.SlowExtend
}

// renewHold books what an entry is to hold now, as far as the limits allow, and says by how much its deadline is to move.
func renewHold(e *journal.Entry, status limits.Status) (by time.Duration) {
	has, lifetime := e.Duration, min(e.Hold.Wanted, cmp.Or(e.MaxDuration, maxDuration))
	if e.Hold.Step > 0 {
		has = e.ExpiresAt.Sub(e.StartedAt) // an earlier renewal may have been booked, and then have failed
		if status.Limits().OnDollars() {
			lifetime = min(lifetime, (e.Elapsed(time.Now()) + e.Hold.Step).Truncate(time.Second))
		}
	}
	granted := status.Grant(*e, lifetime)
	if by = (granted.Duration - has).Truncate(time.Second); by <= 0 {
		granted.Duration, by = e.Duration, 0
	}
	*e = granted
	return by
}

// renewalDue reports whether part of a hold is used up, and its own limits would give the machine longer.
func renewalDue(e journal.Entry, now time.Time) bool {
	if e.Hold.Step == 0 || e.ExpiresAt.IsZero() || e.StartedAt.IsZero() {
		return false
	}
	own := e.Unheld()
	own.ExpiresAt = e.StartedAt.Add(own.Duration)
	// Twice as far ahead as a run's keeper looks at the usual grace, so that money for traffic comes before its stop.
	paid := e.PaidUntil(e.Rate.ForOutputs(e.MaxSpend) + 8*e.Traffic.Recent)
	left := min(e.Until(e.ExpiresAt, now), e.Until(paid, now))
	return left <= e.Hold.Step-min(e.Hold.Step/2, renewAfter) && own.WorkDeadline().Sub(e.WorkDeadline()) >= time.Second
}

// KeepHolding renews a sandbox that has Spec.HoldFor, until ctx ends. Any number of handles may do so at once.
func (s *Sandbox) KeepHolding(ctx context.Context) {
	warned := false
	for pause := time.Duration(0); wait.Sleep(ctx, pause, nil); {
		entry := s.record.snapshot()
		if entry.Hold.Step == 0 || s.Err() != nil {
			return
		}
		pause = max(min(entry.Left(time.Now())/20, 30*time.Second), 250*time.Millisecond)
		if entry.LimitsTraffic() && !entry.Hold.Short && !warned {
			pause = min(pause, 2*countEvery)
		}
		if !renewalDue(entry, time.Now()) {
			continue
		}
		renewing, cancel := context.WithTimeout(ctx, renewTimeout)
		err := s.hold(renewing, true)
		cancel()
		if ctx.Err() != nil || s.Err() != nil {
			return
		}
		if s.record.snapshot().Hold.Short {
			s.manager.reapInBackground(ctx, "")
		}
		if err != nil && !warned {
			s.emit(event.New(event.Warning, "Its deadline could not be moved, so it may end in %s: %v", human.Duration(entry.Left(time.Now())), err))
		}
		if warned = err != nil; isRefusal(err) {
			return
		}
	}
}

// HoldAll gives a sandbox that nobody will renew as much of its lifetime as the limits have left.
func (s *Sandbox) HoldAll(ctx context.Context) error {
	s.record.reload()
	step := s.record.snapshot().Hold.Step
	if step == 0 {
		return nil
	}
	err := s.hold(ctx, false)
	if err != nil { // so that whoever comes next renews it
		s.record.note(func(e *journal.Entry) { e.Hold.Step = step })
	}
	return err
}

// hold warns when the limits first fall short.
func (s *Sandbox) hold(ctx context.Context, inSteps bool) error {
	var shortOf string
	err := s.moveDeadline(ctx, func(e *journal.Entry, status limits.Status) (time.Duration, error) {
		before := e.Hold
		if before.Step > 0 && !inSteps {
			e.Hold.Step = before.Wanted
		}
		by := renewHold(e, status)
		if !inSteps {
			e.Hold.Step = 0
		}
		if e.Hold.Short && (!before.Short || !inSteps) {
			shortOf = status.Describe()
		}
		return by, nil
	})
	if shortOf != "" {
		s.emit(event.New(event.Warning, "The limits pay for only %s more of this machine: %s", human.Duration(s.record.snapshot().Left(time.Now())), shortOf))
	}
	return err
}
