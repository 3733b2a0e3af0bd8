package gpudev

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// Extend moves the sandbox's deadline later, and returns once the new one
// holds. It gives [ErrSpendLimit] if Spec.MaxSpend does not pay for all of it,
// and [errors.ErrUnsupported] where the provider could not keep the new deadline.
func (s *Sandbox) Extend(ctx context.Context, by time.Duration) error {
	if by < time.Millisecond || by > maxDuration {
		return s.named(fmt.Errorf("%w: cannot extend by %v; give a time such as 2*time.Hour", ErrInvalid, by))
	}
	extender, err := capability[provider.Extender](s.backend, "extend a sandbox; reserve with a longer Spec.Duration")
	if err != nil {
		return s.named(err)
	}
	if err := s.WaitReady(ctx); err != nil {
		return err
	}
	if ctx.Err() != nil {
		return s.named(contextError(ctx))
	}
	// Booked first, so that two calls at once cannot pass the limit together.
	err = s.update(func(e *journal.Entry) error {
		if e.MaxDuration > 0 && e.Duration+by > e.MaxDuration {
			return fmt.Errorf("%w: MaxSpend of %v pays for only %s more", ErrSpendLimit, e.MaxSpend, human.Duration(e.MaxDuration-e.Duration))
		}
		e.Duration += by
		return nil
	})
	if err != nil || s.followEnd() {
		return cmp.Or(s.Err(), s.named(err))
	}
	machine, err := extender.Extend(ctx, s.ref(), by)
	if err != nil {
		// After any other error the extension may yet happen.
		if errors.Is(err, ErrInvalid) || errors.Is(err, ErrSpendLimit) || errors.Is(err, errors.ErrUnsupported) || provider.IsRefused(err) {
			s.record(func(e *journal.Entry) { e.Duration -= by })
		}
		return cmp.Or(s.Err(), s.named(s.backend.wrap(err)))
	}
	s.observe(machine)
	err = s.renewGuard(ctx)
	return cmp.Or(s.Err(), s.named(err))
}

// AddUser lets a GitHub user log in with the keys on their account, and
// returns once they can. Only OSDC has this; elsewhere it is [errors.ErrUnsupported].
func (s *Sandbox) AddUser(ctx context.Context, githubUser string) error {
	if !provider.GitHubUser.MatchString(githubUser) {
		return s.named(fmt.Errorf("%w: %.80q is no GitHub user name; give it without an @", ErrInvalid, githubUser))
	}
	sharer, err := capability[provider.Sharer](s.backend, "add a user")
	if err != nil {
		return s.named(err)
	}
	if err := s.WaitReady(ctx); err != nil {
		return err
	}
	return s.named(s.backend.wrap(sharer.AddUser(ctx, s.ref(), githubUser)))
}

// BootLog returns what the machine printed as it started, or
// [errors.ErrUnsupported] where the provider does not keep that.
func (s *Sandbox) BootLog(ctx context.Context) (string, error) {
	logger, err := capability[provider.BootLogger](s.backend, "show a boot log")
	if err != nil {
		return "", s.named(err)
	}
	text, err := logger.BootLog(ctx, s.ref())
	return text, s.named(s.backend.wrap(err))
}
