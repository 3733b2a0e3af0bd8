package sweep

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// Memory is what a named sweep keeps between calls. runstore.Sweep documents the methods.
type Memory interface {
	TryLock() (unlock func(), _ error)
	Trials() (map[string]runstore.Trial, error)
	Save(trial runstore.Trial) error
}

func (s *sweep) lock() (unlock func(), err error) {
	if unlock, err = s.memory.TryLock(); unlock == nil && err == nil {
		err = errs.Invalid("sweep %q is running already", s.spec.Name).Hint("wait for it, or choose another {SweepSpec.Name}")
	}
	return unlock, err
}

func (s *sweep) resumeError(err error) error {
	return errs.Errorf("resume sweep %q: %w", s.spec.Name, err)
}

// pastRun is a run that an earlier call made.
type pastRun struct {
	*runner.Run
	trial *trial // without a name if it is no longer listed; its money is spent all the same
}

// loadPast keeps the order of each trial's runs.
func (s *sweep) loadPast() (past []pastRun, _ error) {
	if s.memory == nil {
		return nil, nil
	}
	known, err := s.memory.Trials()
	if err != nil {
		return nil, err
	}
	wanted := make(map[string]*trial, len(s.trials))
	for _, t := range s.trials {
		wanted[t.Name] = t
	}
	for _, name := range slices.Sorted(maps.Keys(known)) {
		t := cmp.Or(wanted[name], &trial{})
		t.earlier = known[name].Runs
		for _, id := range t.earlier {
			if run, err := s.runner.Open(id, s.spec.Run.Machine.OnEvent); err == nil {
				past = append(past, pastRun{run, t})
			} else if !errors.Is(err, fs.ErrNotExist) { // as when a crash came before it was stored
				return nil, err
			}
		}
	}
	return past, nil
}

// reuseCode gives the template the snapshot that the sweep's earlier trials ran.
func (s *sweep) reuseCode(past []pastRun, template *runner.Spec) runner.Reuse {
	reuse := runner.Reuse{Who: fmt.Sprintf("Sweep %q", s.spec.Name), Hint: errs.Sprintf("A new {SweepSpec.Name} runs that as it is now")}
	unknown, latest := false, time.Time{}
	for _, run := range past {
		record := run.Record()
		if !slices.Contains(reuse.Outputs, record.Plan.OutputRoot) {
			reuse.Outputs = append(reuse.Outputs, record.Plan.OutputRoot)
		}
		switch was := record.Plan; {
		case !binds(&record) || was.Dir == "":
		case was.Code.Snapshot == "":
			unknown = true
		case template.Code.Snapshot == "" || record.CreatedAt.After(latest):
			template.Code, template.Withhold, reuse.Dir, latest = was.Code, was.Withhold, was.Dir, record.CreatedAt
		}
	}
	if unknown {
		s.runner.Notice(template.Machine.OnEvent, "%s has trials from a release that stored neither their code nor {RunSpec.Env}, so a change to those is not noticed", reuse.Who)
	}
	return reuse
}

// recall takes in what earlier calls did and spent.
func (s *sweep) recall(past []pastRun) error {
	for _, run := range past {
		if record := run.Record(); binds(&record) {
			if err := s.checkSame(&record, run.trial); err != nil {
				return err
			}
		}
		if err := s.recallRun(run.trial, run.Run); err != nil {
			return err
		}
	}
	return nil
}

func (s *sweep) takeFinished() {
	for _, t := range s.trials {
		if t.finished {
			if s.spec.OnTrial != nil {
				s.report(t.run.Info())
			}
			t.result, t.run = t.run.Result(), nil
		}
	}
}

func (s *sweep) recallRun(t *trial, run *runner.Run) error {
	record, committed := run.Record(), run.Committed()
	switch {
	case !record.Ended() && record.Plan.Machine.MaxSpend == 0 && s.budget.Limit > 0:
		return errs.Invalid("%s was started without a limit", record.ID).Hint("stop it, or resume without {SweepSpec.MaxSpend}")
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
