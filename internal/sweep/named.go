package sweep

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// Start stores a sweep for any process to carry on, and leaves an attendant.
func (w Sweeps) Start(ctx context.Context, spec Spec) (Info, error) {
	if err := spec.checkDetachable(); err != nil {
		return Info{}, err
	}
	s, done, err := w.open(ctx, spec, true)
	if err != nil {
		return Info{}, err
	}
	done()
	leaveAttendant(w.Runner)
	return s.info(Active), nil
}

func leaveAttendant(runs *runner.Runner) {
	if runs.LeaveAttendant == nil {
		return
	}
	if err := runs.LeaveAttendant(); err != nil {
		runs.Warn(nil, "The sweep has no attendant, so once this program has ended, use {Client.Attend}: %v", err)
	}
}

// Get describes a named sweep as it is stored.
func (w Sweeps) Get(name string) (Info, error) {
	s, err := w.read(runstore.Key(name), true)
	if err != nil {
		return Info{}, notFound(name, err)
	}
	return s.storedInfo(), nil
}

func notFound(name string, err error) error {
	if errors.Is(err, errNoSweep) {
		return errs.Errorf("%w: no sweep has the name %.80q", errs.ErrNotFound, name).Hint("{Client.Sweeps} lists them")
	}
	return errs.Errorf("read sweep %q: %w", name, err)
}

// List describes the named sweeps, oldest first. It may return some beside an error.
func (w Sweeps) List() ([]Info, error) {
	keys, listErr := w.Store.SweepKeys(false)
	all, err := wait.Read(keys, func(key string) (Info, bool, error) {
		switch s, err := w.read(key, true); {
		case errors.Is(err, errNoSweep):
			return Info{}, false, nil
		case err != nil:
			return Info{}, false, err
		default:
			return s.storedInfo(), true, nil
		}
	})
	slices.SortFunc(all, func(x, y Info) int { return x.CreatedAt.Compare(y.CreatedAt) })
	return all, errors.Join(listErr, err)
}

// Results returns those of the trials that have been started. The error is only about reading them.
func (w Sweeps) Results(name string) ([]runner.Result, error) {
	s, err := w.read(runstore.Key(name), false)
	if err != nil {
		return nil, notFound(name, err)
	}
	s.queue = slices.DeleteFunc(slices.Clone(s.trials), func(t *trial) bool { return t.result.ID != "" })
	results, _ := s.results(nil, nil)
	return results, nil
}

var errNoSweep = errors.New("there is no such sweep")

// read takes a sweep in without its lock. If brief, it reads no metrics that it can do without.
func (w Sweeps) read(key string, brief bool) (*sweep, error) {
	memory := w.Store.Sweep(key)
	settings, err := memory.Settings()
	if errors.Is(err, fs.ErrNotExist) {
		settings, err = w.settingsFromRuns(memory)
	}
	if err != nil {
		return nil, err
	}
	settings.RetryFailed = false
	s := w.newSweep(Spec{}, settings)
	s.memory, s.plan.Plan, s.brief, s.showsAll = memory, settings.Plan, brief, true
	past, err := s.loadPast()
	if err == nil {
		s.recall(past)
	}
	return s, err
}

// settingsFromRuns is for a sweep of format 1, which stored only its trials' runs.
func (w Sweeps) settingsFromRuns(memory Memory) (settings runstore.Settings, _ error) {
	trials, err := memory.Trials()
	if err != nil {
		return settings, err
	}
	for _, name := range slices.Sorted(maps.Keys(trials)) {
		for _, id := range trials[name].Runs {
			if run, err := w.Runner.Recall(id, nil); err == nil {
				record := run.Record()
				if settings.Name == "" || record.CreatedAt.Before(settings.CreatedAt) {
					settings.Name, settings.CreatedAt, settings.EndedAt = record.Sweep, record.CreatedAt, record.CreatedAt
				}
				settings.Listed = append(settings.Listed, runstore.ListedTrial{Name: name, Env: record.Params})
				break
			}
		}
	}
	if settings.Name == "" {
		return settings, errNoSweep
	}
	return settings, nil
}

