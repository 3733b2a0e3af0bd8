package sandbox

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/base/lifecycle"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// capability returns a provider's optional interface, or says that it cannot do what.
func capability[T any](b *backend, what string) (able T, _ *errs.Error) {
	if b == nil {
		return able, errs.Unsupported("a machine from Connect has no provider to %s", what)
	}
	able, ok := b.driver.(T)
	if !ok {
		return able, errs.Unsupported("%s cannot %s", b.name, what)
	}
	return able, nil
}

// Extend moves the sandbox's deadline later.
func (s *Sandbox) Extend(ctx context.Context, by time.Duration) error {
	if by < time.Millisecond || by > maxDuration {
		return s.named(errs.Invalid("cannot extend by %v", by).Hint("give from a millisecond to a year"))
	}
	extender, refusal := capability[provider.Extender](s.backend, "extend a sandbox")
	if refusal != nil {
		return s.named(refusal.Hint("reserve with a longer {Spec.Duration}"))
	}
	// Only a watchdog that keeps the deadline has to be reached.
	tellWatchdog, await := s.backend.traits.Expiry != provider.ExpiryByProvider, s.pollUntilActive
	if tellWatchdog {
		await = s.WaitReady
	}
	if err := await(ctx); err != nil {
		return err
	}
	if ctx.Err() != nil {
		return s.named(ContextError(ctx))
	}
	// Booked first, so that two calls at once cannot pass the limit together.
	err := s.record.update(func(e *journal.Entry) error {
		if e.MaxDuration > 0 && e.Duration+by > e.MaxDuration {
			return errs.Errorf("%w: {Spec.MaxSpend} of %v pays for only %s more", errs.ErrSpendLimit, e.MaxSpend, human.Duration(e.MaxDuration-e.Duration))
		}
		e.Duration += by
		return nil
	})
	if err != nil || s.followEnd() {
		return cmp.Or(s.Err(), s.named(err))
	}
	machine, err := extender.Extend(ctx, s.record.ref(), by)
	if err != nil {
		// After any other error the extension may yet happen.
		if errors.Is(err, errs.ErrInvalid) || errors.Is(err, errs.ErrSpendLimit) || errors.Is(err, errors.ErrUnsupported) || provider.IsRefused(err) {
			s.record.note(func(e *journal.Entry) { e.Duration -= by })
		}
		return cmp.Or(s.Err(), s.named(s.backend.wrap(err)))
	}
	s.observe(machine)
	if tellWatchdog {
		err = s.renew(ctx)
	}
	return cmp.Or(s.Err(), s.named(err))
}

// pollUntilActive needs no SSH, and leaves the watcher's news to the caller that connects.
func (s *Sandbox) pollUntilActive(ctx context.Context) error {
	active := func() bool { return s.State().Status() == provider.Active }
	for start := time.Now(); s.Err() == nil && !active(); {
		if err := s.Refresh(ctx); errors.Is(err, errs.ErrAuth) || errors.Is(err, provider.ErrElsewhere) || errors.Is(err, lifecycle.ErrClosed) {
			return err
		}
		if !active() && !wait.Sleep(ctx, wait.Backoff(start, 3*time.Second), s.lease.life.Done()) {
			return s.named(errs.Errorf("%w (%s)", ContextError(ctx), s.record.lastNews()))
		}
	}
	return s.Err()
}

// AddUser lets a GitHub user log in.
func (s *Sandbox) AddUser(ctx context.Context, githubUser string) error {
	if !provider.GitHubUser.MatchString(githubUser) {
		return s.named(errs.Invalid("%.80q is no GitHub user name", githubUser).Hint("give it without an @"))
	}
	sharer, refusal := capability[provider.Sharer](s.backend, "add a user")
	if refusal != nil {
		return s.named(refusal)
	}
	if err := s.WaitReady(ctx); err != nil {
		return err
	}
	return s.named(s.backend.wrap(sharer.AddUser(ctx, s.record.ref(), githubUser)))
}

// BootLog returns what the machine printed as it started.
func (s *Sandbox) BootLog(ctx context.Context) (string, error) {
	logger, refusal := capability[provider.BootLogger](s.backend, "show a boot log")
	if refusal != nil {
		return "", s.named(refusal)
	}
	text, err := logger.BootLog(ctx, s.record.ref())
	return text, s.named(s.backend.wrap(err))
}
