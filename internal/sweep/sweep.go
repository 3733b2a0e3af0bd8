// Package sweep schedules trials, each a run, over machines and within one limit.
//
// One call's state is a sweep, behind one mutex. Whatever happens, such as a
// trial's end, a machine's boot or a second's passing, changes that state and
// calls advance, which starts all that can be started and releases the rest.
// Nothing waits for a machine or for the caller while it holds the mutex.
//
// Each machine is paid for from an account, which is stored before the machine's deadline is set or moved. A new
// machine's deadline is as far off as the money would last with all machines at work. As it comes near, it is moved on
// with what other trials have left, so one long trial can take most of the limit. Traffic comes out of the same account.
// Where a provider cannot move a deadline, a trial that meets it goes on from its checkpoint as a new run, up to Restarts times.
//
// A clone of a disk is paid for like a machine, and none is made without room for an hour of its storage. No deadline
// ends a disk, so a resume counts what clones have cost meanwhile. A kept one counts until the sweep ends.
//
// Curves are read from the runs' stored metrics, so a resume needs no other state. After a restart, a report replaces
// those from the same step on.
//
// With Reuse, package workdir makes each trial's folder. If a trial writes into a file that is linked there, its machine
// is replaced, later trials get a copy of that file, and the trials that ran beside it start again. A machine whose set-up
// fails is replaced only once the set-up has worked somewhere. One that no client comes back to waits as long as its trials
// took, and at least an hour. It sends nothing to a bucket by itself, so trials that were not collected are run again.
package sweep

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// Sweeps runs sweeps and finds them again. Its callers have entered the runner's group.
type Sweeps struct {
	Runner *runner.Runner
	Store  Store
}

// sweep is one call's work on a sweep.
type sweep struct {
	runner   *runner.Runner
	id       string // only if it has no name
	memory   Memory
	spec     Spec // only for what settings cannot hold: variables, writers and functions
	settings runstore.Settings
	plan     runner.Planned
	line     *runner.CapacityLine
	turn     sync.Mutex // at the caller's writers and callbacks

	mu     sync.Mutex
	trials []*trial // those listed, and then those sampled
	names  map[string]bool
	counts [stateCount]int
	curves curves
	ledger ledger
	fleet  *fleet // nil unless trials share machines
	best   *trial

	unshown    []*trial          // started by earlier calls, and no longer wanted
	keptClones map[string]string // by the sandboxes that had them
	owed       []debt
	showsAll   bool // also the trials that its latest call has left out
	brief      bool // it is read only to be described
	scheduler
}

// Run returns a result for each trial, in order, and their errors joined. A spec that is refused as a whole gives no results.
func (w Sweeps) Run(ctx context.Context, spec Spec) ([]runner.Result, error) {
	s, done, err := w.open(ctx, spec, false)
	if err != nil {
		return nil, err
	}
	defer done()
	return s.run(ctx, true)
}

// open plans a sweep and takes in what earlier calls did. It holds the lock and the code until done is called.
func (w Sweeps) open(ctx context.Context, spec Spec, detach bool) (_ *sweep, done func(), err error) {
	if err := spec.validate(); err != nil {
		return nil, nil, err
	}
	listed, err := checkTrials(spec.Trials, spec.Run.Secrets)
	if err != nil {
		return nil, nil, err
	}
	settings := spec.settings()
	settings.CreatedAt, settings.CalledAt = time.Now(), time.Now()
	for _, given := range listed {
		settings.Listed = append(settings.Listed, runstore.ListedTrial(given))
	}
	s := w.newSweep(spec, settings)
	if s.named() {
		s.memory = w.Store.Sweep(runstore.Key(spec.Name))
	} else {
		s.id = "sweep-" + strings.ToLower(rand.Text()[:10])
		s.memory = w.unnamed(s.id)
	}
	unlock, err := s.lock(ctx)
	if err != nil {
		return nil, nil, err
	}
	release, err := s.prepare(ctx, detach)
	if err != nil {
		unlock()
		return nil, nil, err
	}
	return s, func() { release(); unlock() }, nil
}

