package gpudev

import (
	"context"
	"errors"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

func (s *Sandbox) recordEnd(cause error) {
	if s.snapshot().End != nil {
		return
	}
	s.record(func(e *journal.Entry) {
		if e.End == nil {
			e.End = &journal.End{Time: time.Now(), Failure: journal.NewFailure(cause)}
			s.endedHere.Store(true)
		}
	})
}

// release runs once for a handle, until the end is confirmed or the client is closed.
func (s *Sandbox) release(cause error) {
	defer s.letGo(nil)
	if !s.connected() {
		releasing, over := context.WithCancel(context.Background())
		defer over()
		go func() {
			if s.outwait(releasing) {
				s.warnUnconfirmed()
				s.closeDone()
			}
		}()
	}
	s.giveUpContext()
	if !isClosed(s.done) { // else Err may only say that the handle was let go
		cause = s.Err()
	}
	// Written first, so that Reap finishes what a crash interrupts.
	s.recordEnd(s.named(cause))
	s.setTrouble(nil)
	s.disconnect()

	if !s.connected() {
		s.yieldToOthers()
		s.flushFromAfar()
		if !s.snapshot().Released && !s.confirmEnd() {
			return
		}
	}
	s.record(s.closeAccount)
	if !s.connected() {
		s.emit(Event{Kind: EventEnded, Message: s.farewell()})
	}
	close(s.released)
}

// yieldToOthers leaves a live owner the time to stop its commands, and any
// process the time to finish a flush: this one may have no key to make its own.
func (s *Sandbox) yieldToOthers() {
	end := s.snapshot().End
	if s.requester || s.endedHere.Load() || end == nil || s.flushMoved.Load() != nil {
		return
	}
	ended := steady(end.Time)
	var noted, moved time.Time
	for start := time.Now(); !s.isGone(); s.reload() {
		entry := s.snapshot()
		if !entry.FlushingAt.Equal(noted) {
			noted, moved = entry.FlushingAt, steady(entry.FlushingAt)
			s.flushMoved.Store(new(moved))
		}
		busy := time.Since(moved) < flushSilence+2*flushNotes ||
			time.Since(ended) < commandGrace+flushSilence && s.client.journal.Alive(entry.Owner)
		if !busy || !pause(s.client.alive, backoff(start, time.Second), nil) {
			return
		}
	}
}

// steady puts a stored time on the monotonic clock and not after now, so that a clock that is set back prolongs no wait.
func steady(stored time.Time) time.Time { return time.Now().Add(-max(time.Since(stored), 0)) }

// isGone reports whether the machine is known to have stopped.
func (s *Sandbox) isGone() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.entry.Released || s.machine.Status.Ended()
}

func (s *Sandbox) confirmEnd() bool {
	for start := time.Now(); ; {
		err := s.attemptEnd()
		if err == nil {
			return true
		}
		if s.client.alive.Err() != nil {
			return false
		}
		s.client.logger.Debug("the end is not confirmed", "sandbox", s.id, "error", err)
		s.setTrouble(s.backend.wrap(err))
		most := 2 * time.Second
		if time.Since(start) > 2*s.confirmTimeout() {
			most = 15 * time.Second
		}
		if !pause(s.client.alive, backoff(start, most), nil) {
			return false
		}
		if s.reload(); s.snapshot().Released {
			return true
		}
	}
}

func (s *Sandbox) attemptEnd() error {
	if s.beingRequested() {
		return errors.New("its owner is still making the request")
	}
	ctx, cancel := context.WithTimeout(s.client.alive, endTimeout)
	defer cancel()
	return s.backend.driver.End(ctx, s.ref())
}

// closeAccount marks the entry as released, and settles when its bill stopped.
func (s *Sandbox) closeAccount(e *journal.Entry) {
	s.mu.Lock()
	endedByItself := s.machine.Status.Ended() || !s.connected() && s.backend.traits.Expiry == provider.ExpiryByProvider
	s.mu.Unlock()
	s.storeSteps(e)
	e.Released, e.Jobs = true, nil
	if e.End == nil {
		e.End = &journal.End{Time: time.Now(), Failure: journal.NewFailure(s.Err())}
	}
	if e.EndedAt.IsZero() {
		e.EndedAt = time.Now()
	}
	if latest := e.ExpiresAt.Add(e.Rate.Lag); endedByItself && !e.ExpiresAt.IsZero() && e.EndedAt.After(latest) {
		e.EndedAt = latest
	}
}

func (s *Sandbox) farewell() string {
	entry := s.snapshot()
	message := "Released " + shortID(s.id)
	if !entry.StartedAt.IsZero() {
		message += " after " + human.Duration(entry.EndedAt.Sub(entry.StartedAt))
	}
	if spent := entry.Spent(entry.EndedAt); spent > 0 {
		message += ", for " + spent.String()
	}
	for _, cause := range []error{ErrPreempted, ErrSpendLimit, ErrExpired, ErrTimeout, ErrFailed} {
		if errors.Is(s.Err(), cause) {
			return message + ": " + cause.Error()
		}
	}
	return message
}
