package sweep

import (
	"context"
	"slices"
	"sync"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/sandbox"
)

// schedule returns once every trial has a result. Only this goroutine touches the budget.
func (s *sweep) schedule(ctx context.Context) {
	ended := make(chan *trial)
	running := 0
	launch := func(t *trial) {
		running++
		go func() {
			s.runTrial(ctx, t)
			ended <- t
		}()
	}
	live, waiting := s.queue(ctx)
	for _, t := range live {
		launch(t)
	}
	// On a full disk every trial would leave its machine billing.
	kept, mostKept := 0, max(s.spec.Parallel, 2)
	admit := func(t *trial) (admitted bool) {
		room := s.spec.Parallel - running
		if t.underWay { // it has its allowance, and if ctx has ended it must be wound up
			return room > 0 || ctx.Err() != nil
		}
		if room > 0 && kept < mostKept && ctx.Err() == nil {
			t.allowance, admitted = s.budget.Allow(min(room, len(waiting)))
		}
		return admitted
	}
	for {
		for len(waiting) > 0 && admit(waiting[0]) {
			launch(waiting[0])
			waiting = waiting[1:]
		}
		if running == 0 {
			break
		}
		t := <-ended
		running--
		s.budget.Settle(t.allowance, t.cost)
		if t.underWay {
			kept++
		} else if t.leftOver && !t.finished && ctx.Err() == nil {
			// As if it had been collected before this call.
			t.leftOver, t.allowance, t.cost = false, 0, 0
			waiting = append(waiting, t)
		}
	}

	reason := errs.Errorf("%w: %v of the sweep's %v is left, which may not pay for this trial", errs.ErrSpendLimit, s.budget.Free(), s.spec.MaxSpend).
		Hint("raise {SweepSpec.MaxSpend}")
	switch {
	case ctx.Err() != nil:
		reason = errs.Errorf("%w: %w", errs.ErrCancelled, sandbox.ContextError(ctx))
	case kept >= mostKept:
		reason = errs.Errorf("%w: %d trials could not be collected, and their machines are still billed", errs.ErrCancelled, kept).Hint("see their errors")
	}
	for _, t := range waiting {
		t.refuse(errs.About("not started", reason))
	}
}

// queue parts the trials that have a machine, and cannot wait, from those that need one, interrupted ones first.
func (s *sweep) queue(ctx context.Context) (live, waiting []*trial) {
	var looking sync.WaitGroup
	for _, t := range s.trials {
		if t.underWay {
			looking.Go(func() { t.run.Look(ctx) })
		}
	}
	looking.Wait()
	var interrupted, fresh []*trial
	for _, t := range s.trials {
		switch {
		case t.finished:
		case !t.underWay:
			fresh = append(fresh, t)
		case t.run.Info().Status == runner.Interrupted:
			interrupted = append(interrupted, t)
		default:
			t.leftOver = t.run.Info().Status == runner.Uncollected
			live = append(live, t)
		}
	}
	return live, slices.Concat(interrupted, fresh)
}
