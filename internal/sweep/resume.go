package sweep

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

func (s *sweep) resumeError(err error) error {
	return errs.Errorf("resume sweep %q: %w", s.settings.Name, err)
}

// past is what earlier calls have left.
type past struct {
	runs     []pastRun // each trial's in order
	machines []runstore.Machine
}

type pastRun struct {
	*runner.Run
	trial *trial // without a name if it is no longer wanted; its money is spent all the same
}

// loadPast adds the trials that were sampled before.
func (s *sweep) loadPast() (p past, _ error) {
	if !s.named() {
		return p, nil
	}
	known, err := s.memory.Trials()
	if err != nil {
		return p, err
	}
	runs, variables := map[string][]*runner.Run{}, map[string]map[string]string{}
	for name, stored := range known {
		variables[name] = stored.Params
		for _, id := range stored.Runs {
			if run, err := s.runner.Recall(id, s.spec.Run.Machine.OnEvent); err == nil {
				runs[name], variables[name] = append(runs[name], run), run.Record().Params
			} else if !errors.Is(err, fs.ErrNotExist) { // as when a crash came before it was stored
				return p, err
			}
		}
	}
	s.keepNames(variables)
	listed := make(map[string]*trial, len(s.trials))
	for _, t := range s.trials {
		listed[t.Name] = t
	}
	inOrder := func(x, y runstore.Trial) int {
		return cmp.Or(cmp.Compare(x.Sampled, y.Sampled), cmp.Compare(x.Name, y.Name))
	}
	for _, stored := range slices.SortedFunc(maps.Values(known), inOrder) {
		t := listed[stored.Name]
		switch {
		case t != nil:
		case stored.Sampled > 0 && s.settings.Samples, s.showsAll:
			t = &trial{Trial: Trial{Name: stored.Name, Env: variables[stored.Name]}}
			s.add(t)
		default:
			t = &trial{}
			s.unshown = append(s.unshown, t)
		}
		t.stored, s.proposals, s.names[strings.ToLower(stored.Name)] = stored, max(s.proposals, stored.Sampled), true
		for _, run := range runs[stored.Name] {
			p.runs = append(p.runs, pastRun{run, t})
		}
	}
	p.machines, err = s.memory.Machines()
	return p, err
}

// reuseCode gives the template the snapshot that the sweep's earlier trials ran.
func (s *sweep) reuseCode(past []pastRun, template *runner.Spec) runner.Reuse {
	reuse := runner.Reuse{Who: fmt.Sprintf("Sweep %q", s.settings.Name), Hint: errs.Sprintf("A new {SweepSpec.Name} runs that as it is now")}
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
		if binds(&record) {
			template.KnownInputs = record.Plan.Inputs
		}
	}
	if unknown {
		s.runner.Notice(template.Machine.OnEvent, "%s has trials from a release that stored neither their code nor {RunSpec.Env}, so a change to those is not noticed", reuse.Who)
	}
	return reuse
}

// checkPast refuses a call that could not go on from the earlier ones.
func (s *sweep) checkPast(past []pastRun) error {
	for _, run := range past {
		record := run.Record()
		if binds(&record) {
			if err := s.checkSame(&record, run.trial); err != nil {
				return err
			}
		}
		switch shared := record.Plan.LentBy != ""; {
		case record.Ended():
		case shared && (!s.settings.Reuse || run.trial.Name == ""):
			return errs.Invalid("%s is under way on a shared machine, and this call has no place for it", record.ID).
				Hint("stop the sweep first, or resume it with that trial and {SweepSpec.Reuse}")
		case !shared && record.Plan.Machine.MaxSpend == 0 && s.ledger.limit > 0:
			return errs.Invalid("%s was started without a limit", record.ID).Hint("stop it, or resume without {SweepSpec.MaxSpend}")
		}
	}
	return nil
}

