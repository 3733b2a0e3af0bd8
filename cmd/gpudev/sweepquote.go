package main

import (
	"cmp"
	"fmt"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

// sweepSize is what a sweep's quote depends on, besides the machine.
type sweepSize struct {
	trials     int // the most; 0: as many as the limit pays for
	parallel   int // 0: the default
	perMachine int
	sampled    bool
	reuse      bool
	limit      gpudev.USD
}

func (f *sweepFlags) order() order {
	trial := f.spec
	trial.MaxSpend, trial.Duration = cmp.Or(f.trialLimit, f.spec.MaxSpend), cmp.Or(trial.Duration, defaultRunDuration)
	trial.Detach = f.detach
	return order{spec: trial, asJSON: f.format.asJSON, sweep: &sweepSize{
		trials: cmp.Or(len(f.sweep.Trials), f.sweep.MaxTrials), parallel: f.sweep.Parallel,
		perMachine: trialsOn(human.FewestGPUs(f.spec.GPU, f.spec.GPUCount), f.sweep.TrialGPUs),
		sampled:    f.sweep.Sampler != nil, reuse: f.sweep.Reuse || f.sweep.TrialGPUs > 0, limit: f.spec.MaxSpend,
	}}
}

// atOnce counts the trials that run together, and the machines that they take.
func (s *sweepSize) atOnce() (trials, machines int) {
	each := max(s.perMachine, 1)
	trials = cmp.Or(s.parallel, human.DefaultParallel(each))
	trials = min(trials, cmp.Or(s.trials, trials))
	return trials, (trials + each - 1) / each
}

// trialsOn counts the trials that fit a machine.
func trialsOn(gpus int, share float64) int {
	if share == 0 {
		return 1
	}
	groups, trialsEach := human.SplitGPUs(max(gpus, 1), share)
	return groups * trialsEach
}

// maxCost is 0 if nothing bounds it. A machine that is reused is also billed between trials, which no trial's limit covers.
func (s *sweepSize) maxCost(quote gpudev.Quote) gpudev.USD {
	if s.reuse || s.trials == 0 {
		return s.limit
	}
	total := quote.MaxCost * gpudev.USD(s.trials)
	return min(total, cmp.Or(s.limit, total))
}

// describe is the quote's line on the whole sweep, from the dearest of its machines.
func (s *sweepSize) describe(quote gpudev.Quote) string {
	trials, machines := s.atOnce()
	text := human.Count(s.trials, "trial")
	if s.trials == 0 {
		text = "Trials until the limit is spent"
	} else if s.sampled {
		text = "Up to " + text
	}
	text += fmt.Sprintf(", %d at a time", trials)
	if s.reuse {
		text += " on " + human.Count(machines, "reused machine")
	}
	switch most := s.maxCost(quote); {
	case quote.HourlyPrice == 0:
		return text
	case most == 0:
		return text + fmt.Sprintf(": %v/h in all, with no limit; --max-spend sets one", quote.HourlyPrice*gpudev.USD(machines))
	default:
		return text + fmt.Sprintf(": at most %v in all", most)
	}
}

type sweepQuoteJSON struct {
	Trials   int         `json:"max_trials,omitzero"`
	Parallel int         `json:"parallel"`
	Machines int         `json:"machines"`
	MaxCost  *gpudev.USD `json:"max_cost_usd"`
}

func (s *sweepSize) json(quote gpudev.Quote) *sweepQuoteJSON {
	q := &sweepQuoteJSON{Trials: s.trials}
	q.Parallel, q.Machines = s.atOnce()
	switch most := s.maxCost(quote); {
	case !quote.Offer.PriceKnown:
	case quote.HourlyPrice == 0:
		q.MaxCost = new(gpudev.USD)
	case most > 0:
		q.MaxCost = &most
	}
	return q
}