func (w Sweeps) newSweep(spec Spec, settings runstore.Settings) *sweep {
	s := &sweep{runner: w.Runner, spec: spec, settings: settings, line: runner.NewCapacityLine(), names: map[string]bool{}}
	s.ledger.limit, s.ledger.hourly, s.curves.stride = settings.MaxSpend, settings.Rate.Hourly, 1
	for _, listed := range settings.Listed {
		s.add(&trial{Trial: Trial(listed), stored: runstore.Trial{Name: listed.Name}})
	}
	return s
}

func (s *sweep) lock(ctx context.Context) (func(), error) {
	// Reap and Wait hold it for a moment.
	brief, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	unlock, err := awaitLock(brief, s.memory, false)
	switch {
	case unlock == nil && brief.Err() != nil:
		return nil, errs.Invalid("sweep %q is running already", s.settings.Name).Hint("wait for it, or choose another {SweepSpec.Name}")
	case unlock == nil:
		return nil, err
	case s.named():
		return unlock, nil
	}
	return func() {
		unlock()
		if machines, err := s.memory.Machines(); err == nil && !slices.ContainsFunc(machines, isOpen) {
			_ = s.memory.Remove() // Reap tries again
		}
	}, nil
}

func (s *sweep) named() bool { return s.settings.Name != "" }

func (s *sweep) metric() string { return cmp.Or(s.settings.Metric, defaultMetric) }

// prepare stores the sweep's code until release is called.
func (s *sweep) prepare(ctx context.Context, detach bool) (release func(), _ error) {
	past, err := s.loadPast()
	if err != nil {
		return nil, s.resumeError(err)
	}
	if s.settings.RetryFailed && len(past.runs) == 0 {
		return nil, errs.Errorf("%w: no sweep named %q has trials to retry", errs.ErrNotFound, s.settings.Name).Hint("{Client.Sweeps} lists them")
	}
	// Planned under the sweep's limit, so that an unknown price or too high a minimum is refused now.
	template := s.spec.Run
	template.Machine.MaxSpend = cmp.Or(template.Machine.MaxSpend, s.spec.MaxSpend)
	reuse := s.reuseCode(past.runs, &template)
	if err := s.makePlan(ctx, template, detach); err != nil {
		return nil, err
	}
	if err := s.checkPast(past.runs); err != nil {
		return nil, s.resumeError(err)
	}
	s.recall(past)
	if len(s.ledger.open) > 0 && s.ledger.overdrawn() && s.lowersLimit() {
		return nil, s.resumeError(errs.Invalid("its machines may cost more than a {SweepSpec.MaxSpend} of %v", s.ledger.limit).Hint("stop it first"))
	}
	s.sayWhatIsOdd()
	if err := s.checkEntry(s.trials...); err != nil {
		return nil, err
	}
	if release, err = s.runner.StoreCode(ctx, &s.plan.Plan, reuse, template.Machine.OnEvent); err != nil {
		return nil, err
	}
	if err := s.runner.HoldSweepInputs(ctx, &s.plan.Plan, template.Machine.OnEvent); err != nil {
		release()
		return nil, err
	}
	if err := s.storeCall(detach); err != nil {
		release()
		s.runner.ReleaseSweepInputs(ctx, s.plan.Plan)
		return nil, errs.About("store the sweep", err)
	}
	return release, nil
}

func (s *sweep) lowersLimit() bool {
	earlier, err := s.memory.Settings()
	return err != nil || earlier.MaxSpend == 0 || s.ledger.limit < earlier.MaxSpend
}

func (s *sweep) sayWhatIsOdd() {
	onEvent := s.spec.Run.Machine.OnEvent
	if n := len(s.unshown); n > 0 {
		s.runner.Notice(onEvent, "These results leave out %d of the earlier trials of sweep %q, whose cost still counts. {Sweep.Results} has them all", n, s.settings.Name)
	}
	if s.settings.Samples && s.settings.MaxTrials == 0 && s.ledger.limit > 0 && s.settings.Rate.Hourly == 0 {
		s.runner.Warn(onEvent, "The machine is free, so {SweepSpec.MaxSpend} will never end the search, which {SweepSpec.MaxTrials} would")
	}
}

