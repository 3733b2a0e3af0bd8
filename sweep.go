package gpudev

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// SweepSpec describes many runs of one template.
type SweepSpec struct {
	// Run is the template. Each trial gets a clone of its Spec.Disk, and its
	// outputs go to OutputDir/<trial name>. Each line of output is whole, and
	// begins with "[trial name] ".
	Run RunSpec
	// Trials are the runs to make, up to 100,000: see Grid.
	Trials []Trial
	// Parallel is how many run at once. 0 means four.
	Parallel int
	// MaxSpend bounds all trials and restarts together; 0 means no limit. A trial
	// starts only if its worst case still fits: Run.Spec.MaxSpend, else the cost
	// of Run.Spec.Duration, else an equal share of what is free, as its own limit.
	MaxSpend USD
	// Name makes the sweep resumable. Run again under the same name, it skips
	// the trials whose command has exited, picks up those that are running,
	// starts the others from their checkpoints, and counts all that was spent before.
	Name string
	// KeepDisks keeps the clones: see RunResult.Disk. Otherwise each is deleted
	// once its trial's outputs are safe.
	KeepDisks bool
	// OnTrial, if set, is called whenever a trial's status changes, one call at a
	// time and never during a write to Run.Stdout or Run.Stderr.
	OnTrial func(RunInfo)
}

const (
	defaultParallel = 4
	maxTrials       = 100_000
)

// Sweep runs the trials as [Client.Run] would, and returns a result for each,
// in order. One trial's failure stops no other: it is in that result's Err, and
// the returned error joins them. A trial that the limit no longer pays for has
// [ErrSpendLimit]. When ctx ends, running trials are stopped and collected.
//
// A spec that is refused as a whole gives no results.
func (c *Client) Sweep(ctx context.Context, spec SweepSpec) ([]RunResult, error) {
	ctx, exit, err := c.enter(ctx)
	if err != nil {
		return nil, err
	}
	defer exit()
	s, err := c.planSweep(ctx, spec)
	if err != nil {
		return nil, err
	}
	if spec.Name != "" {
		unlock, err := s.resume()
		if err != nil {
			return nil, err
		}
		defer unlock()
	}
	s.schedule(ctx)

	results := make([]RunResult, len(s.trials))
	var failures []error
	for i, trial := range s.trials {
		if results[i] = trial.result; trial.result.Err != nil {
			failures = append(failures, fmt.Errorf("trial %s: %w", trial.Name, trial.result.Err))
		}
	}
	return results, errors.Join(failures...)
}

// sweep is one call of Sweep.
type sweep struct {
	client *Client
	spec   SweepSpec
	plan   runstore.Plan
	trials []*sweepTrial
	budget money.Budget
	line   capacityLine
	turn   sync.Mutex // at the caller's writers and OnTrial
}

type sweepTrial struct {
	Trial
	earlier   []string // the runs that earlier calls made for it
	continues []string // those of them that left a checkpoint
	run       *Run     // one of those that is still under way
	underWay  bool
	leftOver  bool // its run was over before this call, and only waits to be collected
	finished  bool
	allowance money.Micros
	cost      money.Micros
	result    RunResult
}

func (c *Client) planSweep(ctx context.Context, spec SweepSpec) (*sweep, error) {
	if problem := spec.problem(); problem != "" {
		return nil, fmt.Errorf("%w: SweepSpec.%s", ErrInvalid, problem)
	}
	trials, err := checkTrials(spec.Trials)
	if err != nil {
		return nil, err
	}
	// Planned under the sweep's limit, so that an unknown price or too high a minimum is refused now.
	template := spec.Run
	template.Spec.MaxSpend = cmp.Or(template.Spec.MaxSpend, spec.MaxSpend)
	plan, candidates, err := c.planRun(ctx, template, false)
	if err != nil {
		return nil, err
	}
	if plan.Dir != "" && holds(plan.Dir, plan.OutputDir) == "." {
		return nil, fmt.Errorf("%w: SweepSpec.Run.OutputDir is the folder of the code, so each trial would upload the outputs of all before it; name another, such as \"results\"", ErrInvalid)
	}
	if plan.Machine.Disk != "" {
		base, err := c.locateDisk(ctx, "Spec.Disk", plan.Machine.Disk)
		if err != nil {
			return nil, err
		}
		plan.CloneOn = base.backend.name
	}
	spec.Parallel = cmp.Or(spec.Parallel, defaultParallel)
	s := &sweep{client: c, spec: spec, plan: plan, budget: newBudget(spec, plan, candidates)}
	s.line.head = make(chan struct{}, 1)
	for _, trial := range trials {
		s.trials = append(s.trials, &sweepTrial{Trial: trial})
	}
	return s, nil
}

