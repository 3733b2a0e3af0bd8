package sandbox

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/lifecycle"
	"github.com/gpudev-go/gpudev/internal/base/wait"
)

const defaultConfirmTimeout = 30 * time.Second

// Cancel ends the reservation, and waits until the provider confirms that.
func (s *Sandbox) Cancel() error {
	defer s.manager.group.FlushEvents()
	s.lease.cancelled.Store(true)
	s.end(errs.ErrCancelled)
	if s.alive().Err() != nil && !s.lease.isReleased() {
		s.recordEnd(s.named(errs.ErrCancelled)) // a closed client can only leave it to Reap
	}
	return s.awaitRelease(context.Background())
}

// end makes the sandbox unusable for cause, unless it is already, and starts its release.
func (s *Sandbox) end(cause error) {
	s.lease.stop(s.named(cause))
	s.lease.endOnce.Do(func() {
		s.manager.track(s)
		if !s.manager.group.Go(func() { s.release(cause) }) {
			s.letGo(cause)
		}
	})
}

// followEnd ends the handle if the journal says that the sandbox is meant to end.
func (s *Sandbox) followEnd() bool {
	end := s.record.snapshot().End
	if end == nil || !s.record.journaled() {
		return false
	}
	s.end(end.Failure)
	return true
}

// endUnowned notes the end of a machine that was reserved elsewhere. Only a
// reclaimed one is cleared away unasked, since its bill or its disk depends on that.
func (s *Sandbox) endUnowned(cause error) {
	s.recordEnd(s.named(cause))
	if errors.Is(cause, errs.ErrPreempted) && s.link.isReady() {
		s.end(cause)
	} else {
		s.letGo(cause)
	}
}

// letGo gives up the handle, and leaves the machine as it is.
func (s *Sandbox) letGo(cause error) {
	s.lease.stop(s.named(cause))
	s.lease.unbindContext()
	s.disconnect()
	s.record.storeMeter(0)
	s.lease.closeDone()
	s.manager.untrack(s)
}

// shutdown is a handle's part in Close. background bounds the wait for a release that nobody asked for.
func (s *Sandbox) shutdown(background context.Context) error {
	s.record.reload()
	switch {
	case s.lease.cancelled.Load() || s.external() || s.Owned():
		s.end(errs.Errorf("%w: the client was closed", errs.ErrCancelled))
		return s.awaitRelease(context.Background())
	case s.Err() == nil:
		s.letGo(lifecycle.ErrClosed)
	default:
		wait.Sleep(background, backgroundGrace, s.lease.done)
	}
	return nil
}

func (s *Sandbox) confirmTimeout() time.Duration {
	if s.external() {
		return defaultConfirmTimeout
	}
	return cmp.Or(s.backend.traits.ConfirmTimeout, defaultConfirmTimeout)
}

func (s *Sandbox) awaitRelease(ctx context.Context) error {
	ctx, cancel := wait.EndingWith(ctx, s.alive())
	defer cancel()
	s.lease.waitOut(ctx, s.confirmTimeout())
	if s.lease.isReleased() || s.external() {
		return nil
	}
	s.warnUnconfirmed()
	return s.unconfirmed()
}

// warnUnconfirmed is for those who never see the error: defer drops it, and a context has nobody to give it to.
func (s *Sandbox) warnUnconfirmed() {
	s.lease.warnOnce.Do(func() { s.emit(event.New(event.Warning, "%v", s.unconfirmed())) })
}

func (s *Sandbox) unconfirmed() error {
	var reason errs.Text
	if lastErr := cmp.Or(s.record.lastError(), context.Cause(s.alive())); lastErr != nil {
		reason = errs.Sprintf(" (%v)", lastErr)
	}
	return s.named(errs.Errorf("%w in time by %s%s", errs.ErrUnconfirmed, s.backend.name, reason).
		TemporaryHint("it may still be billing, so use {Client.Reap}, and check with %s", s.backend.name))
}
