package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
	"github.com/gpudev-go/gpudev/internal/sweep/report"
)

// Scored is a version with one of its scores.
type Scored struct {
	Name   string
	Number int
	runner.Score
}

// Model is "NAME@3".
func (s Scored) Model() string { return fmt.Sprintf("%s@%d", s.Name, s.Number) }

// Ranking is what an evaluation has found.
type Ranking struct {
	Model        string // the one that the run scored
	Metric       string
	HighestFirst bool
	Rows         []Scored // best first
}

// Evaluates returns the version that a run scores, or "".
func Evaluates(run *runner.Run) string {
	evaluation := run.Record().Plan.Evaluation
	if evaluation == nil {
		return ""
	}
	return Scored{Name: evaluation.Model, Number: evaluation.Version}.Model()
}

// Rank takes the id of an evaluation's run. Unless that has a score, there are no rows. It may return some beside an error.
func (l Library) Rank(ctx context.Context, id string) (Ranking, error) {
	run, err := l.Runner.Open(id, nil)
	if err != nil {
		return Ranking{}, err
	}
	record := run.Record()
	evaluation := record.Plan.Evaluation
	if evaluation == nil {
		return Ranking{}, errs.Invalid("%s is not an evaluation", id)
	}
	ranking := Ranking{Model: Evaluates(run), Metric: cmp.Or(evaluation.Metric, report.DefaultMetric), HighestFirst: evaluation.HighestFirst}
	if !runner.HasScore(&record) {
		return ranking, nil
	}
	recipe := runner.RecipeOf(&record)
	scores, damaged, err := l.scoresBeside(ctx, evaluation, recipe.ID())
	if err != nil {
		return ranking, err
	}
	latest, others := map[string]Scored{}, []Scored{}
	for _, score := range scores {
		if score.Recipe.ID() == recipe.ID() {
			latest[score.Model()] = score
		} else {
			others = append(others, score)
		}
	}
	l.explainOthers(&record, slices.DeleteFunc(others, func(score Scored) bool { _, ranked := latest[score.Model()]; return ranked }))

	rows := slices.SortedFunc(maps.Values(latest), func(a, b Scored) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Number, b.Number)) })
	results, reported, found := make([]runner.Result, len(rows)), map[string]float64{}, false
	for i, row := range rows {
		results[i] = row.Result()
		maps.Copy(reported, results[i].FinalMetrics())
		_, has := results[i].Metric(ranking.Metric)
		found = found || has
	}
	for _, i := range report.Rank(results, ranking.Metric, ranking.HighestFirst) {
		ranking.Rows = append(ranking.Rows, rows[i])
	}
	if evaluation.Metric != "" && !found && len(rows) > 0 {
		return ranking, errors.Join(report.NotReported("evaluation", "EvalSpec.Metric", evaluation.Metric, reported), damaged)
	}
	return ranking, damaged
}

// scoresBeside returns, oldest first, the scores with an id and all those of the evaluated model's name.
// It first adds those of this state folder's runs that the store could not take when they ended.
func (l Library) scoresBeside(ctx context.Context, evaluation *runstore.Evaluation, id string) (scores []Scored, damaged, _ error) {
	models, err := l.Runner.ScoreStore(evaluation)
	if err != nil {
		return nil, nil, err
	}
	read := func() error {
		notes, err := models.FindNotes(ctx, artifact.Model, func(name, key string) bool { return name == evaluation.Model || strings.HasPrefix(key, id+"-") })
		scores, damaged = decodeScores(notes)
		return errs.About("read the scores", err)
	}
	if err := read(); err != nil {
		return nil, nil, err
	}
	added := false
	runs, _ := l.Runner.Stored(false) // a damaged run has no score to add
	for _, run := range runs {
		record := run.Record()
		isKept := func(score Scored) bool { return score.Origin.Run == record.ID && score.Model() == Evaluates(run) }
		if !runner.HasScore(&record) || record.Plan.Evaluation.Store != evaluation.Store || runner.RecipeOf(&record).ID() != id || slices.ContainsFunc(scores, isKept) {
			continue
		}
		if err := run.KeepScore(ctx); err == nil {
			added = true
		} else if !errors.Is(err, errs.ErrNotFound) {
			return nil, nil, err
		}
	}
	if added {
		err = read()
	}
	return scores, damaged, err
}

// decodeScores returns them oldest first, beside the error for those that are damaged.
func decodeScores(notes []artifact.Note) (scores []Scored, damaged error) {
	for _, note := range notes {
		score, err := runner.DecodeScore(note.Data)
		scored := Scored{note.Name.Name, note.Number, score}
		if err == nil {
			scores = append(scores, scored)
		} else {
			damaged = errors.Join(damaged, errs.Errorf("a score of %s %w, and is left out", scored.Model(), err))
		}
	}
	slices.SortStableFunc(scores, func(a, b Scored) int { return a.EndedAt.Compare(b.EndedAt) })
	return scores, damaged
}
