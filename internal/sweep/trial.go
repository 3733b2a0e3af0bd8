package sweep

import (
	"context"
	"io"
	"path/filepath"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/runner/logtail"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// trial is a Trial with how far it has got.
type trial struct {
	Trial
	earlier   []string    // the runs that earlier calls made for it
	continues []string    // those of them that left a checkpoint
	run       *runner.Run // one of those that is still under way
	underWay  bool
	leftOver  bool // its run was over before this call, and only waits to be collected
	finished  bool
	allowance money.Micros
	cost      money.Micros
	result    runner.Result
}

func (t *trial) refuse(err error) {
	t.result = runner.Refused(t.Name, err)
	t.result.Params = t.Env
}

func (s *sweep) runTrial(ctx context.Context, t *trial) {
	how := runner.Attachment{
		Owns: true, Line: s.line, Stdout: s.prefixed(s.spec.Run.Stdout, t.Name), Stderr: s.prefixed(s.spec.Run.Stderr, t.Name),
	}
	if s.spec.OnTrial != nil {
		how.OnChange = s.report
	}
	run := t.run
	if run == nil {
		var err error
		if run, how.Lock, err = s.createRun(t); err != nil {
			t.refuse(err)
			return
		}
	}
	t.result = run.Attach(ctx, how)

	record := run.Record()
	t.cost, t.underWay = run.Committed(), !record.Ended()
	if t.underWay {
		// Whoever picks it up may spend the rest.
		t.cost = max(t.cost, t.allowance)
	}
	s.inherit(t, &record)
	t.run, t.finished = nil, record.Finished()
}

func (s *sweep) createRun(t *trial) (*runner.Run, *runstore.Lock, error) {
	id, err := s.runner.NewID()
	if err == nil && s.memory != nil {
		err = errs.About("store the run", s.memory.Save(runstore.Trial{Name: t.Name, Runs: append(t.earlier, id)}))
	}
	if err != nil {
		return nil, nil, err
	}
	plan := s.plan.Plan
	plan.Machine.MaxSpend = t.allowance
	if plan.OutputDir != "" {
		plan.OutputDir = filepath.Join(plan.OutputDir, t.Name)
	}
	if base := plan.Machine.Disk; base != "" {
		plan.CloneOf, plan.KeepClone = base, s.spec.KeepDisks
		plan.Machine.Disk, plan.Machine.RequireDisk = runner.CloneName(base, id), true
	}
	record := runstore.Record{ID: id, Name: t.Name, Sweep: s.spec.Name, Params: t.Env, Plan: plan, Continues: t.continues}
	return s.runner.Create(record, s.spec.Run.Env, true, s.spec.Run.Machine.OnEvent)
}

// inherit lets the trial's next run go on from the checkpoint of one that has ended.
func (s *sweep) inherit(t *trial, ended *runstore.Record) {
	if len(ended.Saved) > 0 {
		t.continues = append(t.continues, ended.ID)
	}
}

func (s *sweep) report(info runner.Info) {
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
