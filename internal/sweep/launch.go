package sweep

import (
	"errors"
	"io"
	"path/filepath"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/runner/logtail"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

func (s *sweep) launch(t *trial) {
	s.launched = append(s.launched, t)
	s.chargeOwed(t)
	s.conclude(t, running)
	s.noteFirst(t)
	how := runner.Attachment{
		Owns: s.owns, Line: s.line, Peers: s.peers(), MetricsSize: s.metricsSize(),
		Stdout: s.prefixed(s.spec.Run.Stdout, t.Name), Stderr: s.prefixed(s.spec.Run.Stderr, t.Name),
	}
	if s.spec.OnTrial != nil {
		how.OnChange = s.report
	}
	if s.followsMetrics() {
		how.OnMetrics = func() { s.readMetrics(t, false) }
	}
	t.began = time.Time{}
	if t.account == nil && s.settings.Reuse {
		how.Lender = s.fleet.lenderFor(t)
	} else if account := t.account; account != nil {
		if t.run == nil {
			t.began = time.Now()
		}
		how.Limit = func() money.Micros {
			s.mu.Lock()
			defer s.mu.Unlock()
			return account.held - account.pending
		}
	}
	go s.runTrial(t, t.run, how)
}

// metricsSize keeps the results of any number of trials to about the size of one run's.
func (s *sweep) metricsSize() int64 {
	return min(max(runner.MaxMetricsSize/int64(max(len(s.trials), s.settings.MaxTrials, 1)), 2<<10), 256<<10)
}

// runTrial takes a run to its end, or a new one if that is nil.
func (s *sweep) runTrial(t *trial, run *runner.Run, how runner.Attachment) {
	if run == nil {
		var err error
		if run, how.Lock, err = s.createRun(t, how); err != nil {
			s.locked(func() {
				s.endTrial(t, nil, runner.Refused(t.Name, err))
				s.halt = errors.Join(s.halt, err)
			})
			return
		}
	}
	result := run.Attach(s.ctx, how)
	if s.searches() {
		s.readMetrics(t, true)
	}
	s.locked(func() { s.endTrial(t, run, result) })
}

func (s *sweep) createRun(t *trial, how runner.Attachment) (*runner.Run, *runstore.Lock, error) {
	id, err := s.runner.NewID()
	if err != nil {
		return nil, nil, err
	}
	plan := s.plan.Plan
	if plan.Machine.MaxSpend = s.settings.Each; how.Limit != nil && s.settings.Each == 0 {
		plan.Machine.MaxSpend, plan.SpendCeiling = how.Limit(), s.ledger.limit
	}
	if plan.OutputDir != "" {
		plan.OutputDir = filepath.Join(plan.OutputDir, t.Name)
	}
	if plan.CloneOf != "" && plan.LentBy == "" {
		plan.Machine.Disk, plan.Machine.RequireDisk = runner.CloneName(plan.CloneOf, id), true
	}
	s.mu.Lock()
	t.stored.Runs, t.stored.Params = append(t.stored.Runs, id), t.Env
	err = s.store(t)
	s.mu.Unlock()
	if err != nil {
		return nil, nil, errs.About("store the run", err)
	}
	record := runstore.Record{ID: id, Name: t.Name, Sweep: s.settings.Name, SweepID: s.id, Params: t.Env, Plan: plan, Continues: t.continues}
	if !s.named() {
		record.Objective = runstore.Objective{Metric: s.settings.Metric, HighestFirst: s.settings.HighestFirst}
	}
	run, lock, err := s.runner.Create(record, s.spec.Run.Env, true, s.spec.Run.Machine.OnEvent)
	if err != nil {
		return nil, nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	t.run = run
	s.follow(t, run)
	if t.account != nil && t.account.held > 0 {
		// Only now, or a crash before the run was stored would count as money spent.
		s.warnUnstored(t.account.payee.book(t.account.held))
	}
	if s.stopping {
		_ = run.RequestStop()
	}
	return run, lock, nil
}

// endTrial takes in a run that has returned, or nil for one that could not be stored.
func (s *sweep) endTrial(t *trial, run *runner.Run, result runner.Result) {
	s.launched = slices.DeleteFunc(s.launched, func(other *trial) bool { return other == t })
	var record runstore.Record
	if run != nil {
		record = run.Record()
	}
	underWay := run != nil && !record.Ended()
	cutByDeadline := t.account != nil && t.account.unmoving && len(record.Saved) > 0
	if t.lender != nil {
		cutByDeadline = t.lender.close(underWay, len(record.Saved) > 0)
	}
	s.closeAccount(t, run, result.Spent)
	s.keepCloneOf(t, &record)
	s.meetFolderLimit(t, result.Err)
	if !t.began.IsZero() && t.lender == nil && len(record.Bills) > 0 {
		t.began = time.Now().Add(-billedTime(&record)) // its wait for a machine cost nothing
	}
	// These are as if they had been collected before this call.
	leftOver := t.leftOver || t.pickedUp && errors.Is(result.Err, errs.ErrCancelled)
	withdrawn := t.withdrawn && errors.Is(result.Err, errs.ErrCancelled)
	t.run, t.account, t.lender, t.leftOver, t.pickedUp, t.withdrawn = nil, nil, nil, false, false, false

	s.takeResult(t, &record, result)
	s.conclude(t, s.stateOf(&record, result))
	s.storeOrWarn(t)
	atLimit := runner.MetOwnSpendLimit(result.Err) || errors.Is(result.Err, errs.ErrExpired)
	switch again := !underWay && !t.finished && s.ctx.Err() == nil && !s.stopping; {
	case underWay:
		s.kept++
	case again && (leftOver || withdrawn), again && atLimit && cutByDeadline && t.extraRuns < s.plan.Restarts:
		if !leftOver && !withdrawn {
			t.extraRuns++
		}
		s.conclude(t, waiting)
		s.queue = slices.Insert(s.queue, 0, t)
		s.topUp() // before it takes its money again
		return
	case s.cutBySweep(&record, result):
		s.cutAfter = max(s.cutAfter, billedTime(&record), time.Second)
	}
	t.progress = nil
	if t.state == failed && result.Attempts == 0 {
		s.unstarted++
	} else {
		s.unstarted = 0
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
