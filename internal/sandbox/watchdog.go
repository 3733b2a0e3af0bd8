package sandbox

import (
	"context"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/watchdog"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

const watchdogTimeout = time.Minute

// renew starts the watchdog if it is not running, tells it the deadline and,
// from the owner's handle, that the owner lives.
func (s *Sandbox) renew(ctx context.Context) error {
	conn := s.link.current()
	if conn.access.EndLine == "" {
		return nil
	}
	s.lease.watchdogMu.Lock()
	defer s.lease.watchdogMu.Unlock()
	config := watchdog.Config{Dir: conn.access.RunDir, EndLine: conn.access.EndLine}
	if s.backend.traits.Expiry != provider.ExpiryByProvider {
		config.Deadline = s.record.snapshot().ExpiresAt
	}
	script := watchdog.Boot(config)
	if s.Owned() {
		_, config.Orphan = s.lease.ownership()
		script = watchdog.Renew(config)
	}
	ctx, cancel := context.WithTimeout(ctx, watchdogTimeout)
	defer cancel()
	if err := conn.host.Control(ctx, script); err != nil {
		return errs.Errorf("start the watchdog: %w", err)
	}
	return nil
}

// keepRenewing stands in for keepAlive, before that starts and after it has returned.
func (s *Sandbox) keepRenewing(ctx context.Context) (stop func()) {
	ctx, stop = context.WithCancel(ctx)
	s.manager.group.Go(func() {
		for wait.Sleep(ctx, s.lease.renewInterval(), nil) {
			_ = s.renew(ctx)
		}
	})
	return stop
}

// keepAlive renews the lease, and dials again whenever the connection is lost: that
// restarts the watchdog of a restarted container, and shows a reclaim to drivers.
func (s *Sandbox) keepAlive() {
	if s.record.requester || !s.record.snapshot().ReadyBy.IsZero() {
		s.record.note(func(e *journal.Entry) { e.ReadyBy = time.Time{}; s.record.storeSteps(e) })
	}
	for {
		select {
		case <-s.lease.life.Done():
			return
		case <-s.link.redial:
		case <-time.After(s.lease.renewInterval()):
			if s.renew(s.lease.life) == nil {
				continue
			}
		}
		s.reconnect(s.lease.life)
	}
}

func (s *Sandbox) reconnect(ctx context.Context) {
	conn := s.link.current()
	if _, orphanTimeout := s.lease.ownership(); orphanTimeout > 0 && conn.access.EndLine != "" {
		warning := time.AfterFunc(orphanTimeout/2, func() {
			s.emit(event.New(event.Warning,
				"No contact with the sandbox: unless it has a job, it ends itself after %s of silence ({Spec.OrphanTimeout})", human.Duration(orphanTimeout)))
		})
		defer warning.Stop()
	}
	for start := time.Now(); wait.Sleep(ctx, wait.Backoff(start, min(s.lease.renewInterval(), 5*time.Second)), nil); {
		err := conn.host.Ready(ctx)
		if err == nil {
			err = s.prepare(ctx)
		}
		if err == nil {
			return
		}
		s.manager.logger.Debug("could not reconnect", "sandbox", s.id, "error", err)
	}
}
