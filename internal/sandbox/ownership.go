package sandbox

import (
	"cmp"
	"context"
	"slices"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/watchdog"
	"github.com/gpudev-go/gpudev/internal/state/journal"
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

// inherit makes this client the owner of a sandbox that only this job has kept alive since its
// owner died. It would otherwise end the moment that the job is waited for, with the job's files.
func (s *Sandbox) inherit(ctx context.Context, job string) error {
	if !s.record.journaled() || s.Owned() || s.record.snapshot().Spared {
		return nil
	}
	heir, err := s.manager.identity(ctx)
	if err != nil {
		return err
	}
	inherited := false
	// One step, so that of several who wait for its jobs the last one gets it.
	err = s.record.update(func(e *journal.Entry) error {
		forRuns := servesRuns(*e)
		e.Jobs = slices.DeleteFunc(e.Jobs, func(id string) bool { return id == job })
		inherited = !forRuns && e.End == nil && endsWithOwner(*e) && !s.manager.journal.Alive(e.Owner)
		if inherited {
			e.Owner = heir.Token
		}
		return nil
	})
	if err != nil || !inherited {
		return s.named(err)
	}
	s.emit(event.New(event.Notice, "Its owner is gone and its last job is over, so it now ends with this program, unless you call {Sandbox.Detach}"))
	err = s.takeOver(ctx, cmp.Or(s.record.snapshot().Grace, defaultOrphanTimeout))
	wait.Wake(s.link.redial) // renews the lease now, and from then on at an owner's pace
	return err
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
