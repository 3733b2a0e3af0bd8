package gpudev

import (
	"context"
	"fmt"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/watchdog"
)

const (
	longestLease = 30 * time.Second
	guardTimeout = time.Minute
)

// renewGuard starts the watchdog if it is not running, tells it the deadline
// and, from the owner's handle, that the owner lives.
func (s *Sandbox) renewGuard(ctx context.Context) error {
	host, access := s.connection()
	if access.EndLine == "" {
		return nil
	}
	s.guarding.Lock()
	defer s.guarding.Unlock()
	config := watchdog.Config{Dir: access.RunDir, EndLine: access.EndLine}
	if s.backend.traits.Expiry != provider.ExpiryByProvider {
		config.Deadline = s.snapshot().ExpiresAt
	}
	script := watchdog.Boot(config)
	if s.isOwned() {
		s.mu.Lock()
		config.Orphan = s.orphanTimeout
		s.mu.Unlock()
		script = watchdog.Renew(config)
	}
	ctx, cancel := context.WithTimeout(ctx, guardTimeout)
	defer cancel()
	if err := host.Control(ctx, script); err != nil {
		return fmt.Errorf("start the watchdog: %w", err)
	}
	return nil
}

func (s *Sandbox) leaseInterval() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.orphanTimeout <= 0 {
		return longestLease
	}
	return min(max(s.orphanTimeout/5, 100*time.Millisecond), longestLease)
}

// keepRenewing stands in for keep, before that starts and after it has returned.
func (s *Sandbox) keepRenewing(ctx context.Context) (stop func()) {
	ctx, stop = context.WithCancel(ctx)
	s.client.spawn(func() {
		for pause(ctx, s.leaseInterval(), nil) {
			_ = s.renewGuard(ctx)
		}
	})
	return stop
}

// keep renews the lease, and dials again whenever the connection is lost: that
// restarts the watchdog of a restarted container, and shows a reclaim to drivers.
func (s *Sandbox) keep() {
	if s.requester {
		s.record(s.storeSteps)
	}
	for {
		select {
		case <-s.life.Done():
			return
		case <-s.redial:
		case <-time.After(s.leaseInterval()):
			if s.renewGuard(s.life) == nil {
				continue
			}
		}
		s.reconnect()
	}
}

func (s *Sandbox) reconnect() {
	host, access := s.connection()
	s.mu.Lock()
	orphanTimeout := s.orphanTimeout
	s.mu.Unlock()
	if orphanTimeout > 0 && access.EndLine != "" {
		warning := time.AfterFunc(orphanTimeout/2, func() {
			s.emit(Event{Kind: EventWarning, Message: fmt.Sprintf(
				"No contact with the sandbox: unless it has a job, it ends itself after %s of silence (Spec.OrphanTimeout)", human.Duration(orphanTimeout))})
		})
		defer warning.Stop()
	}
	for start := time.Now(); pause(s.life, backoff(start, min(s.leaseInterval(), 5*time.Second)), nil); {
		err := host.Ready(s.life)
		if err == nil {
			err = s.prepare(s.life)
		}
		if err == nil {
			return
		}
		s.client.logger.Debug("could not reconnect", "sandbox", s.id, "error", err)
	}
}
