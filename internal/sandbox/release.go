package sandbox

import (
	"context"
	"errors"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/base/lifecycle"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

const (
	commandGrace = 7 * time.Second // TERM, KILL five seconds later, and the reply
	endTimeout   = 3 * time.Minute
)

func (s *Sandbox) recordEnd(cause error) {
	if s.record.snapshot().End != nil {
		return
	}
	s.record.note(func(e *journal.Entry) {
		if e.End == nil {
			e.End = &journal.End{Time: time.Now(), Failure: journal.NewFailure(cause)}
			s.lease.endedHere.Store(true)
		}
	})
}

// release runs once for a handle, until the end is confirmed or the client is closed.
func (s *Sandbox) release(cause error) {
	defer s.letGo(nil)
	if !s.external() {
		releasing, over := context.WithCancel(context.Background())
		defer over()
		go func() {
			if s.lease.waitOut(releasing, s.confirmTimeout()) {
				s.warnUnconfirmed()
				s.lease.closeDone()
			}
		}()
	}
	s.lease.unbindContext()
	// Err may only say that the handle was let go, which is no reason for the machine's end.
	if first := s.Err(); !wait.IsClosed(s.lease.done) && !errors.Is(first, lifecycle.ErrClosed) {
		cause = first
	}
	// Written first, so that Reap finishes what a crash interrupts.
	s.recordEnd(s.named(cause))
	s.record.setLastErr(nil)
	s.disconnect()

	if !s.external() {
		s.yieldToOthers()
		s.flushRemote()
		s.countRemote()
		if !s.record.snapshot().Released && !s.confirmEnd() {
			return
		}
	}
	s.record.note(s.markReleased)
	if !s.external() {
		s.announceRelease()
	}
	close(s.lease.released)
}

// disconnect first lets commands stop and the disk be written out, if the machine is still there.
func (s *Sandbox) disconnect() {
	s.link.closeOnce.Do(func() {
		conn := s.link.current()
		if conn.host == nil {
			return
		}
		defer func() { _ = conn.host.Close() }()
		if s.record.isGone() {
			return
		}
		// Keep renewing the lease during a flush, or the watchdog ends the machine.
		defer s.keepRenewing(s.alive())()
		s.link.awaitIdle(commandGrace)
		if s.record.snapshot().End != nil && s.link.isReady() {
			s.flush(conn.flush)
		}
	})
}

// yieldToOthers leaves a live owner the time to stop its commands, and any
// process the time to finish a flush: this one may have no key to make its own.
func (s *Sandbox) yieldToOthers() {
	end := s.record.snapshot().End
	if s.record.requester || s.lease.endedHere.Load() || end == nil || s.lease.flushMoved.Load() != nil {
		return
	}
	ended := monotonic(end.Time)
	var noted, moved time.Time
	for start := time.Now(); !s.record.isGone(); s.record.reload() {
		entry := s.record.snapshot()
		if !entry.FlushingAt.Equal(noted) {
			noted, moved = entry.FlushingAt, monotonic(entry.FlushingAt)
			s.lease.flushMoved.Store(new(moved))
		}
		busy := time.Since(moved) < flushStall+2*flushNoteEvery ||
			time.Since(ended) < commandGrace+flushStall && s.manager.journal.Alive(entry.Owner)
		if !busy || !wait.Sleep(s.alive(), wait.Backoff(start, time.Second), nil) {
			return
		}
	}
}

// monotonic puts a stored time on the monotonic clock and not after now, so that a clock that is set back prolongs no wait.
func monotonic(stored time.Time) time.Time { return time.Now().Add(-max(time.Since(stored), 0)) }

func (s *Sandbox) confirmEnd() bool {
	for start := time.Now(); ; {
		err := s.attemptEnd()
		if err == nil {
			return true
		}
		if s.alive().Err() != nil {
			return false
		}
		s.manager.logger.Debug("the end is not confirmed", "sandbox", s.id, "error", err)
		s.record.setLastErr(s.backend.wrap(err))
		most := 2 * time.Second
		if time.Since(start) > 2*s.confirmTimeout() {
			most = 15 * time.Second
		}
		if !wait.Sleep(s.alive(), wait.Backoff(start, most), nil) {
			return false
		}
		if s.record.reload(); s.record.snapshot().Released {
			return true
		}
	}
}

func (s *Sandbox) attemptEnd() error {
	if s.record.beingRequested() {
		return errors.New("its owner is still making the request")
	}
	ctx, cancel := context.WithTimeout(s.alive(), endTimeout)
	defer cancel()
	return s.backend.driver.End(ctx, s.record.ref())
}

// markReleased also settles when the bill stopped.
func (s *Sandbox) markReleased(e *journal.Entry) {
	endedByItself := s.State().Machine.Status.Ended() || !s.external() && s.backend.traits.Expiry == provider.ExpiryByProvider
	s.record.storeSteps(e)
	e.Released, e.Jobs = true, nil
	if e.End == nil {
		e.End = &journal.End{Time: time.Now(), Failure: journal.NewFailure(s.Err())}
	}
	if e.EndedAt.IsZero() {
		e.EndedAt = e.Clock(time.Now())
	}
	if latest := e.ExpiresAt.Add(e.Rate.Lag); endedByItself && !e.ExpiresAt.IsZero() && e.EndedAt.After(latest) {
		e.EndedAt = latest
	}
}

func (s *Sandbox) announceRelease() {
	entry := s.record.snapshot()
	message := "Released " + human.ShortID(s.id)
	if !entry.StartedAt.IsZero() {
		message += " after " + human.Duration(entry.Elapsed(entry.EndedAt))
	}
	if spent := entry.Spent(entry.EndedAt); spent > 0 {
		message += ", for " + spent.String()
	}
	for _, cause := range []error{errs.ErrPreempted, errs.ErrSpendLimit, errs.ErrExpired, errs.ErrTimeout, errs.ErrFailed} {
		if errors.Is(s.Err(), cause) {
			message += ": " + cause.Error()
			break
		}
	}
	s.emit(event.New(event.Ended, "%s", message))
}
