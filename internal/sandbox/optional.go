package sandbox

import (
	"context"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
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
