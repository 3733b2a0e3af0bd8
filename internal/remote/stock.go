package remote

import (
	"context"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
)

const (
	// A sandbox that runs one command and ends should not pay for spare sessions.
	firstRefillDelay = 150 * time.Millisecond
	// Starting a shell would compete for the CPU with the command that was just sent.
	refillDelay = 15 * time.Millisecond
	// busyLead is how many more uses make a stock the busier of two.
	busyLead = 10
)

// session is an SSH session whose shell writes marks.
type session struct {
	*sshconn.Session
	token          string
	stdout, stderr *markReader
	spare          bool // it was opened ahead of need
	terminal       bool
}

func newSession(opened *sshconn.Session, token string) *session {
	return &session{Session: opened, token: token, stdout: newMarkReader(opened.Stdout, token), stderr: newMarkReader(opened.Stderr, token)}
}

func (s *session) abortWith(ctx context.Context) (unhook func() bool) {
	return context.AfterFunc(ctx, func() { s.Abort(context.Cause(ctx)) })
}

// send leaves a failure to the session's readers, who learn more about it.
func (h *Host) send(s *session, script string) {
	facts, _ := h.knownFacts()
	frame := facts.framed
	if s.terminal {
		frame = oneLine
	}
	_, _ = io.WriteString(s.Stdin, frame(script))
}

// openError is a failure to get a session, after all the effort that was asked for.
type openError struct{ error }

func (e openError) Unwrap() error   { return e.error }
func (e openError) Text() errs.Text { return errs.TextOf(e.error) }

type opener func(context.Context, sshconn.Effort) (*session, error)

func (h *Host) opener(lane sshconn.Lane, program sshconn.Program) opener {
	return func(ctx context.Context, effort sshconn.Effort) (*session, error) {
		opened, err := h.pool.Open(ctx, lane, effort, program)
		if err != nil {
			return nil, openError{err}
		}
		return newSession(opened, newToken()), nil
	}
}

// stock keeps sessions of one kind open ahead of need, more as more are used.
type stock struct {
	pool *sshconn.Pool
	open opener
	most int
	// yieldsTo, if set, shares its connection. While that one is little used, this one keeps twice as many.
	yieldsTo *stock

	mu        sync.Mutex
	spares    []*session // the oldest, and so the readiest, first
	uses      int
	opening   int
	waiting   int // callers that found no spare
	scheduled bool
}

func (h *Host) newStock(most int, open opener) *stock {
	return &stock{pool: h.pool, open: open, most: most}
}

func (s *stock) take(ctx context.Context, effort sshconn.Effort) (*session, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.schedule()
	s.uses++
	for len(s.spares) > 0 {
		spare := s.spares[0]
		s.spares = slices.Delete(s.spares, 0, 1)
		if spare.Alive() {
			return spare, nil
		}
		spare.Close()
	}
	s.waiting++
	s.mu.Unlock()
	opened, err := s.open(ctx, effort)
	s.mu.Lock()
	s.waiting--
	return opened, err
}

// prime fills the stock shortly: before the first use, and when a use that may
// have taken all the room is over.
func (s *stock) prime() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.schedule()
}

// discard closes the spares, which have been found out of date.
func (s *stock) discard() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, spare := range s.spares {
		spare.Close()
	}
	s.spares = nil
}

func (s *stock) schedule() {
	if s.scheduled {
		return
	}
	s.scheduled = true
	delay := refillDelay
	if s.uses < 2 {
		delay = firstRefillDelay
	}
	s.pool.Go(func() {
		if s.pool.Sleep(context.Background(), delay) == nil {
			s.refill()
		}
	})
}

func (s *stock) wanted() int {
	if s.yieldsTo != nil && s.uses >= s.yieldsTo.timesUsed()+busyLead {
		return 2 * s.most
	}
	return min(s.most, 1+s.uses*s.uses)
}

func (s *stock) timesUsed() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.uses
}

func (s *stock) refill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.scheduled = false
	if s.waiting > 0 {
		return // they need the room, and each schedules a refill
	}
	for wanted := s.wanted(); len(s.spares)+s.opening < wanted; {
		s.opening++
		s.pool.Go(func() {
			spare, err := s.open(s.pool.Context(), sshconn.NoDial)
			s.mu.Lock()
			defer s.mu.Unlock()
			s.opening--
			if err == nil {
				spare.spare = true
				s.spares = append(s.spares, spare)
			}
		})
	}
}
