package dashboard

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"slices"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

func (r request) stop() (target Target, _ error) {
	body := json.NewDecoder(r.http.Body)
	body.DisallowUnknownFields()
	if err := body.Decode(&target); err != nil {
		return target, errs.Invalid("the body says nothing to stop: %.200v", err).Hint(`send a "kind" and an "id"`)
	}
	end, err := r.ender(target)
	if err != nil {
		return target, err
	}
	r.stops.start(target, func() error { return r.carryOut(target, end) })
	return target, nil
}

// carryOut returns an error that can be shown: a run's may quote its output.
func (r request) carryOut(target Target, end func(context.Context) error) error {
	ctx, exit, err := r.client.Group.Enter(context.Background())
	if err != nil {
		return err
	}
	defer exit()
	underWay, _ := r.client.Runs.Stored(true) // a damaged one is not quoted
	if err = end(ctx); err == nil {
		return nil
	}
	r.client.Runs.Warn(nil, "Stopping %s %s: %v", target.Kind, target.ID, err)
	text := r.failure(nil, err)
	for _, run := range underWay {
		text = runner.HidePrivate(new(run.Record()), text)
	}
	return errors.New(text)
}

// ender returns what stops a target, if there is such a thing.
func (s *Server) ender(target Target) (func(context.Context) error, error) {
	switch id := target.ID; target.Kind {
	case KindSandbox:
		if _, err := s.client.Sandboxes.Entry(id); errors.Is(err, fs.ErrNotExist) {
			return nil, errs.OfKind(errs.ErrNotFound, "no sandbox has the id %.80q", id)
		}
		return func(ctx context.Context) error { return s.endSandbox(ctx, id) }, nil
	case KindRun:
		run, err := s.openRun(id)
		return func(ctx context.Context) error { return stopRun(ctx, run) }, err
	case KindSweep:
		return s.sweepEnder(id)
	}
	return nil, errs.Invalid("kind is %.40q", target.Kind).Hint("give sandbox, run or sweep")
}

func stopRun(ctx context.Context, run *runner.Run) error {
	_, err := run.Stop(ctx)
	return err
}

// endSandbox first collects the runs that are on it, and keeps it if one of them could not be.
func (s *Server) endSandbox(ctx context.Context, id string) error {
	runs, _ := s.client.Runs.Stored(true) // a damaged one cannot be collected
	runs = slices.DeleteFunc(runs, func(run *runner.Run) bool { return !slices.Contains(sandboxesOf(new(run.Record())), id) })
	left, runsErr := wait.Gather(runs, func(run *runner.Run) ([]*runner.Run, error) {
		err := stopRun(ctx, run)
		if new(run.Record()).Ended() {
			return nil, err
		}
		return []*runner.Run{run}, err
	})
	if len(left) > 0 {
		return errors.Join(runsErr, errs.Errorf("the sandbox is kept, since it still has the outputs of %s", left[0].ID()).
			Hint("try again, or give them up with {Sandbox.Cancel}"))
	}
	sandbox, err := s.client.Sandboxes.Recorded(id)
	if err == nil {
		err = sandbox.Cancel()
	}
	return errors.Join(runsErr, err)
}

// sweepEnder also ends the machines that the sweep's own stop leaves, as when its files are gone.
func (s *Server) sweepEnder(key string) (func(context.Context) error, error) {
	before := s.machinesOf(key)
	end, missing := s.client.Sweeps.Stop, error(nil)
	if s.isUnnamed(key) {
		runs, _ := s.client.Runs.Stored(false) // the overview tells of a damaged one
		if end = s.client.Sweeps.StopUnnamed; !s.client.Sweeps.UnnamedDriven(key) && len(trialsOf(key, runs)) == 0 {
			missing = noSuchSweep(key)
		}
	} else if _, err := s.client.Sweeps.Get(key); errors.Is(err, errs.ErrNotFound) {
		missing = err
	}
	if missing != nil && len(before) == 0 {
		return nil, missing
	}
	return func(ctx context.Context) error {
		if missing == nil {
			if err := end(ctx, key); err != nil {
				return err
			}
		}
		// A newer one that is not ending is of the same sweep, started again.
		left := slices.DeleteFunc(s.machinesOf(key), func(entry journal.Entry) bool {
			return entry.End == nil && !slices.ContainsFunc(before, func(old journal.Entry) bool { return old.ID == entry.ID })
		})
		_, err := wait.Gather(left, func(entry journal.Entry) ([]struct{}, error) { return nil, s.endSandbox(ctx, entry.ID) })
		return err
	}, nil
}

func (s *Server) machinesOf(sweep string) []journal.Entry {
	entries, _ := journal.Open(s.client.Sandboxes.StateDir()).Live() // the overview tells of a damaged one
	return slices.DeleteFunc(entries, func(entry journal.Entry) bool { return sweep == "" || entry.Sweep != sweep })
}

// sandboxesOf lists a run's own, and the one that it has borrowed.
func sandboxesOf(record *runstore.Record) []string {
	if attempt := record.Current(); attempt != nil {
		return append(slices.Clone(record.Sandboxes), attempt.Sandbox)
	}
	return record.Sandboxes
}
