package gpudev

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"github.com/gpudev-go/gpudev/internal/runner/logtail"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

func (s *sweep) runTrial(ctx context.Context, trial *sweepTrial) {
	how := attachment{owns: true, line: &s.line}
	run := trial.run
	if run == nil {
		var err error
		if run, how.unlock, err = s.createRun(trial); err != nil {
			trial.refuse(err)
			return
		}
	}
	run.onEvent = s.spec.Run.Spec.OnEvent
	how.stdout, how.stderr = s.prefixed(s.spec.Run.Stdout, trial.Name), s.prefixed(s.spec.Run.Stderr, trial.Name)
	if s.spec.OnTrial != nil {
		how.onChange = s.report
	}
	trial.result, _ = run.attach(ctx, how)

	record := run.snapshot()
	trial.cost, trial.underWay = run.usage(&record).committed, !record.Ended()
	if trial.underWay {
		// Whoever picks it up may spend the rest.
		trial.cost = max(trial.cost, trial.allowance)
	}
	s.inherit(trial, &record)
	trial.run, trial.finished = nil, record.Finished()
}

func (s *sweep) createRun(trial *sweepTrial) (_ *Run, unlock func(), _ error) {
	folder, err := s.client.runs().NewFolder()
	if err == nil && s.spec.Name != "" {
		err = s.client.runs().Sweep(s.spec.Name).Save(runstore.Trial{
			Name: trial.Name, Work: s.work(trial), Runs: append(trial.earlier, folder.ID),
		})
	}
	if err != nil {
		return nil, nil, fmt.Errorf("store the run: %w", err)
	}
	plan := s.plan
	plan.Machine.MaxSpend = trial.allowance
	if plan.OutputDir != "" {
		plan.OutputDir = filepath.Join(plan.OutputDir, trial.Name)
	}
	if base := plan.Machine.Disk; base != "" {
		plan.CloneOf, plan.KeepClone = base, s.spec.KeepDisks
		plan.Machine.Disk, plan.Machine.RequireDisk = cloneName(base, folder.ID), true
	}
	env := map[string]string{"GPUDEV_TRIAL": trial.Name}
	maps.Copy(env, s.spec.Run.Env)
	maps.Copy(env, trial.Env)
	record := &runstore.Record{Name: trial.Name, Sweep: s.spec.Name, Params: trial.Env, Plan: plan, Continues: trial.continues}
	return s.client.createRun(folder, record, env, nil)
}

// work identifies what a trial computes. The template's variables are left out, since keys get replaced.
func (s *sweep) work(trial *sweepTrial) string {
	parts := []string{s.plan.Command, s.plan.Entry}
	for _, name := range slices.Sorted(maps.Keys(trial.Env)) {
		parts = append(parts, name, trial.Env[name])
	}
	return runstore.Key(parts...)
}

// resume takes the sweep's lock, and in what earlier calls did and spent.
func (s *sweep) resume() (unlock func(), err error) {
	memory := s.client.runs().Sweep(s.spec.Name)
	if unlock, err = memory.TryLock(); err != nil {
		return nil, err
	}
	if unlock == nil {
		return nil, fmt.Errorf("%w: sweep %q is running already; wait for it, or choose another SweepSpec.Name", ErrInvalid, s.spec.Name)
	}
	if err := s.recall(memory); err != nil {
		unlock()
		return nil, fmt.Errorf("resume sweep %q: %w", s.spec.Name, err)
	}
	return unlock, nil
}

func (s *sweep) recall(memory runstore.Sweep) error {
	known, err := memory.Trials()
	if err != nil {
		return err
	}
	wanted := make(map[string]*sweepTrial, len(s.trials))
	for _, trial := range s.trials {
		wanted[trial.Name] = trial
	}
	for name, past := range known {
		trial := wanted[name]
		if trial == nil {
			trial = &sweepTrial{} // no longer listed, but its money is spent all the same
		} else if past.Work != s.work(trial) {
			return fmt.Errorf("%w: trial %s ran with another command or other variables; choose a new SweepSpec.Name", ErrInvalid, name)
		}
		trial.earlier = past.Runs
		for _, id := range past.Runs {
			if err := s.recallRun(trial, id); err != nil {
				return err
			}
		}
	}
	for _, trial := range s.trials {
		if trial.finished {
			if s.spec.OnTrial != nil {
				s.report(trial.run.Info())
			}
			trial.result, trial.run = trial.run.result(), nil
		}
	}
	return nil
}

func (s *sweep) recallRun(trial *sweepTrial, id string) error {
	folder, valid := s.client.runs().Folder(id)
	run, err := s.client.openRun(folder)
	if !valid || errors.Is(err, fs.ErrNotExist) {
		return nil // a crash came before it was stored
	}
	if err != nil {
		return err
	}
	record := run.snapshot()
	committed := run.usage(&record).committed
	switch {
	case !record.Ended() && record.Plan.Machine.MaxSpend == 0 && s.budget.Limit > 0:
		return fmt.Errorf("%w: %s was started without a limit; stop it, or resume without SweepSpec.MaxSpend", ErrInvalid, id)
	case !record.Ended():
		committed = max(committed, record.Plan.Machine.MaxSpend)
		trial.run, trial.underWay, trial.allowance = run, true, committed
	case record.Finished():
		trial.run, trial.finished = run, true
	default:
		s.inherit(trial, &record)
	}
	s.budget.Charge(committed)
	return nil
}

// inherit lets the trial's next run go on from the checkpoint of one that has ended.
func (s *sweep) inherit(trial *sweepTrial, ended *runstore.Record) {
	if len(ended.Saved) > 0 && ended.Plan.Checkpoint == s.plan.Checkpoint {
		trial.continues = append(trial.continues, ended.ID)
	}
}

func (s *sweep) report(info RunInfo) {
	s.turn.Lock()
	defer s.turn.Unlock()
	s.spec.OnTrial(info)
}

func (s *sweep) prefixed(to io.Writer, name string) io.Writer {
	if to == nil {
		return nil
	}
	return &logtail.Prefixer{Prefix: "[" + name + "] ", To: to, Turn: &s.turn}
}
