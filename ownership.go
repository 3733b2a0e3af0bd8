package gpudev

import (
	"context"
	"fmt"

	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/watchdog"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// Detach lets the sandbox outlive its context, the client and this process,
// until it is cancelled or expires. Where a switch on the machine must be
// turned off, it first waits until the machine is ready. It is
// [errors.ErrUnsupported] where only a live client can keep the deadline.
func (s *Sandbox) Detach() error {
	if err := s.Err(); err != nil || s.connected() {
		return err
	}
	if err := s.backend.needsNoClient("Detach"); err != nil {
		return s.named(err)
	}
	// A watchdog that keeps the deadline starts at boot, with its switch on.
	if s.backend.traits.Expiry == provider.ExpiryByWatchdog || s.Info().Status == StatusActive {
		if err := s.WaitReady(s.client.alive); err != nil {
			return err
		}
	}
	return s.disown()
}

func (s *Sandbox) disown() error {
	ctx, cancel := context.WithTimeout(s.life, guardTimeout)
	defer cancel()
	s.guarding.Lock()
	defer s.guarding.Unlock()
	if detacher, ok := s.backend.driver.(provider.Detacher); ok {
		if err := detacher.Detach(ctx, s.ref()); err != nil {
			return s.named(s.backend.wrap(err))
		}
	}
	if host, access := s.connection(); access.EndLine != "" && !s.snapshot().Spared {
		if err := host.Control(ctx, watchdog.Disarm(access.RunDir)); err != nil {
			return s.named(fmt.Errorf("turn off the switch for a dead owner: %w", err))
		}
	}
	if err := s.update(s.markDetached); err != nil {
		return s.named(err)
	}
	if !s.followEnd() {
		s.giveUpOwnership()
	}
	return s.Err()
}

func (s *Sandbox) markDetached(e *journal.Entry) error {
	e.Owner, e.Spared = "", true
	s.storeSteps(e)
	return nil
}

// giveUpOwnership parts the sandbox from its context and from Close.
func (s *Sandbox) giveUpOwnership() {
	s.giveUpContext()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.owned, s.orphanTimeout = false, 0
}

// endWith makes ctx the sandbox's owner.
func (s *Sandbox) endWith(ctx context.Context) {
	if binder, ok := s.backend.driver.(provider.Binder); ok {
		ctx = binder.Bind(ctx)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() != nil {
		return
	}
	s.unbind = context.AfterFunc(ctx, func() {
		if s.reload(); s.isOwned() {
			s.end(interruption(ctx))
		}
	})
}

// isOwned is false too once another process has detached the sandbox.
func (s *Sandbox) isOwned() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.owned && s.entry.Owner != ""
}

func (s *Sandbox) giveUpContext() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unbind != nil {
		s.unbind()
	}
}
