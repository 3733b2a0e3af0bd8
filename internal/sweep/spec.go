package sweep

import (
	"cmp"
	"encoding/json"
	"math"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	reports "github.com/gpudev-go/gpudev/internal/sweep/report"
	"github.com/gpudev-go/gpudev/search"
)

// Spec is a gpudev.SweepSpec, which documents the fields.
type Spec struct {
	Run       runner.Spec
	Trials    []Trial
	Parallel  int
	MaxSpend  money.Micros
	Name      string
	KeepDisks bool

	Reuse     bool
	TrialGPUs float64

	Metric       string
	HighestFirst bool
	Sampler      search.Sampler
	Stopper      search.Stopper
	MaxTrials    int
	MaxFailures  int
	RetryFailed  bool

	OnTrial    func(runner.Info)
	OnProgress func(Info)
}

const (
	defaultMetric   = reports.DefaultMetric
	maxTrials       = 100_000
	maxTrialsPerGPU = 100
)

func (spec Spec) validate() error {
	gpus := spec.TrialGPUs
	switch {
	case len(spec.Trials) == 0 && spec.Sampler == nil || len(spec.Trials) > maxTrials:
		return errs.Invalid("{SweepSpec.Trials} must hold 1 to %d trials", maxTrials).Hint("Grid gives none if an axis is empty or the grid is larger")
	case spec.Run.Key != "" || spec.Run.Resume != "" || spec.Run.Rerun != "":
		return errs.Invalid("a sweep takes no {RunSpec.Key}, {RunSpec.Resume} or {RunSpec.Rerun}").Hint("{SweepSpec.Name} makes it resumable")
	case spec.Parallel < 0:
		return errs.Invalid("{SweepSpec.Parallel} is %d", spec.Parallel).Hint("give a positive number, or 0 for four")
	case spec.MaxSpend > 0 && spec.Run.Machine.MaxSpend > spec.MaxSpend:
		return errs.Invalid("{SweepSpec.MaxSpend} of %v is less than one trial's %v, so none could start", spec.MaxSpend, spec.Run.Machine.MaxSpend)
	case gpus != 0 && !(gpus >= 1.0/maxTrialsPerGPU && gpus < 1 || gpus >= 1 && gpus == math.Trunc(gpus) && !math.IsInf(gpus, 0)):
		return errs.Invalid("{SweepSpec.TrialGPUs} is %g", gpus).Hint("give a whole number of GPUs, or a share of one from 0.01, such as 0.25")
	case spec.MaxTrials < 0 || spec.MaxTrials > maxTrials:
		return errs.Invalid("{SweepSpec.MaxTrials} is %d", spec.MaxTrials).Hint("give 1 to %d, or leave it out", maxTrials)
	case spec.MaxTrials > 0 && spec.MaxTrials < len(spec.Trials):
		return errs.Invalid("{SweepSpec.MaxTrials} is %d, but {SweepSpec.Trials} has %d, which count too", spec.MaxTrials, len(spec.Trials))
	case spec.RetryFailed && spec.Name == "":
		return errs.Invalid("{SweepSpec.RetryFailed} needs the {SweepSpec.Name} of an earlier sweep")
	}
	if recipe, builtIn := search.RecipeOf(spec.Sampler); builtIn {
		if err := recipe.Space.Validate(); err != nil {
			return errs.OfKind(errs.ErrInvalid, "{SweepSpec.Sampler}: %w", err)
		}
	}
	return sandbox.CheckName("SweepSpec.Name", spec.Name)
}

// checkDetachable refuses what no other process could carry on.
func (spec Spec) checkDetachable() error {
	_, builtIn := search.RecipeOf(spec.Sampler)
	switch {
	case spec.Name == "":
		return errs.Invalid("{Client.StartSweep} needs a {SweepSpec.Name}, by which the sweep is found again")
	case spec.Run.Stdout != nil || spec.Run.Stderr != nil || spec.OnTrial != nil || spec.OnProgress != nil:
		return errs.Invalid("{Client.StartSweep} does not stay to write {RunSpec.Stdout} and Stderr, or to call {SweepSpec.OnTrial} and OnProgress")
	case spec.Sampler != nil && !builtIn || spec.Stopper != nil && spec.Stopper != search.Adaptive():
		return errs.Unsupported("another process cannot run a {SweepSpec.Sampler} or Stopper of your own").Hint("take one of package search, or use {Client.Sweep}")
	}
	return nil
}

// settings lacks the plan and the trials.
func (spec Spec) settings() runstore.Settings {
	settings := runstore.Settings{
		Name: spec.Name, Parallel: spec.Parallel, MaxSpend: spec.MaxSpend, KeepDisks: spec.KeepDisks,
		Reuse: spec.Reuse || spec.TrialGPUs > 0, TrialGPUs: spec.TrialGPUs, Metric: spec.Metric, HighestFirst: spec.HighestFirst,
		Samples: spec.Sampler != nil, Adaptive: spec.Stopper == search.Adaptive(),
		MaxTrials: spec.MaxTrials, MaxFailures: spec.MaxFailures, RetryFailed: spec.RetryFailed,
	}
	if spec.Sampler != nil || spec.Stopper != nil {
		settings.Metric = cmp.Or(spec.Metric, defaultMetric)
	}
	if recipe, builtIn := search.RecipeOf(spec.Sampler); builtIn {
		settings.Sampler, _ = json.Marshal(recipe) // its space is valid
	}
	return settings
}

// searchOf returns the sampler and the stopper of a detached sweep.
func searchOf(settings runstore.Settings) (sampler search.Sampler, stopper search.Stopper, err error) {
	if settings.Adaptive {
		stopper = search.Adaptive()
	}
	if settings.Sampler != nil {
		var recipe search.Recipe
		if err = json.Unmarshal(settings.Sampler, &recipe); err == nil {
			sampler, err = recipe.Sampler()
		}
	}
	return sampler, stopper, err
}

// trialLimit is a trial's own limit, or 0. It counts only the best offer's rate: a trial that has to take a dearer one gets less time.
func trialLimit(spec Spec, plan runner.Planned, clonePrice money.Micros) money.Micros {
	machine, rate := spec.Run.Machine, plan.Best
	machine.Duration = cmp.Or(machine.Duration, plan.DeclaredDuration())
	// Where traffic is billed, a time has no worst case.
	if machine.MaxSpend > 0 || spec.MaxSpend == 0 || machine.Duration == 0 || plan.LentBy != "" || rate.BillsTraffic() {
		return machine.MaxSpend
	}
	worst := rate.Worst(machine.Duration) + clonePrice
	if machine.Spot {
		worst += money.Micros(min(plan.Restarts, maxTrials)) * rate.Worst(sandbox.MinLifetime)
	}
	if worst > spec.MaxSpend {
		return 0
	}
	return worst
}