// recall takes in what earlier calls did and spent.
func (s *sweep) recall(p past) {
	seen := map[string]bool{}
	for _, machine := range p.machines {
		seen[machine.ID] = true
	}
	for _, t := range slices.Concat(s.unshown, s.trials) {
		for name, storage := range t.stored.Kept {
			s.ledger.kept.add(name, storage)
		}
	}
	results := s.readResults(p.runs)
	for i, run := range p.runs {
		seen[run.ID()] = true
		s.recallCost(run.trial, run.Run)
		if run.trial.Name != "" {
			s.recallRun(run.trial, run.Run, results[i])
		}
	}
	for _, t := range slices.Concat(s.unshown, s.trials) {
		for id, cost := range t.stored.Costs {
			if !seen[id] { // its folder has been deleted
				s.ledger.close(nil, cost, cost)
			}
		}
		if t.finished {
			t.progress = nil
		}
	}
	s.recallMachines(p.machines)
}

// readResults parses several runs' metrics at once. It has a zero result for a run that has not ended, or is not shown.
func (s *sweep) readResults(runs []pastRun) []runner.Result {
	results, _ := wait.Read(runs, func(run pastRun) (result runner.Result, _ bool, _ error) {
		switch record := run.Record(); {
		case run.trial.Name == "" || !record.Ended():
		case s.brief:
			result = run.Outcome()
		default:
			result = run.ResultWithin(s.metricsSize())
		}
		return result, true, nil
	})
	return results
}

func (s *sweep) recallCost(t *trial, run *runner.Run) {
	record := run.Record()
	if record.Plan.LentBy != "" {
		return
	}
	s.keepCloneOf(t, &record)
	spent, committed := run.Spent(), run.Committed()
	if !record.Ended() {
		committed = max(committed, record.Plan.Machine.MaxSpend, t.stored.Costs[record.ID])
	}
	if t.stored.Costs[record.ID] != committed {
		t.setCost(record.ID, committed)
		t.unstored = true
	}
	if record.Ended() || t.Name == "" {
		t.unbilled += committed - spent
		s.ledger.close(nil, spent, committed)
		return
	}
	if t.account = s.ledger.openAccount(committed, &ownMachines{s, t}); record.Plan.Machine.MaxSpend == 0 {
		t.account.held = 0
	}
	t.account.capped = record.Plan.SpendCeiling == 0
}

func (s *sweep) recallRun(t *trial, run *runner.Run, result runner.Result) {
	record := run.Record()
	if s.follow(t, run); s.searches() {
		s.readProgress(t, t.progress, record.Ended(), false)
	}
	if !record.Ended() {
		t.run, t.finished = run, false
		s.setState(t, waiting)
		return
	}
	if s.brief {
		s.takeOutcome(t, &record, result)
		last := parseScore(t.stored.Score)
		if t.stored.Scored != s.metric() {
			last.value, last.found = run.Metric(s.metric())
		}
		s.noteScore(t, last)
	} else {
		s.takeResult(t, &record, result)
	}
	switch state := s.stateOf(&record, result); {
	case record.EndedAt.After(s.settings.CalledAt):
		// Another process has run this part of the same call.
		s.noteFirst(t)
		s.conclude(t, state)
		t.finished = t.finished || state == failed
	case state == failed && s.settings.RetryFailed:
		t.finished = false
		fallthrough
	default:
		s.setState(t, state)
	}
	if t.state == succeeded {
		s.noteTime(billedTime(&record))
	}
	if t.finished && s.spec.OnTrial != nil {
		t.earlier = run
	}
}

func billedTime(record *runstore.Record) (sum time.Duration) {
	for _, bill := range record.Bills {
		sum += bill.Time
	}
	for _, attempt := range record.Attempts {
		sum += attempt.Tenancy.Time(record.EndedAt)
	}
	return sum
}

// reportFinished tells the caller of the trials that earlier calls finished, and stores what has been learnt of their costs.
func (s *sweep) reportFinished() {
	for _, t := range slices.Concat(s.unshown, s.trials) {
		if t.earlier != nil && t.finished {
			s.report(t.earlier.Info())
		}
		if t.earlier = nil; t.unstored {
			s.storeOrWarn(t)
		}
	}
}
