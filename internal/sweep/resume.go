package sweep

import (
	"errors"
	"io/fs"
	"maps"
	"slices"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// Memory is what a named sweep keeps between calls. runstore.Sweep documents the methods.
type Memory interface {
	TryLock() (unlock func(), _ error)
	Trials() (map[string]runstore.Trial, error)
	Save(trial runstore.Trial) error
}

// work identifies what a trial computes. The template's variables are left out, since keys get replaced.
func (s *sweep) work(t *trial) string {
	parts := []string{s.plan.Command, s.plan.Entry}
	for _, name := range slices.Sorted(maps.Keys(t.Env)) {
		parts = append(parts, name, t.Env[name])
	}
	return runstore.Key(parts...)
}

// resume takes the sweep's lock, and in what earlier calls did and spent.
func (s *sweep) resume() (unlock func(), err error) {
	if unlock, err = s.memory.TryLock(); err != nil {
		return nil, err
	}
	if unlock == nil {
		return nil, errs.Invalid("sweep %q is running already", s.spec.Name).Hint("wait for it, or choose another {SweepSpec.Name}")
	}
	if err := s.recall(); err != nil {
		unlock()
		return nil, errs.Errorf("resume sweep %q: %w", s.spec.Name, err)
	}
	return unlock, nil
}

func (s *sweep) recall() error {
	known, err := s.memory.Trials()
	if err != nil {
		return err
	}
	wanted := make(map[string]*trial, len(s.trials))
	for _, t := range s.trials {
		wanted[t.Name] = t
	}
	for name, past := range known {
		t := wanted[name]
		if t == nil {
			t = &trial{} // no longer listed, but its money is spent all the same
		} else if past.Work != s.work(t) {
			return errs.Invalid("trial %s ran with another command or other variables", name).Hint("choose a new {SweepSpec.Name}")
		}
		t.earlier = past.Runs
		for _, id := range past.Runs {
			if err := s.recallRun(t, id); err != nil {
				return err
			}
		}
	}
	for _, t := range s.trials {
		if t.finished {
			if s.spec.OnTrial != nil {
				s.report(t.run.Info())
			}
			t.result, t.run = t.run.Result(), nil
		}
	}
	return nil
}

func (s *sweep) recallRun(t *trial, id string) error {
	run, err := s.runner.Open(id, s.spec.Run.Machine.OnEvent)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // a crash came before it was stored
	}
	if err != nil {
		return err
	}
	record, committed := run.Record(), run.Committed()
	switch {
	case !record.Ended() && record.Plan.Machine.MaxSpend == 0 && s.budget.Limit > 0:
		return errs.Invalid("%s was started without a limit", id).Hint("stop it, or resume without {SweepSpec.MaxSpend}")
	case !record.Ended():
		committed = max(committed, record.Plan.Machine.MaxSpend)
		t.run, t.underWay, t.allowance = run, true, committed
	case record.Finished():
		t.run, t.finished = run, true
	default:
		s.inherit(t, &record)
	}
	s.budget.Charge(committed)
	return nil
}
