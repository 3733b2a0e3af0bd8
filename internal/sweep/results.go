package sweep

import (
	"errors"
	"maps"
	"math"
	"strconv"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	reports "github.com/gpudev-go/gpudev/internal/sweep/report"
)

// score is a trial's last value of the objective.
type score struct {
	value float64
	found bool
}

func parseScore(text string) score {
	value, err := strconv.ParseFloat(text, 64)
	return score{value, err == nil}
}

// beats is false for a NaN.
func (s *sweep) beats(a, b score) bool {
	return a.found && !math.IsNaN(a.value) && (!b.found || s.signed(a.value) < s.signed(b.value))
}

// takeResult makes an ended run's result the trial's.
func (s *sweep) takeResult(t *trial, record *runstore.Record, result runner.Result) {
	s.takeOutcome(t, record, result)
	var last score
	last.value, last.found = result.Metric(s.metric())
	if t.stored.Scored, t.stored.Score = s.metric(), ""; last.found {
		t.stored.Score = strconv.FormatFloat(last.value, 'g', -1, 64)
	}
	s.noteScore(t, last)
}

func (s *sweep) takeOutcome(t *trial, record *runstore.Record, result runner.Result) {
	if result.Params == nil {
		result.Params = maps.Clone(t.Env)
	}
	t.noteEffort(result)
	t.result, t.finished, t.ranOn = result, record.Finished(), record.RanOn.Sandbox
	t.cut = record.Ended() && record.Problem == nil && record.Unconfirmed == nil && s.cutBySweep(record, result)
	if len(record.Saved) > 0 {
		t.continues = append(t.continues, record.ID)
	}
}

func (s *sweep) noteScore(t *trial, last score) {
	t.score, s.curves.reported = last, s.curves.reported || last.found
	if t.result.Err != nil && (!t.cut || !t.sampled()) || !s.beats(last, score{}) {
		return
	}
	// Of two that tie, the first wins, as in Rank.
	if s.best == nil || s.beats(last, s.best.score) || last == s.best.score && t.index < s.best.index {
		s.best = t
	}
}

// results has one for each listed trial, and for each sampled one that got a run. halt is why some were not started.
func (s *sweep) results(halt, problem error) (results []runner.Result, _ error) {
	failures, queued := []error{}, make(map[*trial]bool, len(s.queue))
	var told, ran bool
	for _, t := range s.queue {
		queued[t] = true
	}
	for _, t := range s.trials {
		result := t.result
		switch {
		case t.run != nil:
			result = t.run.ResultWithin(s.metricsSize())
			t.unbilled += max(t.stored.Costs[result.ID]-result.Spent, 0)
			if halt != nil {
				result.Err = errs.About("it has not been collected", halt)
			}
		case t.sampled() && result.ID == "" && t.spent() == 0:
			continue
		case t.sampled() && (t.cut || queued[t] && runner.MetOwnSpendLimit(halt)):
			if result.ID == "" {
				result = runner.Result{Name: t.Name, Params: t.Env, ExitCode: -1}
			}
			result.Err, result.Stopped = nil, true // the money has run out, as the caller meant it to
		case queued[t] && (!t.sampled() && t.extraRuns == 0 || result.ID == ""):
			if halt == nil {
				continue
			}
			result, told = runner.Refused(t.Name, errs.About("not started", halt)), true
			result.Params = t.Env
		}
		if t.run == nil || t.spent() > result.Spent { // a shared machine is charged only as trials come and go
			result.Spent = t.spent()
		}
		if clone := s.keptClones[t.ranOn]; clone != "" {
			result.Disk = clone
		}
		ran = ran || result.Attempts > 0
		results, failures = append(results, t.withEarlierRuns(result)), append(failures, errs.About("trial "+t.Name, result.Err))
	}
	if !told && (!runner.MetOwnSpendLimit(halt) || !ran) {
		failures = append(failures, errs.About("the sweep ended early", halt))
	}
	if len(results) == 0 && halt == nil && s.exhausted {
		problem = errs.Invalid("{SweepSpec.Sampler} proposed no trial")
	}
	return results, errors.Join(append(failures, problem)...)
}

// checkMetric names the metrics that there are, if trials have succeeded and none has the one that was asked for.
func (s *sweep) checkMetric() error {
	if s.settings.Metric == "" || s.curves.reported || s.counts[succeeded] == 0 {
		return nil
	}
	all := map[string]float64{}
	for _, t := range s.trials {
		maps.Copy(all, t.result.FinalMetrics())
	}
	return reports.NotReported("trial", "SweepSpec.Metric", s.settings.Metric, all)
}
