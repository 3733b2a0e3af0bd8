package dashboard

import (
	"cmp"
	"errors"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/sweep"
	"github.com/gpudev-go/gpudev/internal/sweep/report"
)

// rankedInList is how many trials of the newest unnamed sweeps a list reads the metrics of. Nothing stores their scores.
const rankedInList = 2000

var sweepID = regexp.MustCompile(`^sweep-[a-z2-7]{10}$`)

func (s *Server) settings(name string) (runstore.Settings, error) {
	return s.client.Sweeps.Store.Sweep(runstore.Key(name)).Settings()
}

// isUnnamed tells an id from a name.
func (s *Server) isUnnamed(key string) bool {
	if !sweepID.MatchString(key) {
		return false
	}
	_, err := s.settings(key)
	return errors.Is(err, fs.ErrNotExist)
}

// storedSweep is a sweep with the trials that have a run.
type storedSweep struct {
	SweepRow
	trials  []*trial // as in its results, until it is ranked
	problem error
}

// trial is one of them, by its latest run.
type trial struct {
	run     *runner.Run
	info    runner.Info
	spent   money.Micros // by all its runs
	err     error
	metrics map[string]float64 // once it is ranked
	value   *Number
}

func newSweepRow(info sweep.Info) SweepRow {
	row := SweepRow{
		Key: info.Name, Name: info.Name, Status: string(info.Status), Metric: info.Metric, HighestFirst: info.HighestFirst, Planned: info.Planned,
		Running: info.Running, Succeeded: info.Succeeded, Stopped: info.Stopped, Failed: info.Failed,
		Best: info.Best, Spent: info.Spent.Dollars(), MaxSpend: info.MaxSpend.Dollars(), CreatedAt: info.CreatedAt,
	}
	if info.Best != "" {
		row.BestValue = new(Number(info.BestValue))
	}
	return row
}

func (r request) sweepList() (SweepList, error) {
	named, sweepsErr := r.client.Sweeps.List()
	runs, runsErr := r.client.Runs.Stored(false)
	byKey := map[string][]*runner.Run{}
	for _, run := range runs {
		if key := new(run.Record()).SweepKey(); key != "" {
			byKey[key] = append(byKey[key], run)
		}
	}
	rows := []SweepRow{}
	for _, info := range named {
		rows = append(rows, r.namedRow(info, byKey[info.Name]))
		delete(byKey, info.Name)
	}
	var others []storedSweep
	for key, runs := range byKey {
		others = append(others, r.sweepOfRuns(key, runs))
	}
	slices.SortFunc(others, func(a, b storedSweep) int { return newestFirst(a.SweepRow, b.SweepRow) })
	room := rankedInList
	for _, other := range others {
		if room -= len(other.trials); room >= 0 {
			r.rank(&other)
		}
		rows = append(rows, other.SweepRow)
	}
	slices.SortFunc(rows, newestFirst)
	return SweepList{Sweeps: rows, Problems: r.problems(sweepsErr, runsErr)}, nil
}

// namedRow counts running trials for the best too, as the sweep's own view does.
func (r request) namedRow(info sweep.Info, runs []*runner.Run) SweepRow {
	if info.Running > 0 {
		if stored, err := r.namedSweep(info.Name); err == nil {
			r.rank(&stored)
			return stored.SweepRow
		}
	}
	row := newSweepRow(info)
	row.Best = r.text(nil, info.Best)
	if i := slices.IndexFunc(runs, func(run *runner.Run) bool { return run.Record().Name == info.Best }); i >= 0 {
		row.Best = r.name(new(runs[i].Record()))
	}
	return row
}

func newestFirst(a, b SweepRow) int {
	return cmp.Or(b.CreatedAt.Compare(a.CreatedAt), strings.Compare(a.Key, b.Key))
}

// readSweep falls back on the runs' own records, so that one damaged file hides no other trial.
func (r request) readSweep(key string) (storedSweep, error) {
	var namedErr error
	if !r.isUnnamed(key) {
		stored, err := r.namedSweep(key)
		if namedErr = err; err == nil {
			return stored, nil
		}
	}
	runs, runsErr := r.client.Runs.Stored(false)
	if runs = trialsOf(key, runs); len(runs) == 0 {
		return storedSweep{}, cmp.Or(namedErr, noSuchSweep(key))
	}
	stored := r.sweepOfRuns(key, runs)
	stored.problem = cmp.Or(runsErr, namedErr)
	return stored, nil
}

func trialsOf(key string, runs []*runner.Run) (trials []*runner.Run) {
	for _, run := range runs {
		if key != "" && new(run.Record()).SweepKey() == key {
			trials = append(trials, run)
		}
	}
	return trials
}

func noSuchSweep(key string) error {
	return errs.OfKind(errs.ErrNotFound, "no run belongs to the sweep %.80q; they may have been pruned", key)
}

func (r request) namedSweep(name string) (storedSweep, error) {
	info, results, err := r.client.Sweeps.Outcomes(name)
	if err != nil {
		return storedSweep{}, err
	}
	stored := storedSweep{SweepRow: newSweepRow(info)}
	for _, result := range results {
		// One that has no run, or has just lost it, has nothing to show.
		if run, err := r.client.Runs.Recall(result.ID, nil); err == nil {
			info, _ := r.info(run, true)
			stored.trials = append(stored.trials, &trial{run: run, info: info, spent: result.Spent, err: result.Err})
		}
	}
	return stored, nil
}

// sweepOfRuns takes at least one, oldest first.
func (r request) sweepOfRuns(key string, runs []*runner.Run) storedSweep {
	first := runs[0].Record()
	objective, driven := first.Objective, r.client.Sweeps.UnnamedDriven(key)
	if first.Sweep != "" {
		settings, _ := r.settings(key) // the caller tells of the damage
		memory := r.client.Sweeps.Store.Sweep(runstore.Key(key))
		objective, driven = runstore.Objective{Metric: settings.Metric, HighestFirst: settings.HighestFirst}, memory.Driven() || memory.Detached()
	}
	stored := storedSweep{SweepRow: SweepRow{
		Key: key, Name: first.Sweep, Status: string(sweep.Ended), CreatedAt: first.CreatedAt,
		Metric: cmp.Or(objective.Metric, report.DefaultMetric), HighestFirst: objective.HighestFirst,
	}}
	byName, spent := map[string]*trial{}, money.Micros(0)
	for _, run := range runs {
		info, _ := r.info(run, false)
		t := byName[info.Record.Name]
		if t == nil {
			t = &trial{}
			byName[info.Record.Name], stored.trials = t, append(stored.trials, t)
		}
		t.run, t.info, t.err, t.spent, spent = run, info, run.Outcome().Err, t.spent+info.Spent, spent+info.Spent
	}
	stored.Spent = spent.Dollars()
	for _, t := range stored.trials {
		switch t.info.Status {
		case runner.Succeeded:
			stored.Succeeded++
		case runner.Failed:
			stored.Failed++
		case runner.Stopped:
			stored.Stopped++
		default:
			stored.Running++
		}
	}
	switch {
	case driven:
		stored.Status = string(sweep.Active)
	case stored.Running > 0:
		stored.Status = string(sweep.Interrupted)
	case errors.Is(stored.trials[len(stored.trials)-1].err, errs.ErrCancelled):
		stored.Status = string(sweep.Stopped)
	}
	return stored
}
