package dashboard

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/model"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
)

// modelStore is what the store has of one model, or of all.
type modelStore struct {
	versions []artifact.Version // by name, and then oldest first
	scores   []model.Scored
}

func (s *Server) readModels(ctx context.Context, name string) (modelStore, error) {
	versions, err := s.client.Library.List(ctx, name)
	if len(versions) == 0 {
		return modelStore{}, err
	}
	scores, scoresErr := s.client.Library.Scores(ctx, name)
	return modelStore{versions, scores}, errors.Join(err, scoresErr)
}

func (r request) modelList() (ModelList, error) {
	name, bucket := r.param("name"), r.client.Runs.Artifacts.Location()
	var store modelStore
	var err error
	if bucket == "" {
		store, err = r.readModels(r.ctx, name)
	} else {
		store, err = r.models.get(r.ctx, r.client.Group, name, func(ctx context.Context) (modelStore, error) { return r.readModels(ctx, name) })
	}
	if len(store.versions) == 0 && (errors.Is(err, errs.ErrNotFound) || errors.Is(err, errs.ErrInvalid)) {
		return ModelList{}, err
	}
	scores := map[string][]model.Scored{}
	for _, score := range store.scores {
		scores[score.Model()] = append(scores[score.Model()], score)
	}
	reply := ModelList{Store: r.text(nil, bucket), Models: []Model{}, Problems: r.problems(err)}
	for _, version := range slices.Backward(store.versions) {
		if n := len(reply.Models); n == 0 || reply.Models[n-1].Name != version.Name.Name {
			reply.Models = append(reply.Models, Model{Name: version.Name.Name})
		}
		m := &reply.Models[len(reply.Models)-1]
		if m.Count++; name != "" || m.Count == 1 {
			m.Versions = append(m.Versions, r.version(version, scores[model.Scored{Name: m.Name, Number: version.Number}.Model()]))
		}
	}
	slices.Reverse(reply.Models)
	return reply, nil
}

func (r request) version(stored artifact.Version, scores []model.Scored) Version {
	origin := cmp.Or(stored.Origin, &artifact.Origin{})
	record := r.recordOf(origin.Run)
	version := Version{
		Version: stored.Number, CreatedAt: stored.CreatedAt, Size: stored.Size, Files: stored.Files,
		Run: origin.Run, RunStored: record != nil, RunName: r.text(nil, origin.RunName), Failure: origin.Failure, Code: Code{origin.Snapshot, origin.Commit, origin.Dirty},
		Params: r.texts(record, origin.Params), Metrics: numbers(origin.Metrics), Scores: []Score{},
	}
	if record != nil && record.Name == origin.RunName {
		version.RunName = r.name(record)
	}
	for _, score := range scores {
		version.Scores = append(version.Scores, Score{
			Evaluation: score.Recipe.ID(), Command: r.text(nil, score.Origin.Command), Run: score.Origin.Run, RunStored: r.recordOf(score.Origin.Run) != nil,
			EndedAt: score.EndedAt, Metrics: numbers(score.Result().FinalMetrics()),
		})
	}
	return version
}

// recordOf is nil for a run that has been pruned, or is another state folder's.
func (s *Server) recordOf(id string) *runstore.Record {
	run, err := s.client.Runs.Recall(id, nil)
	if err != nil {
		return nil
	}
	return new(run.Record())
}
