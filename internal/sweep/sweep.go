// Package sweep schedules trials, each a run, within one budget.
package sweep

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/sandbox"
)

// Spec is a gpudev.SweepSpec, which documents the fields.
type Spec struct {
	Run       runner.Spec
	Trials    []Trial
	Parallel  int
	MaxSpend  money.Micros
	Name      string
	KeepDisks bool
	OnTrial   func(runner.Info)
}

const (
	defaultParallel = 4
	maxTrials       = 100_000
)

// sweep is one call of Run.
type sweep struct {
	runner *runner.Runner
	memory Memory // nil unless it has a name
	spec   Spec
	plan   runner.Planned
	trials []*trial
	budget money.Budget
	line   *runner.CapacityLine
	turn   sync.Mutex // at the caller's writers and OnTrial
}

// Run returns a result for each trial, in order, and their errors joined. A spec
// that is refused as a whole gives no results. memory is used only if the spec has a name.
func Run(ctx context.Context, runs *runner.Runner, memory Memory, spec Spec) ([]runner.Result, error) {
	if err := spec.validate(); err != nil {
		return nil, err
	}
	trials, err := checkTrials(spec.Trials, spec.Run.Secrets)
	if err != nil {
		return nil, err
	}
	spec.Parallel = cmp.Or(spec.Parallel, defaultParallel)
	s := &sweep{runner: runs, spec: spec, line: runner.NewCapacityLine()}
	for _, given := range trials {
		s.trials = append(s.trials, &trial{Trial: given})
	}
	if spec.Name != "" {
		s.memory = memory
		unlock, err := s.lock()
		if err != nil {
			return nil, err
		}
		defer unlock()
	}
	release, err := s.prepare(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	s.schedule(ctx)

	results := make([]runner.Result, len(s.trials))
	failures := make([]error, len(s.trials))
	for i, t := range s.trials {
		results[i], failures[i] = t.result, errs.About("trial "+t.Name, t.result.Err)
	}
	return results, errors.Join(failures...)
}

// prepare plans the sweep, takes in what earlier calls did, and stores its code until release is called.
func (s *sweep) prepare(ctx context.Context) (release func(), _ error) {
	past, err := s.loadPast()
	if err != nil {
		return nil, s.resumeError(err)
	}
	// Planned under the sweep's limit, so that an unknown price or too high a minimum is refused now.
	template := s.spec.Run
	template.Machine.MaxSpend = cmp.Or(template.Machine.MaxSpend, s.spec.MaxSpend)
	reuse := s.reuseCode(past, &template)
	if err := s.makePlan(ctx, template); err != nil {
		return nil, err
	}
	if err := s.recall(past); err != nil {
		return nil, s.resumeError(err)
	}
	if err := s.checkEntry(); err != nil {
		return nil, err
	}
	if release, err = s.runner.StoreCode(ctx, &s.plan.Plan, reuse, template.Machine.OnEvent); err != nil {
		return nil, err
	}
	s.takeFinished()
	return release, nil
}

func (s *sweep) makePlan(ctx context.Context, template runner.Spec) (err error) {
	if s.plan, err = s.runner.Plan(ctx, template, false); err != nil {
		return err
	}
	if s.plan.Dir != "" && runner.Holds(s.plan.Dir, s.plan.OutputDir) == "." {
		return errs.Invalid("{RunSpec.OutputDir} is the folder of the code, so a later run would upload the outputs of all trials").
			Hint(`name another, such as "results"`)
	}
	if s.plan.Machine.Disk != "" {
		s.plan.CloneOn, err = s.runner.DiskProvider(ctx, s.plan.Plan)
	}
	s.budget = newBudget(s.spec, s.plan)
	return err
}

// checkEntry tries every trial's variables on the entry, and says once what is odd about their names.
func (s *sweep) checkEntry() error {
	said, onEvent := map[string]bool{}, s.spec.Run.Machine.OnEvent
	for _, t := range s.trials {
		unused, err := s.plan.CheckEntry(t.Env)
		if err != nil {
			return errs.About("trial "+t.Name, err)
		}
		for name := range t.Env {
			switch as := runner.ExportedName(name); {
			case said[name]:
			case slices.Contains(unused, name):
				s.runner.Notice(onEvent, "%s fills no parameter of %s, whose file does not seem to read it. The trials get it only as $%s", name, s.plan.Entry, as)
			case as != name && s.plan.Entry == "":
				s.runner.Notice(onEvent, "The trials get %s as $%s", name, as)
			}
			said[name] = true
		}
	}
	return nil
}

func (spec Spec) validate() error {
	switch {
	case len(spec.Trials) == 0 || len(spec.Trials) > maxTrials:
		return errs.Invalid("{SweepSpec.Trials} must hold 1 to %d trials", maxTrials).Hint("Grid gives none if an axis is empty or the grid is larger")
	case spec.Run.Key != "" || spec.Run.Resume != "" || spec.Run.Rerun != "":
		return errs.Invalid("a sweep takes no {RunSpec.Key}, {RunSpec.Resume} or {RunSpec.Rerun}").Hint("{SweepSpec.Name} makes it resumable")
	case spec.Parallel < 0:
		return errs.Invalid("{SweepSpec.Parallel} is %d", spec.Parallel).Hint("give a positive number, or 0 for four")
	case spec.MaxSpend > 0 && spec.Run.Machine.MaxSpend > spec.MaxSpend:
		return errs.Invalid("{SweepSpec.MaxSpend} of %v is less than one trial's %v, so none could start", spec.MaxSpend, spec.Run.Machine.MaxSpend)
	}
	return sandbox.CheckName("SweepSpec.Name", spec.Name)
}

// newBudget counts only the best offer's rate: a trial that has to take a dearer one gets less time.
func newBudget(spec Spec, plan runner.Planned) money.Budget {
	machine, rate := spec.Run.Machine, plan.Best
	machine.Duration = cmp.Or(machine.Duration, plan.DeclaredDuration())
	budget := money.Budget{Limit: spec.MaxSpend, Each: machine.MaxSpend, Least: rate.Worst(sandbox.MinLifetime)}
	if budget.Limit == 0 || machine.Duration == 0 {
		return budget
	}
	worst := rate.Worst(machine.Duration)
	if machine.Spot {
		worst += money.Micros(min(plan.Restarts, maxTrials)) * budget.Least
	}
	if budget.Each == 0 && worst <= budget.Limit {
		budget.Each = worst
	}
	return budget
}
