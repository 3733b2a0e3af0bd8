package sandbox

import (
	"context"
	"errors"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
)

const (
	// maxOffersTried bounds the search where offers are taken as fast as they are tried.
	maxOffersTried = 8
	maxBadHosts    = 8
)

// search is one Reserve's way through the offers, within one spend limit and one ReadyTimeout.
type search struct {
	manager  *Manager
	request  request
	announce Announce
	readyBy  time.Time

	spent               money.Micros // by the attempts that failed
	badHosts, slowHosts int
	failures            map[string]int // by place
	lastErr             error
	hasTurn             bool // in the manager's line
}

// timed ends at readyBy.
func (s *search) timed(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithDeadlineCause(ctx, s.readyBy, notReadyError(s.request.spec.ReadyTimeout))
}

// run asks for the offers anew after each bad host, since finding one out takes minutes.
func (s *search) run(ctx context.Context) (*Sandbox, error) {
	ctx, cancel := s.timed(ctx)
	defer cancel()
	s.manager.reapInBackground(ctx, s.request.want.Disk)
	for {
		candidates, err := s.manager.shortlist(ctx, s.request)
		if err != nil {
			if ctx.Err() != nil {
				err = errs.Errorf("reserve: %w", interruption(ctx))
			}
			return nil, errors.Join(s.lastErr, err)
		}
		sandbox, again := s.tryInTurn(ctx, candidates)
		if sandbox != nil {
			return sandbox, nil
		}
		if !again {
			return nil, s.lastErr
		}
	}
}

// tryInTurn stops at the first machine that is ready, or at a bad host, after which it is to be called again.
func (s *search) tryInTurn(ctx context.Context, candidates []candidate) (_ *Sandbox, again bool) {
	tried := map[int]int{} // by entry of Spec.GPU
	for _, candidate := range candidates {
		// A second try may land on another machine of the same place, or be luckier. A third is waste.
		if !s.affords(candidate) || s.failures[candidate.place()] == 2 || tried[candidate.choice] == maxOffersTried {
			continue
		}
		sandbox, err := s.try(ctx, candidate)
		if err == nil {
			return sandbox, false
		}
		s.lastErr = err
		switch {
		case errors.Is(err, errs.ErrFolderLimit): // another may have a lower minimum charge
		case errors.Is(err, errs.ErrUnconfirmed) || ctx.Err() != nil:
			return nil, false
		case errors.Is(err, provider.ErrBadHost):
			s.countBadHost(candidate, err)
			return nil, s.badHosts < maxBadHosts
		case !errors.Is(err, errs.ErrNoCapacity):
			return nil, false
		case !errors.Is(err, provider.ErrSpokenFor):
			tried[candidate.choice]++
		}
	}
	return nil, false
}

func (s *search) countBadHost(from candidate, err error) {
	s.badHosts++
	s.failures[from.place()]++
	if errors.Is(err, errs.ErrTimeout) {
		s.slowHosts++
	}
}

func (s *search) affords(c candidate) bool {
	limit := s.request.spec.MaxSpend
	return limit == 0 || s.spent < limit && c.offer.Rate.Affords(limit-s.spent) >= MinLifetime
}

func (s *search) try(ctx context.Context, from candidate) (*Sandbox, error) {
	spec := s.request.spec
	if s.lastErr != nil && !errors.Is(s.lastErr, errs.ErrFolderLimit) {
		s.manager.group.Post(event.New(event.Notice, "Trying the next offer: %v", s.lastErr), spec.OnEvent)
	}
	limits := s.request.bootLimits(from, s.readyBy, s.slowHosts)
	sandbox, err := s.manager.create(ctx, s.request, from, max(spec.MaxSpend-s.spent, 0), limits, s.admitted)
	if err == nil {
		err = sandbox.boot(ctx, s.readyBy, spec, from)
	} else {
		s.manager.noteIfBadHost(from, err)
	}
	if err != nil && sandbox != nil {
		s.spent += sandbox.record.snapshot().Spent(time.Now())
	}
	return sandbox, err
}
