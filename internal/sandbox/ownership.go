package sandbox

import (
	"context"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/watchdog"
)

// Detach lets the sandbox outlive its context, the client and this process.
func (s *Sandbox) Detach() error {
	if err := s.Err(); err != nil || s.external() {
		return err
	}
	if err := s.backend.needsNoClient("Sandbox.Detach"); err != nil {
		return s.named(err)
	}
	// A watchdog that keeps the deadline starts at boot, with its switch on.
	if s.backend.traits.Expiry == provider.ExpiryByWatchdog || s.State().Status() == provider.Active {
		if err := s.WaitReady(s.alive()); err != nil {
			return err
		}
	}
	return s.disown()
}

func (s *Sandbox) disown() error {
	ctx, cancel := context.WithTimeout(s.lease.life, watchdogTimeout)
	defer cancel()
	s.lease.watchdogMu.Lock()
	defer s.lease.watchdogMu.Unlock()
	if detacher, ok := s.backend.driver.(provider.Detacher); ok {
		if err := detacher.Detach(ctx, s.record.ref()); err != nil {
			return s.named(s.backend.wrap(err))
		}
	}
	if conn := s.link.current(); conn.access.EndLine != "" && !s.record.snapshot().Spared {
		if err := conn.host.Control(ctx, watchdog.Disarm(conn.access.RunDir)); err != nil {
			return s.named(errs.Errorf("turn off the switch for a dead owner: %w", err))
		}
	}
	if err := s.record.markDetached(); err != nil {
		return s.named(err)
	}
	if !s.followEnd() {
		s.lease.disown()
	}
	return s.Err()
}

// LeaveToJob is Detach for a sandbox with a job that nobody marks as waited
// for. That job spares the machine, so no switch need be turned off.
func (s *Sandbox) LeaveToJob() {
	_ = s.record.markDetached() // that only shows in Info
	s.lease.disown()
}

// endWith makes ctx the sandbox's owner.
func (s *Sandbox) endWith(ctx context.Context) {
	if binder, ok := s.backend.driver.(provider.Binder); ok {
		ctx = binder.Bind(ctx)
	}
	s.lease.bind(ctx, func() {
		if s.record.reload(); s.Owned() {
			s.end(interruption(ctx))
		}
	})
}

// Owned reports whether closing the client would end the sandbox. Another process can detach it too.
func (s *Sandbox) Owned() bool {
	owned, _ := s.lease.ownership()
	return owned && s.record.snapshot().Owner != ""
}
