package sweep

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/runner"
)

const tick = time.Second

// scheduler is the part of a sweep that only a call which runs it needs.
type scheduler struct {
	ctx  context.Context
	owns bool // the end of ctx stops the trials

	queue      []*trial
	launched   []*trial // whose runs have not returned
	background int      // other work that the call must wait for
	changed    chan struct{}
	progressed chan struct{}

	history
	halt    error // why no more trials are started
	problem error // what went wrong that is no one trial's
	said    map[string]bool

	proposals   int
	exhausted   bool // the sampler had nothing to propose
	exhaustedAt [stateCount]int
}

// schedule returns once no trial is under way, none can be started, and no machine is left to release.
func (s *sweep) schedule(ctx context.Context, owns bool) {
	s.ctx, s.owns, s.changed, s.progressed = ctx, owns, make(chan struct{}, 1), make(chan struct{}, 1)
	s.reportFinished()
	if s.settings.Reuse && s.fleet == nil {
		s.fleet = newFleet(s)
	}
	live := s.makeQueue(ctx)
	if s.fleet != nil {
		s.fleet.adopt(ctx)
	}
	defer s.showProgress(ctx)()
	s.locked(func() {
		for _, t := range live {
			s.launch(t)
		}
	})
	defer s.leaveAttendantSoon()()
	ticker, interrupted := time.NewTicker(tick), ctx.Done()
	defer ticker.Stop()
	for !s.idle() {
		select {
		case <-s.changed:
		case <-interrupted:
			interrupted = nil
			s.locked(func() {})
		case <-ticker.C:
			s.locked(func() {
				s.topUp()
				if s.fleet != nil {
					s.fleet.reclaim()
				}
			})
		}
	}
	if s.fleet != nil {
		s.fleet.leave()
	}
}

// attendAfter is how long a sweep runs before it has work that is worth a second process.
const attendAfter = 30 * time.Second

// leaveAttendantSoon has one stand by. Should this process die, nothing else would keep the files of trials on shared machines.
func (s *sweep) leaveAttendantSoon() (cancel func()) {
	return wait.Alongside(s.ctx, func(ctx context.Context) {
		if s.settings.Reuse && s.owns && wait.Sleep(ctx, attendAfter, nil) {
			leaveAttendant(s.runner)
		}
	})
}

// locked makes a change, and then does all that has become possible.
func (s *sweep) locked(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.advance()
}

func (s *sweep) advance() {
	s.obeyStop()
	s.withdrawUnstarted()
	for t := s.next(); t != nil; t = s.next() {
		s.launch(t)
	}
	if s.fleet != nil {
		s.fleet.arrange()
	}
	wait.Wake(s.changed)
	wait.Wake(s.progressed)
}

func (s *sweep) idle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.launched) == 0 && s.background == 0
}

// inBackground does work without the lock, and then what that returns with it.
func (s *sweep) inBackground(work func() (then func())) {
	s.background++
	go func() {
		then := work()
		s.locked(func() {
			s.background--
			then()
		})
	}()
}

var errStopped = errs.OfKind(errs.ErrCancelled, "the sweep was stopped")

func (s *sweep) obeyStop() {
	if s.stopping || !s.memory.StopRequested() {
		return
	}
	s.stopping, s.halt = true, cmp.Or[error](s.halt, errStopped)
	for _, t := range slices.Concat(s.launched, s.queue) {
		if t.run != nil {
			_ = t.run.RequestStop() // whoever stops the sweep tries again
		}
	}
}

// makeQueue returns the trials that have a machine, and cannot wait. Of the others, interrupted ones come first.
func (s *sweep) makeQueue(ctx context.Context) (live []*trial) {
	underWay := slices.DeleteFunc(slices.Clone(s.trials), func(t *trial) bool { return t.run == nil })
	_, _ = wait.Gather(underWay, func(t *trial) ([]struct{}, error) { t.run.Look(ctx); return nil, nil })
	var fresh []*trial
	for _, t := range s.trials {
		t.pickedUp = t.run != nil
		switch {
		case t.finished:
		case t.run == nil:
			s.setState(t, waiting)
			fresh = append(fresh, t)
		case t.run.Info().Status == runner.Interrupted && t.run.Record().Plan.LentBy == "":
			s.queue = append(s.queue, t)
		default:
			t.leftOver = t.run.Info().Status == runner.Uncollected
			live = append(live, t)
		}
	}
	s.queue = append(s.queue, fresh...)
	return live
}

// next takes the trial to launch now from the queue or the sampler, with its money, or returns nil.
func (s *sweep) next() *trial {
	busy := s.counts[running]
	room := busy < s.settings.Parallel && len(s.launched)-busy <= s.settings.Parallel
	if len(s.queue) > 0 && s.queue[0].run != nil {
		// It has its money, and must be wound up if the sweep is.
		if !room && s.ctx.Err() == nil && !s.stopping {
			return nil
		}
		return s.dequeue()
	}
	if !room || s.ctx.Err() != nil || s.haltedBy() != nil || len(s.queue) == 0 && !s.maySample() {
		return nil
	}
	allowance, fits := s.afford(len(s.queue) == 0 || s.queue[0].sampled())
	if !fits || len(s.queue) == 0 && !s.sample() {
		return nil
	}
	t := s.dequeue()
	if !s.settings.Reuse {
		t.account = s.ledger.openAccount(allowance, &ownMachines{s, t})
		t.account.capped = s.settings.Each > 0 || s.ledger.limit == 0
	}
	return t
}

func (s *sweep) dequeue() (t *trial) {
	t, s.queue = s.queue[0], s.queue[1:]
	return t
}
