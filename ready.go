package gpudev

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
)

const (
	// A provider may put keys in place some time after sshd has started.
	installedKeyPatience = 2 * time.Minute
	userKeyPatience      = 15 * time.Second
	// reconnectPatience is for a machine that is long past its boot, and does not answer.
	reconnectPatience = time.Minute
)

// WaitReady returns once a command has run over SSH. It is needed only to
// choose where the wait happens, after Spec.NoWait or [Client.Get]. When ctx
// ends, only the wait does.
func (s *Sandbox) WaitReady(ctx context.Context) error {
	err := s.awaitReady(ctx)
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("%w (%s)", contextError(ctx), s.lastNews())
	}
	return s.named(err)
}

func (s *Sandbox) awaitReady(ctx context.Context) error {
	if s.life.Err() != nil || isClosed(s.ready) {
		return s.Err()
	}
	s.startWatching()
	ctx, cancel := endingWith(ctx, s.life)
	defer cancel()
	select {
	case s.connecting <- struct{}{}:
		defer func() { <-s.connecting }()
	case <-ctx.Done():
		return cmp.Or(s.Err(), ctx.Err())
	}
	if isClosed(s.ready) {
		return s.Err()
	}
	if err := s.connect(ctx); err != nil {
		return cmp.Or(s.Err(), err)
	}
	if s.requester {
		s.announceReady()
	}
	close(s.ready)
	s.client.spawn(s.keep)
	return nil
}

func (s *Sandbox) announceReady() {
	info := s.Info()
	message := "Ready — " + describeGPUs(info.GPU, info.GPUCount)
	if info.SSHCommand != "" {
		message += " · " + info.SSHCommand
	}
	s.addStep("Ready")
	s.emit(Event{Kind: EventReady, Message: message})
}

// connect repeats its attempts until the machine is usable, or clearly never will be.
func (s *Sandbox) connect(ctx context.Context) error {
	if err := s.awaitActive(ctx); err != nil {
		return err
	}
	var refusedSince time.Time
	for start := time.Now(); ; {
		passing, err := s.attemptConnection(ctx)
		if err == nil || ctx.Err() != nil {
			return err
		}
		s.client.logger.Debug("not ready yet", "sandbox", s.id, "error", err)
		s.setTrouble(err)
		if errors.Is(err, ErrAuth) && refusedSince.IsZero() {
			refusedSince = time.Now()
		}
		settled := !s.isOwned() && time.Since(s.snapshot().CreatedAt) > defaultReadyTimeout
		switch {
		case !passing, errors.Is(err, sshconn.ErrHostKey), errors.Is(err, provider.ErrElsewhere),
			errors.Is(err, ErrAuth) && (settled || time.Since(refusedSince) > s.keyPatience()),
			settled && time.Since(start) > reconnectPatience:
			return err
		}
		if !pause(ctx, backoff(start, 2*time.Second), nil) {
			return err
		}
	}
}

func (s *Sandbox) keyPatience() time.Duration {
	if _, access := s.connection(); access.UserKeys || !s.journaled {
		return userKeyPatience
	}
	return installedKeyPatience
}

func (s *Sandbox) awaitActive(ctx context.Context) error {
	if !s.requester && s.Info().Status != StatusActive {
		nudge(s.recheck) // what this handle knows may be old
	}
	for {
		s.mu.Lock()
		status, trouble := s.machine.Status, s.trouble
		s.trouble = nil
		s.mu.Unlock()
		switch {
		case status == provider.Active:
			return nil
		case errors.Is(trouble, ErrAuth), errors.Is(trouble, provider.ErrElsewhere):
			return trouble
		}
		select {
		case <-s.news:
		case <-ctx.Done():
			if trouble != nil {
				s.setTrouble(trouble)
			}
			return ctx.Err()
		}
	}
}

// attemptConnection also says whether its error is of a kind that may pass.
func (s *Sandbox) attemptConnection(ctx context.Context) (passing bool, err error) {
	host, _ := s.connection()
	if host == nil {
		access, err := s.findAccess(ctx)
		if err != nil {
			return !errors.Is(err, errors.ErrUnsupported), err
		}
		if host, err = s.openHost(access); err != nil {
			return false, err
		}
	}
	if err := host.Ready(ctx); err != nil {
		return true, err
	}
	err = s.prepare(ctx)
	return errors.Is(err, ErrConnectionLost), err
}

// prepare does what a machine needs after a first login, and again after a restart.
func (s *Sandbox) prepare(ctx context.Context) error {
	if err := s.renewGuard(ctx); err != nil {
		return err
	}
	preparer, ok := s.backend.driver.(provider.Preparer)
	if !ok {
		return nil
	}
	// Staging may take longer than the owner is allowed to be silent.
	defer s.keepRenewing(ctx)()
	host, _ := s.connection()
	if err := preparer.Prepare(ctx, s.ref(), host, s.step); err != nil {
		return s.backend.wrap(err)
	}
	return nil
}
