// Package sweep schedules trials, each a run, within one budget.
package sweep

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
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
	plan   runstore.Plan
	trials []*trial
	budget money.Budget
	line   *runner.CapacityLine
	turn   sync.Mutex // at the caller's writers and OnTrial
}

// Run returns a result for each trial, in order, and their errors joined. A spec
// that is refused as a whole gives no results. memory is used only if the spec has a name.
func Run(ctx context.Context, runs *runner.Runner, memory Memory, spec Spec) ([]runner.Result, error) {
	s, err := plan(ctx, runs, spec)
	if err != nil {
		return nil, err
	}
	if spec.Name != "" {
		s.memory = memory
		unlock, err := s.resume()
		if err != nil {
			return nil, err
		}
		defer unlock()
	}
	s.schedule(ctx)

	results := make([]runner.Result, len(s.trials))
	failures := make([]error, len(s.trials))
	for i, t := range s.trials {
		results[i], failures[i] = t.result, errs.About("trial "+t.Name, t.result.Err)
	}
	return results, errors.Join(failures...)
}

func plan(ctx context.Context, runs *runner.Runner, spec Spec) (*sweep, error) {
	if err := spec.validate(); err != nil {
		return nil, err
	}
	trials, err := checkTrials(spec.Trials)
	if err != nil {
		return nil, err
	}
	// Planned under the sweep's limit, so that an unknown price or too high a minimum is refused now.
	template := spec.Run
	template.Machine.MaxSpend = cmp.Or(template.Machine.MaxSpend, spec.MaxSpend)
	plan, rate, err := runs.Plan(ctx, template, false)
	if err != nil {
		return nil, err
	}
	if plan.Dir != "" && runner.Holds(plan.Dir, plan.OutputDir) == "." {
		return nil, errs.Invalid("{RunSpec.OutputDir} is the folder of the code, so each trial would upload the outputs of all before it").
			Hint(`name another, such as "results"`)
	}
	if plan.Machine.Disk != "" {
		if plan.CloneOn, err = runs.DiskProvider(ctx, plan); err != nil {
			return nil, err
		}
	}
	spec.Parallel = cmp.Or(spec.Parallel, defaultParallel)
	s := &sweep{runner: runs, spec: spec, plan: plan, budget: newBudget(spec, plan, rate), line: runner.NewCapacityLine()}
	for _, given := range trials {
		s.trials = append(s.trials, &trial{Trial: given})
	}
	return s, nil
}

func (spec Spec) validate() error {
	switch {
	case len(spec.Trials) == 0 || len(spec.Trials) > maxTrials:
		return errs.Invalid("{SweepSpec.Trials} must hold 1 to %d trials", maxTrials).Hint("Grid gives none if an axis is empty or the grid is larger")
	case spec.Run.Key != "" || spec.Run.Resume != "":
		return errs.Invalid("a sweep takes neither {RunSpec.Key} nor {RunSpec.Resume}").Hint("{SweepSpec.Name} makes it resumable")
	case spec.Parallel < 0:
		return errs.Invalid("{SweepSpec.Parallel} is %d", spec.Parallel).Hint("give a positive number, or 0 for four")
	case spec.MaxSpend > 0 && spec.Run.Machine.MaxSpend > spec.MaxSpend:
		return errs.Invalid("{SweepSpec.MaxSpend} of %v is less than one trial's %v, so none could start", spec.MaxSpend, spec.Run.Machine.MaxSpend)
	}
	return sandbox.CheckName("SweepSpec.Name", spec.Name)
}

// newBudget counts only the best offer's rate: a trial that has to take a dearer one gets less time.
func newBudget(spec Spec, plan runstore.Plan, rate money.Rate) money.Budget {
	machine := spec.Run.Machine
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
