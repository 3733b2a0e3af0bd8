package sweep

import (
	"context"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/sandbox"
)

// firstFailures is how many trials must fail, before any succeeds, to show that all will.
const firstFailures = 5

// history is what this call has seen, as far as it bears on starting more trials.
type history struct {
	first     []*trial        // the first that it launched
	failures  int             // of its trials
	unstarted int             // the latest failures in a row that never had a machine
	kept      int             // trials that could not be collected
	recent    []time.Duration // how long the latest successes were billed for
	cutAfter  time.Duration   // the longest that a trial has had before the sweep's limit cut it short
	spentOut  bool            // no machine can be paid for
	stopping  bool
}

func (h *history) noteFirst(t *trial) {
	if len(h.first) < firstFailures && !slices.Contains(h.first, t) {
		h.first = append(h.first, t)
	}
}

// haltedBy is why no more trials are to be started, whatever money is left.
func (s *sweep) haltedBy() error {
	notFailed := func(t *trial) bool { return t.state != failed }
	switch most := s.settings.MaxFailures; {
	case s.halt != nil:
		return s.halt
	case s.kept >= max(s.settings.Parallel, 2): // on a full disk every trial would leave its machine billing
		return errs.OfKind(errs.ErrCancelled, "%d trials could not be collected, and their machines are still billed", s.kept).Hint("see their errors")
	case most > 0 && s.failures >= most:
		return errs.OfKind(errs.ErrCancelled, "%d trials have failed, which is {SweepSpec.MaxFailures}", s.failures)
	case most == 0 && len(s.first) == firstFailures && !slices.ContainsFunc(s.first, notFailed) && s.counts[succeeded]+s.counts[stopped] == 0:
		return errs.OfKind(errs.ErrCancelled, "the first %d trials all failed", firstFailures).Hint("see their errors, or set {SweepSpec.MaxFailures} to go on")
	case len(s.queue) == 0 && s.unstarted >= firstFailures:
		return errs.OfKind(errs.ErrCancelled, "%d trials in a row could not be started", s.unstarted).Hint("see their errors")
	case s.searches() && s.counts[succeeded] >= 2 && !s.curves.reported:
		return errs.OfKind(errs.ErrCancelled, "no trial reports %q, so the search would learn nothing", s.metric())
	}
	return nil
}

// haltReason is why the sweep has ended with work left, or nil if it has not. A search ends well when its money does.
func (s *sweep) haltReason(ctx context.Context) error {
	switch halt := s.haltedBy(); {
	case len(s.queue) == 0 && (!s.maySample() || s.exhausted) && s.halt == nil:
		return nil
	case ctx.Err() != nil:
		return errs.OfKind(errs.ErrCancelled, "%w", sandbox.ContextError(ctx))
	case halt != nil:
		return halt
	}
	return s.outOfMoney()
}

func (s *sweep) outOfMoney() error {
	return errs.Errorf("%w: %v of the sweep's %v is left, which may not pay for this trial", errs.ErrSpendLimit, s.ledger.free(), s.ledger.limit).
		Hint("raise {SweepSpec.MaxSpend}")
}

// afford says whether to pay for one more trial, and with how much if it has machines of its own.
func (s *sweep) afford(sampled bool) (allowance money.Micros, fits bool) {
	each, reuse := s.settings.Each, s.settings.Reuse
	switch {
	case s.ledger.limit == 0:
		return each, true
	case each > 0 && !reuse:
		return each, each <= s.ledger.free()
	case s.spentOut, !s.outlastsCut():
		return 0, false
	case !s.likelyToFinish() && (sampled || s.counts[running] > 0):
		// A listed trial is tried all the same once it takes from no other, since it may be a short one.
		return 0, false
	case reuse:
		return 0, true
	}
	return s.ledger.grant(min(s.settings.Parallel, len(s.ledger.open)+s.toCome()), s.least())
}

// outlastsCut is false if one more trial would get no more time than one that the limit has cut short.
func (s *sweep) outlastsCut() bool {
	// Up to half of a short lifetime is the margin for fetching.
	return s.cutAfter == 0 || s.settings.Rate.Affords(s.ledger.left()/money.Micros(s.machinesWithOneMore())) > 2*max(s.cutAfter, s.usualTime())
}

func (s *sweep) slots() int {
	if !s.settings.Reuse {
		return 1
	}
	return s.fleet.layout.slots()
}

func (s *sweep) machinesWithOneMore() int { return s.counts[running]/s.slots() + 1 }

// likelyToFinish reports whether the money left would see the running trials and one more to their ends, if all are of the usual length.
func (s *sweep) likelyToFinish() bool {
	usual := s.usualTime()
	if usual == 0 {
		return true
	}
	rate, slots, machines := s.settings.Rate, s.slots(), s.machinesWithOneMore()
	left, work := s.ledger.left(), usual+s.workLeft(usual)
	toGo := min(rate.Affords(left/money.Micros(machines)), s.plan.Machine.Duration)
	lifetime := toGo
	if s.settings.Reuse {
		lifetime = min(rate.Affords(s.ledger.limit/money.Micros(machines)), s.plan.Machine.Duration)
	}
	margin := min(runner.FetchMargin(lifetime, s.plan.FetchMargin), toGo/2)
	return left >= rate.Cost(max(work/time.Duration(slots), usual)+time.Duration(machines)*margin)
}

// usualTime is the median of the latest successes, or 0.
func (s *sweep) usualTime() time.Duration {
	if len(s.recent) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(s.recent))[len(s.recent)/2]
}

func (s *sweep) noteTime(took time.Duration) {
	const remembered = 15
	s.recent = append(s.recent[max(len(s.recent)-remembered+1, 0):], took)
}

// workLeft is how much longer the running trials should take, added up.
func (s *sweep) workLeft(usual time.Duration) (sum time.Duration) {
	for _, t := range s.launched {
		switch {
		case t.state != running:
		case t.began.IsZero():
			sum += usual
		default:
			sum += max(usual-time.Since(t.began), 0)
		}
	}
	return sum
}

// toCome is how many trials may yet be launched.
func (s *sweep) toCome() int {
	if !s.maySample() {
		return len(s.queue)
	}
	return len(s.queue) + s.mostTrials() - len(s.trials)
}
