package runner

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
)

const (
	// ModelInput is where an evaluation finds its model.
	ModelInput = "model"

	maxScoreValue = 256 << 10
	scoreTimeout  = time.Minute
)

// Score is an evaluation's result, as it is kept with a version. Its JSON is part of the state format.
type Score struct {
	Recipe  Recipe          `json:"recipe"`
	Tree    store.Hash      `json:"tree,omitzero"` // of the code, in the state folder that ran it
	EndedAt time.Time       `json:"ended_at"`
	Origin  artifact.Origin `json:"origin"`
	Value   json.RawMessage `json:"value,omitempty"`
	Last    json.RawMessage `json:"last"` // an object with the last value of each metric, as it was written
}

// Recipe is all that decides a score, beside the model.
type Recipe struct {
	Snapshot string            `json:"snapshot,omitempty"`
	Command  string            `json:"command,omitempty"`
	Entry    string            `json:"entry,omitempty"`
	Args     map[string]string `json:"args,omitempty"`
	Params   map[string]string `json:"params,omitempty"`
	Setup    string            `json:"setup,omitempty"`  // a hash, since it may hold a token
	Inputs   map[string]string `json:"inputs,omitempty"` // digests
	Image    string            `json:"image,omitempty"`
	Ref      string            `json:"ref,omitempty"`
	Disk     string            `json:"disk,omitempty"`
	Secrets  []string          `json:"secrets,omitempty"` // names
	Env      map[string]string `json:"env,omitempty"`     // see runstore.Evaluation
}

// RecipeOf takes the record of an evaluation.
func RecipeOf(record *runstore.Record) Recipe {
	plan := record.Plan
	recipe := Recipe{
		Snapshot: plan.Code.Snapshot, Command: HidePrivate(record, plan.Command), Entry: plan.Entry, Args: hidePrivateInArgs(record, plan.Args), Params: record.Params, Inputs: map[string]string{},
		Image: plan.Machine.Image, Ref: plan.Machine.Ref, Disk: plan.Machine.Disk, Secrets: plan.Secrets, Env: plan.Evaluation.Env,
	}
	if plan.Setup != "" {
		recipe.Setup = shortHash([]byte(plan.Setup))
	}
	for name, input := range plan.Inputs {
		if name != ModelInput {
			recipe.Inputs[name] = input.Digest
		}
	}
	return recipe
}

// ID is the same for scores that may be ranked together. It starts the keys of their notes.
func (r Recipe) ID() string {
	text, _ := json.Marshal(r) // it holds only strings
	return shortHash(text)
}

func shortHash(text []byte) string { return store.Hash(sha256.Sum256(text)).String()[:16] }

// Result has what Result.Metric needs.
func (s Score) Result() Result { return Result{Value: s.Value, Metrics: []json.RawMessage{s.Last}} }

// sealedScore has a hash, since a changed digit would still be JSON.
type sealedScore struct {
	Score json.RawMessage `json:"score"`
	Hash  store.Hash      `json:"sha256"`
}

// DecodeScore reads a note of a model, or returns store.ErrDamaged.
func DecodeScore(note []byte) (score Score, _ error) {
	var sealed sealedScore
	if json.Unmarshal(note, &sealed) != nil || sha256.Sum256(sealed.Score) != sealed.Hash || json.Unmarshal(sealed.Score, &score) != nil {
		return Score{}, store.ErrDamaged
	}
	return score, nil
}

// HasScore reports whether a run is an evaluation whose command has succeeded, with nothing lost.
func HasScore(record *runstore.Record) bool {
	return record.Plan.Evaluation != nil && record.Ended() && record.Outcome.Exited && outcomeError(record) == nil && record.Problem == nil
}

// ScoreStore is the store that has the model of an evaluation.
func (r *Runner) ScoreStore(evaluation *runstore.Evaluation) (*artifact.Store, error) {
	return r.artifactsAt(evaluation.Store)
}

// keepScore comes before the run's end is saved, so that no crash can leave an ended run without its score.
func (d *driver) keepScore(ctx context.Context) {
	if !HasScore(&d.record) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, scoreTimeout)
	defer cancel()
	if err := d.writeScore(ctx, &d.record); err != nil {
		d.emit(event.Warning, "%v", err)
	}
}

// KeepScore stores the score of a run for which HasScore holds. It can be repeated.
func (r *Run) KeepScore(ctx context.Context) error { return r.writeScore(ctx, new(r.Record())) }

func (r *Run) writeScore(ctx context.Context, record *runstore.Record) error {
	evaluation := record.Plan.Evaluation
	models, err := r.runner.ScoreStore(evaluation)
	if err != nil {
		return err
	}
	version, err := models.Find(ctx, artifact.Name{Kind: artifact.Model, Name: evaluation.Model}, evaluation.Version)
	if err == nil && !hadModel(record.Plan, version) {
		err = errs.OfKind(errs.ErrNotFound, "%v is now another model than the one that it scored", version)
	}
	if errors.Is(err, errs.ErrNotFound) {
		return errs.Errorf("the score of %s is not kept: %w", r.id, err)
	}
	score := r.score(record)
	var note []byte
	if err == nil {
		note, err = score.encode()
	}
	if err == nil {
		// Ids are unique only in one state folder.
		err = models.AddNote(ctx, version, score.Recipe.ID()+"-"+r.id+"-"+strconv.FormatInt(record.CreatedAt.UnixNano(), 36), note)
	}
	if err != nil {
		return errs.Errorf("the score of %s is not yet kept with its model: %w", r.id, err).Hint("the next ranking of this evaluation from this state folder adds it")
	}
	return nil
}

// hadModel does not go by the number, which a store that was emptied, or another server's bucket of the same name, gives again.
func hadModel(plan runstore.Plan, version artifact.Version) bool {
	input := plan.Inputs[ModelInput].Stored
	return input != nil && slices.ContainsFunc(input.Versions, func(had runstore.InputVersion) bool { return had.Tree == version.Tree })
}

func (r *Run) score(record *runstore.Record) Score {
	result := r.Result()
	score := Score{Recipe: RecipeOf(record), Tree: record.Plan.Code.Tree, EndedAt: record.EndedAt, Origin: *r.Origin()}
	score.Origin.Spent = record.Spent
	if len(result.Value) <= maxScoreValue {
		score.Value = HidePrivateInJSON(record, result.Value)
	}
	numerals := result.FinalNumerals()
	if numeral, found := result.Numeral(record.Plan.Evaluation.Metric); found {
		numerals[record.Plan.Evaluation.Metric] = numeral // its name may lead through an array
	}
	last := map[string]json.RawMessage{}
	for name, numeral := range numerals {
		last[name] = json.RawMessage(numeral)
	}
	score.Last, _ = json.Marshal(last) // they were read as JSON
	return score
}

func (s Score) encode() ([]byte, error) {
	text, err := json.Marshal(s)
	if err != nil {
		return nil, err
	}
	return json.Marshal(sealedScore{text, sha256.Sum256(text)})
}