func (s *sweep) storedInfo() Info {
	for _, t := range s.trials {
		if t.run != nil {
			s.setState(t, running)
		}
	}
	switch {
	case s.memory.Driven() || s.memory.Detached():
		return s.info(Active)
	case s.settings.EndedAt.IsZero() || s.counts[running] > 0:
		return s.info(Interrupted)
	}
	return s.info(s.endStatus(errorOf(s.settings.Halt)))
}

// Wait returns what Run would, once the sweep has ended. It carries a detached one on while nobody else does.
func (w Sweeps) Wait(ctx context.Context, name string) ([]runner.Result, error) {
	key := runstore.Key(name)
	memory := w.Store.Sweep(key)
	unlock, err := awaitLock(ctx, memory, false)
	if err != nil {
		return nil, errs.Errorf("sweep %q goes on: %w", name, err)
	}
	if memory.Detached() {
		results, err := w.carryOn(ctx, memory)
		if unlock(); memory.Detached() {
			leaveAttendant(w.Runner)
		}
		return results, err
	}
	unlock()
	s, err := w.read(key, false)
	if err != nil {
		return nil, notFound(name, err)
	}
	halt := errorOf(s.settings.Halt)
	if s.settings.EndedAt.IsZero() || slices.ContainsFunc(s.trials, func(t *trial) bool { return t.run != nil }) {
		halt = errs.OfKind(errs.ErrCancelled, "the program that ran the sweep has gone").Hint("its machines may still be billed, so run it again, or use {Sweep.Stop}")
	}
	s.queue = slices.DeleteFunc(slices.Clone(s.trials), func(t *trial) bool { return t.result.ID != "" })
	return s.results(halt, errorOf(s.settings.Problem))
}

// awaitLock can ask the holder to stop. It does so again and again, since a call that is just starting clears the request.
func awaitLock(ctx context.Context, memory Memory, stop bool) (unlock func(), err error) {
	for start := time.Now(); ; {
		if unlock, err = memory.TryLock(); unlock != nil || err != nil {
			return unlock, err
		}
		if stop {
			if err := memory.RequestStop(true); err != nil {
				return nil, err
			}
		}
		if !wait.Sleep(ctx, wait.Backoff(start, time.Second), nil) {
			return nil, sandbox.ContextError(ctx)
		}
	}
}

// carryOn runs a detached sweep, whose lock the caller has.
func (w Sweeps) carryOn(ctx context.Context, memory Memory) ([]runner.Result, error) {
	var spec Spec
	settings, err := memory.Settings()
	if err == nil {
		spec.Run.Env, err = memory.Env()
	}
	if err == nil {
		spec.Sampler, spec.Stopper, err = searchOf(settings)
	}
	s := w.newSweep(spec, settings)
	if s.memory = memory; err == nil {
		s.plan, err = w.Runner.Replan(settings.Plan, settings.Rate)
	}
	var earlier past
	if err == nil {
		earlier, err = s.loadPast()
	}
	if err != nil {
		return nil, s.resumeError(err)
	}
	s.recall(earlier)
	return s.run(ctx, false)
}

// Stop returns once the sweep's trials have been stopped and collected, and its machines released.
func (w Sweeps) Stop(ctx context.Context, name string) error {
	memory := w.Store.Sweep(runstore.Key(name))
	unlock, err := awaitLock(ctx, memory, true)
	if err != nil {
		return errs.Errorf("stop sweep %q: %w", name, err)
	}
	defer unlock()
	// These have no orchestrator, or one that could not collect them.
	runs, _ := w.Runner.Stored(true) // closeMachines tells of a damaged one that may matter
	runs = slices.DeleteFunc(runs, func(run *runner.Run) bool { return run.Record().Sweep != name })
	_, err = wait.Gather(runs, func(run *runner.Run) ([]struct{}, error) {
		_, err := run.Stop(ctx)
		return nil, err
	})
	err = errors.Join(err, w.closeMachines(ctx, memory))
	if settings, readErr := memory.Settings(); readErr == nil && settings.EndedAt.IsZero() {
		settings.Halt = failureOf(errStopped)
		w.Runner.ReleaseSweepInputs(ctx, settings.Plan)
		return errors.Join(err, markEnded(memory, settings))
	}
	return errors.Join(err, memory.Undetach(), memory.RequestStop(false), settleActive(memory))
}