func (spec SweepSpec) problem() string {
	switch {
	case len(spec.Trials) == 0 || len(spec.Trials) > maxTrials:
		return fmt.Sprintf("Trials must hold 1 to %d trials; Grid gives none if an axis is empty or the grid is larger", maxTrials)
	case spec.Parallel < 0:
		return fmt.Sprintf("Parallel is %d; give a positive number, or 0 for four", spec.Parallel)
	case !validLimit(spec.MaxSpend):
		return limitProblem("MaxSpend", spec.MaxSpend)
	case spec.MaxSpend > 0 && spec.Run.Spec.MaxSpend > spec.MaxSpend:
		return fmt.Sprintf("MaxSpend of %v is less than one trial's %v, so none could start", spec.MaxSpend, spec.Run.Spec.MaxSpend)
	case !validName(spec.Name):
		return nameProblem("Name", spec.Name)
	}
	return ""
}

func newBudget(spec SweepSpec, plan runstore.Plan, candidates []candidate) money.Budget {
	rate := candidates[0].offer.Rate
	budget := money.Budget{Limit: spec.MaxSpend.micros(), Each: spec.Run.Spec.MaxSpend.micros(), Least: rate.Worst(leastLifetime)}
	if budget.Limit == 0 || spec.Run.Spec.Duration == 0 {
		return budget
	}
	// Only the best offer counts: a trial that has to take a dearer one gets less time.
	worst := rate.Worst(spec.Run.Spec.Duration)
	if spec.Run.Spec.Spot {
		worst += money.Micros(min(plan.Restarts, maxTrials)) * budget.Least
	}
	if budget.Each == 0 && worst <= budget.Limit {
		budget.Each = worst
	}
	return budget
}

// schedule returns once every trial has a result. Only this goroutine touches the budget.
func (s *sweep) schedule(ctx context.Context) {
	ended := make(chan *sweepTrial)
	running := 0
	launch := func(trial *sweepTrial) {
		running++
		go func() {
			s.runTrial(ctx, trial)
			ended <- trial
		}()
	}
	live, waiting := s.queue(ctx)
	for _, trial := range live {
		launch(trial)
	}
	// On a full disk every trial would leave its machine billing.
	kept, mostKept := 0, max(s.spec.Parallel, 2)
	admit := func(trial *sweepTrial) (admitted bool) {
		room := s.spec.Parallel - running
		if trial.underWay { // it has its allowance, and if ctx has ended it must be wound up
			return room > 0 || ctx.Err() != nil
		}
		if room > 0 && kept < mostKept && ctx.Err() == nil {
			trial.allowance, admitted = s.budget.Allow(min(room, len(waiting)))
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
		trial := <-ended
		running--
		s.budget.Settle(trial.allowance, trial.cost)
		if trial.underWay {
			kept++
		} else if trial.leftOver && !trial.finished && ctx.Err() == nil {
			// As if it had been collected before this call.
			trial.leftOver, trial.allowance, trial.cost = false, 0, 0
			waiting = append(waiting, trial)
		}
	}

	reason := fmt.Errorf("%w: %v of the sweep's %v is left, which may not pay for this trial; raise SweepSpec.MaxSpend",
		ErrSpendLimit, s.budget.Free(), s.spec.MaxSpend)
	switch {
	case ctx.Err() != nil:
		reason = fmt.Errorf("%w: %w", ErrCancelled, contextError(ctx))
	case kept >= mostKept:
		reason = fmt.Errorf("%w: %d trials could not be collected, and their machines are still billed; see their errors", ErrCancelled, kept)
	}
	for _, trial := range waiting {
		trial.refuse(fmt.Errorf("not started: %w", reason))
	}
}

// queue parts the trials that have a machine, and cannot wait, from those that need one, interrupted ones first.
func (s *sweep) queue(ctx context.Context) (live, waiting []*sweepTrial) {
	var looking sync.WaitGroup
	for _, trial := range s.trials {
		if trial.underWay {
			looking.Go(func() { trial.run.look(ctx) })
		}
	}
	looking.Wait()
	var interrupted, fresh []*sweepTrial
	for _, trial := range s.trials {
		switch {
		case trial.finished:
		case !trial.underWay:
			fresh = append(fresh, trial)
		case trial.run.Info().Status == RunInterrupted:
			interrupted = append(interrupted, trial)
		default:
			trial.leftOver = trial.run.Info().Status == RunUncollected
			live = append(live, trial)
		}
	}
	return live, slices.Concat(interrupted, fresh)
}

func (t *sweepTrial) refuse(err error) {
	t.result, _ = refusedRun(t.Name, err)
	t.result.Params = t.Env
}
