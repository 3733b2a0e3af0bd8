package sweep

import (
	"cmp"
	"maps"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// searches reports whether anything decides by the trials' curves.
func (s *sweep) searches() bool { return s.spec.Sampler != nil || s.spec.Stopper != nil }

func (s *sweep) followsMetrics() bool { return s.searches() || s.spec.OnProgress != nil }

func (s *sweep) mostTrials() int { return cmp.Or(s.settings.MaxTrials, maxTrials) }

func (s *sweep) maySample() bool { return s.spec.Sampler != nil && len(s.trials) < s.mostTrials() }

// sample queues the sampler's next trial. One that has none is asked again once a trial has ended, which it may be waiting for.
func (s *sweep) sample() (queued bool) {
	if s.exhausted && s.exhaustedAt == s.counts {
		return false
	}
	params, ok := s.spec.Sampler.Next(s.curves.trials)
	if s.exhausted, s.exhaustedAt = !ok, s.counts; !ok {
		return false
	}
	name := freeName(cmp.Or(nameOf(params), "trial"), s.proposals+1, s.names)
	t := &trial{Trial: Trial{Name: name, Env: maps.Clone(params)}}
	if err := cmp.Or(runner.CheckParams(t.Env, s.plan.Secrets), s.checkEntry(t)); err != nil {
		s.halt = errs.Errorf("a proposal of {SweepSpec.Sampler}: %w", err)
		return false
	}
	s.proposals++
	t.stored = runstore.Trial{Name: name, Sampled: s.proposals, Params: t.Env}
	s.add(t)
	s.queue = append(s.queue, t)
	return true
}