func (s *sweep) makePlan(ctx context.Context, template runner.Spec, detach bool) (err error) {
	if s.plan, err = s.runner.Plan(ctx, template, detach); err != nil {
		return err
	}
	if s.plan.Dir != "" && runner.Holds(s.plan.Dir, s.plan.OutputDir) == "." {
		return errs.Invalid("{RunSpec.OutputDir} is the folder of the code, so a later run would upload the outputs of all trials").
			Hint(`name another, such as "results"`)
	}
	if disk := s.plan.Machine.Disk; disk != "" {
		s.plan.CloneOf, s.plan.KeepClone = disk, s.settings.KeepDisks
		if s.plan.CloneOn, err = s.runner.DiskProvider(ctx, s.plan.Plan); err != nil {
			return err
		}
		if s.settings.ClonePrice, err = s.runner.Source().ClonePrice(ctx, s.plan.CloneOn, disk); err != nil {
			return err
		}
	}
	slots, err := layoutOf(s.settings.TrialGPUs, s.plan.Machine)
	if s.settings.Reuse {
		s.plan.LentBy = runstore.BySweep
	}
	s.settings.Parallel = cmp.Or(s.settings.Parallel, human.DefaultParallel(slots.slots()))
	s.settings.Rate, s.settings.Each = s.plan.Best, trialLimit(s.spec, s.plan, s.settings.ClonePrice)
	s.ledger.hourly = s.plan.Best.Hourly
	return err
}

func (s *sweep) storeCall(detach bool) error {
	s.settings.Plan = s.plan.Plan
	if !s.named() {
		return nil
	}
	if earlier, err := s.memory.Settings(); err == nil {
		s.settings.CreatedAt = earlier.CreatedAt
	}
	if err := cmp.Or(s.memory.Undetach(), s.memory.RequestStop(false), s.memory.SaveSettings(s.settings)); err != nil || !detach {
		return err
	}
	return cmp.Or(s.memory.SetActive(true), s.memory.Detach(s.spec.Run.Env))
}

// checkEntry tries trials' variables on the entry, and says once what is odd about their names.
func (s *sweep) checkEntry(trials ...*trial) error {
	onEvent := s.spec.Run.Machine.OnEvent
	for _, t := range trials {
		unused, err := s.plan.CheckEntry(t.Env)
		if err != nil {
			return errs.About("trial "+t.Name, err)
		}
		for name := range t.Env {
			switch as := runner.ExportedName(name); {
			case !s.firstTime("variable " + name):
			case slices.Contains(unused, name):
				s.runner.Notice(onEvent, "%s fills no parameter of %s, whose file does not seem to read it. The trials get it only as $%s", name, s.plan.Entry, as)
			case as != name && s.plan.Entry == "":
				s.runner.Notice(onEvent, "The trials get %s as $%s", name, as)
			}
		}
	}
	return nil
}

// firstTime is true once for each subject.
func (s *sweep) firstTime(subject string) bool {
	if s.said == nil {
		s.said = map[string]bool{}
	}
	first := !s.said[subject]
	s.said[subject] = true
	return first
}

// run returns once no trial can go on. Unless the call owns the sweep, the end of ctx leaves it going.
func (s *sweep) run(ctx context.Context, owns bool) ([]runner.Result, error) {
	s.schedule(ctx, owns)
	if !owns && ctx.Err() != nil {
		return nil, errs.Errorf("sweep %q goes on, and {Client.GetSweep} finds it again: %w", s.settings.Name, context.Cause(ctx))
	}
	halt, problem := s.haltReason(ctx), errors.Join(s.problem, s.checkMetric())
	if runner.MetOwnSpendLimit(halt) && s.settings.Samples {
		s.runner.Notice(s.spec.Run.Machine.OnEvent, "The search ends, since %v of %v may not see another trial through", s.ledger.free(), s.ledger.limit)
	}
	s.handOverClones()
	if s.kept == 0 { // else a trial that goes on may need another machine
		s.runner.ReleaseSweepInputs(ctx, s.plan.Plan)
	}
	if s.named() {
		s.storeEnd(halt, problem)
	}
	return s.results(halt, problem)
}

// least is the smallest amount that buys any time.
func (s *sweep) least() money.Micros {
	return max(s.settings.Rate.Worst(time.Second), 1) + s.settings.ClonePrice
}
