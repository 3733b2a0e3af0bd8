package gpudev

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
)

// maxOffersTried bounds the search where offers are taken as fast as they are tried.
const maxOffersTried = 8

// Reserve asks for a sandbox that ctx owns: when ctx ends, so does the
// sandbox. Bound the wait with Spec.ReadyTimeout, not with a deadline on ctx.
//
// It returns once a command has run over SSH, unless Spec.NoWait is set. After
// any failure the request has been cancelled, or else the error also matches
// [ErrUnconfirmed]. Follow it with defer sb.Cancel().
//
// Before anything is sent it may return [ErrInvalid] or [errors.ErrUnsupported];
// later [ErrAuth], [ErrNoCapacity], [ErrNoCredit], [ErrNotFound],
// [ErrDiskInUse], [ErrTimeout], [ErrFailed], or the context's error.
func (c *Client) Reserve(ctx context.Context, spec Spec) (*Sandbox, error) {
	call, exit, err := c.enter(ctx)
	if err != nil {
		return nil, err
	}
	defer exit()
	w, err := c.resolve(spec)
	if err != nil {
		return nil, err
	}
	s, err := c.reserve(call, w, nil)
	if err != nil {
		return nil, err
	}
	if !spec.Detach {
		s.endWith(ctx)
	} else if err := s.disown(); err != nil {
		return nil, errors.Join(err, s.Cancel())
	}
	return s, nil
}

// reserve tries the offers in turn. ctx bounds the call alone. announce, if
// given, hears each id before its machine is asked for.
func (c *Client) reserve(ctx context.Context, w wish, announce func(id string) error) (*Sandbox, error) {
	if ctx.Err() != nil {
		return nil, fmt.Errorf("reserve: %w", contextError(ctx))
	}
	readyBy := time.Now().Add(w.spec.ReadyTimeout)
	ctx, cancel := context.WithDeadlineCause(ctx, readyBy, notReadyError(w.spec.ReadyTimeout))
	defer cancel()
	c.reapBehind(ctx, w.want.Disk)
	candidates, err := c.shortlist(ctx, w)
	if err != nil {
		if ctx.Err() != nil {
			return nil, fmt.Errorf("reserve: %w", interruption(ctx))
		}
		return nil, err
	}

	limit, spent := w.spec.MaxSpend.micros(), money.Micros(0)
	tried := 0
	for _, candidate := range candidates {
		if limit > 0 && (spent >= limit || candidate.offer.Rate.Affords(limit-spent) < leastLifetime) {
			continue
		}
		if err != nil {
			c.events.post(Event{Kind: EventNotice, Message: fmt.Sprintf("Trying the next offer: %v", err)}, w.spec.OnEvent)
		}
		var s *Sandbox
		if s, err = c.request(ctx, w, candidate, max(limit-spent, 0), announce); err == nil {
			err = s.boot(ctx, readyBy, w.spec)
		}
		if err == nil {
			return s, nil
		}
		if !errors.Is(err, ErrNoCapacity) || errors.Is(err, ErrUnconfirmed) || ctx.Err() != nil {
			break
		}
		if errors.Is(err, provider.ErrSpokenFor) {
			continue
		}
		if tried++; tried == maxOffersTried {
			break
		}
		if s != nil {
			spent += s.snapshot().Spent(time.Now())
		}
	}
	return nil, err
}

// notReadyError is the cause of a context that Spec.ReadyTimeout ended.
type notReadyError time.Duration

func (e notReadyError) Error() string {
	return fmt.Sprintf("%v: waited %s; raise Spec.ReadyTimeout to wait longer", ErrTimeout, human.Duration(time.Duration(e)))
}

func (notReadyError) Unwrap() error { return ErrTimeout }

// interruption is the cause of a sandbox's end, for a context that ended while it was owned.
func interruption(ctx context.Context) error {
	if cause, ours := context.Cause(ctx).(notReadyError); ours { //nolint:errorlint // a wrapped one is another reservation's
		return cause
	}
	return fmt.Errorf("%w: %w", ErrCancelled, contextError(ctx))
}

// boot brings a requested sandbox to readiness, in the background for NoWait.
func (s *Sandbox) boot(ctx context.Context, readyBy time.Time, spec Spec) error {
	s.startWatching()
	if !spec.NoWait {
		if err := s.awaitReady(ctx); err != nil {
			return s.abort(s.bootFailure(ctx, err))
		}
		return nil
	}
	s.client.spawn(func() {
		ctx, cancel := context.WithDeadlineCause(context.Background(), readyBy, notReadyError(spec.ReadyTimeout))
		defer cancel()
		if err := s.awaitReady(ctx); err != nil && s.life.Err() == nil {
			s.end(s.bootFailure(ctx, err))
		}
	})
	return nil
}

func (s *Sandbox) bootFailure(ctx context.Context, err error) error {
	if ctx.Err() == nil {
		return fmt.Errorf("%w: %w", ErrFailed, err)
	}
	return fmt.Errorf("%w (%s)", interruption(ctx), s.lastNews())
}

// abort ends a sandbox that Reserve will not hand over, and says why it ended.
func (s *Sandbox) abort(cause error) error {
	s.end(cause)
	return errors.Join(s.Err(), s.Cancel())
}
