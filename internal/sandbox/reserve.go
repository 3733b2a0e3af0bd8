package sandbox

import (
	"context"
	"errors"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/state"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// Announce hears of each sandbox once it is in the journal, and before its machine
// is asked for. An error calls the request off, and the entry is forgotten.
type Announce func(journal.Entry) error

// Reserve returns a sandbox that ends with owner, unless it is detached. ctx bounds the call alone.
func (m *Manager) Reserve(ctx, owner context.Context, spec Spec) (*Sandbox, error) {
	r, err := m.backends.resolve(spec)
	if err != nil {
		return nil, err
	}
	s, err := m.reserve(ctx, r, nil)
	if err != nil {
		return nil, err
	}
	if !spec.Detach {
		s.endWith(owner)
	} else if err := s.disown(); err != nil {
		return nil, errors.Join(err, s.Cancel())
	}
	return s, nil
}

// ReserveFrom returns a sandbox from one of these providers, which no context owns.
// They were chosen when a run was made, so they may be ones that only stand by now.
func (m *Manager) ReserveFrom(ctx context.Context, providers []string, spec Spec, announce Announce) (*Sandbox, error) {
	set, err := m.backends.only(providers)
	if err != nil {
		return nil, err
	}
	r, err := set.resolve(spec)
	if err != nil {
		return nil, err
	}
	return m.reserve(ctx, r, announce)
}

// reserve tries the offers in turn. announce may be nil.
func (m *Manager) reserve(ctx context.Context, r request, announce Announce) (*Sandbox, error) {
	if ctx.Err() != nil {
		return nil, errs.Errorf("reserve: %w", ContextError(ctx))
	}
	if err := state.CheckFormat(m.stateDir); err != nil {
		return nil, err
	}
	s := &search{manager: m, request: r, announce: announce, readyBy: time.Now().Add(r.spec.ReadyTimeout), failures: map[string]int{}}
	return s.runWithinLimits(ctx)
}

// boot brings a requested sandbox to readiness, in the background for NoWait.
func (s *Sandbox) boot(ctx context.Context, readyBy time.Time, spec Spec, from candidate) error {
	s.startWatching()
	if !spec.NoWait {
		if err := s.awaitReady(ctx); err != nil {
			s.manager.noteIfBadHost(from, err)
			return s.abort(s.bootFailure(ctx, err))
		}
		return nil
	}
	s.manager.group.Go(func() {
		ctx, cancel := context.WithDeadlineCause(context.Background(), readyBy, notReadyError(spec.ReadyTimeout))
		defer cancel()
		err := s.awaitReady(ctx)
		s.manager.noteIfBadHost(from, err)
		if err != nil && s.Err() == nil {
			s.end(s.bootFailure(ctx, err))
		}
	})
	return nil
}

func (s *Sandbox) bootFailure(ctx context.Context, err error) error {
	if ctx.Err() == nil {
		return errs.Errorf("%w: %w", errs.ErrFailed, err)
	}
	return errs.Errorf("%w (%s)", interruption(ctx), s.record.lastNews())
}

// abort ends a sandbox that Reserve will not hand over, and says why it ended.
func (s *Sandbox) abort(cause error) error {
	s.end(cause)
	return errors.Join(s.Err(), s.Cancel())
}
