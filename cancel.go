package gpudev

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

const (
	defaultConfirmPatience = 30 * time.Second

	commandGrace = 7 * time.Second // TERM, KILL five seconds later, and the reply
	endTimeout   = 3 * time.Minute
)

// Cancel ends the reservation, from any handle and in any state. It stops the
// commands of this handle and flushes the disk first. On a machine from
// [Client.Connect] it ends only its own commands and connections.
//
// It returns nil once the provider confirms the end. After 30 seconds it
// returns [ErrUnconfirmed], with an event, and the client keeps trying. It is
// safe on nil, to call again, and from many goroutines. A large write that is
// still reaching the disk is waited for first, for up to five minutes.
func (s *Sandbox) Cancel() error {
	if s == nil {
		return nil
	}
	defer s.client.events.settle()
	s.mu.Lock()
	s.cancelled = true
	s.mu.Unlock()
	s.end(ErrCancelled)
	if s.client.alive.Err() != nil && !isClosed(s.released) {
		s.recordEnd(s.named(ErrCancelled)) // a closed client can only leave it to Reap
	}
	return s.awaitRelease(context.Background())
}

// end makes the sandbox unusable for cause, unless it is already, and starts its release.
func (s *Sandbox) end(cause error) {
	s.stop(s.named(cause))
	s.endOnce.Do(func() {
		s.client.track(s)
		if !s.client.spawn(func() { s.release(cause) }) {
			s.letGo(cause)
		}
	})
}

// endUnowned notes the end of a machine that was reserved elsewhere. Only a
// reclaimed one is cleared away unasked, since its bill or its disk depends on that.
func (s *Sandbox) endUnowned(cause error) {
	s.recordEnd(s.named(cause))
	if errors.Is(cause, ErrPreempted) && isClosed(s.ready) {
		s.end(cause)
	} else {
		s.letGo(cause)
	}
}

// letGo gives up the handle, and leaves the machine as it is.
func (s *Sandbox) letGo(cause error) {
	s.stop(s.named(cause))
	s.giveUpContext()
	s.disconnect()
	s.closeDone()
	s.client.untrack(s)
}

// leave is a handle's part in Close. chores bounds the wait for a release that nobody asked for.
func (s *Sandbox) leave(chores context.Context) error {
	s.reload()
	s.mu.Lock()
	wanted := s.cancelled || s.connected()
	s.mu.Unlock()
	switch {
	case wanted || s.isOwned():
		s.end(fmt.Errorf("%w: the client was closed", ErrCancelled))
		return s.awaitRelease(context.Background())
	case s.life.Err() == nil:
		s.letGo(errClosed)
	default:
		pause(chores, choreGrace, s.done)
	}
	return nil
}

func (s *Sandbox) awaitRelease(ctx context.Context) error {
	ctx, cancel := endingWith(ctx, s.client.alive)
	defer cancel()
	s.outwait(ctx)
	if isClosed(s.released) || s.connected() {
		return nil
	}
	s.warnUnconfirmed()
	return s.unconfirmed()
}

func (s *Sandbox) confirmTimeout() time.Duration {
	if s.connected() || s.backend.traits.ConfirmTimeout == 0 {
		return defaultConfirmPatience
	}
	return s.backend.traits.ConfirmTimeout
}

// outwait reports whether the patience for a release ran out. A flush's progress renews it.
func (s *Sandbox) outwait(ctx context.Context) bool {
	for left := s.confirmTimeout(); left > 0; {
		if !pause(ctx, left, s.released) || isClosed(s.released) {
			return false
		}
		moved := s.flushMoved.Load()
		if moved == nil {
			break
		}
		left = s.confirmTimeout() - time.Since(*moved)
	}
	return true
}

// warnUnconfirmed is for those who never see the error: defer drops it, and a context has nobody to give it to.
func (s *Sandbox) warnUnconfirmed() {
	s.warnOnce.Do(func() { s.emit(Event{Kind: EventWarning, Message: s.unconfirmed().Error()}) })
}

func (s *Sandbox) unconfirmed() error {
	s.mu.Lock()
	trouble := s.trouble
	s.mu.Unlock()
	if s.client.alive.Err() != nil && trouble == nil {
		trouble = errClosed
	}
	var reason errs.Text
	if trouble != nil {
		reason = errs.Sprintf(" (%v)", trouble)
	}
	return s.named(errs.Errorf("%w in time by %s%s", ErrUnconfirmed, s.backend.name, reason).
		TemporaryHint("it may still be billing, so call Reap or run `gpudev reap`, and check with %s", s.backend.name))
}

func lastingFailure(err error) journal.Failure { return journal.NewFailure(err).Lasting() }
