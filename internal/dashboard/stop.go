package dashboard

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// showFailedStop is how long a failure is shown.
const showFailedStop = 10 * time.Minute

// stops holds those that are under way, or have failed.
type stops struct {
	mu       sync.Mutex
	byTarget map[Target]stop
}

type stop struct {
	done     chan struct{}
	err      error
	failedAt time.Time
}

// all leaves out old failures.
func (s *stops) all() map[Target]stop {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.byTarget, func(_ Target, old stop) bool { return old.err != nil && time.Since(old.failedAt) > showFailedStop })
	return maps.Clone(s.byTarget)
}

// start does nothing if the target is being stopped already.
func (s *stops) start(target Target, work func() error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if earlier, found := s.byTarget[target]; found && earlier.err == nil {
		return
	}
	if s.byTarget == nil {
		s.byTarget = map[Target]stop{}
	}
	done := make(chan struct{})
	s.byTarget[target] = stop{done: done}
	go func() {
		defer close(done)
		err := work()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.byTarget, target)
		if err != nil {
			s.byTarget[target] = stop{done, err, time.Now()}
		}
	}()
}

// awaitStops keeps the end of the server from leaving a machine half stopped.
func (s *Server) awaitStops() {
	for target, stop := range s.stops.all() {
		if stop.err == nil {
			s.client.Runs.Notice(nil, "Waiting until %s %s has stopped", target.Kind, target.ID)
			<-stop.done
		}
	}
}

func (r request) stopOf(target Target) Stop {
	stop, found := r.stops.all()[target]
	return Stop{Stopping: found && stop.err == nil, StopError: r.failure(nil, stop.err)}
}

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
		end := s.client.Sweeps.StopUnnamed
		if !s.isUnnamed(id) {
			end = s.client.Sweeps.Stop
			if _, err := s.client.Sweeps.Get(id); errors.Is(err, errs.ErrNotFound) {
				return nil, err
			}
		}
		return func(ctx context.Context) error {
			if err := end(ctx, id); err != nil {
				return err
			}
			return s.confirmEnds(ctx, id)
		}, nil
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

// confirmEnds takes up the releases that a sweep's ended trials could not confirm.
func (s *Server) confirmEnds(ctx context.Context, sweep string) error {
	entries, _ := journal.Open(s.client.Sandboxes.StateDir()).Live() // the overview tells of a damaged one
	entries = slices.DeleteFunc(entries, func(entry journal.Entry) bool { return entry.Sweep != sweep || entry.End == nil })
	_, err := wait.Gather(entries, func(entry journal.Entry) ([]struct{}, error) { return nil, s.endSandbox(ctx, entry.ID) })
	return err
}

// sandboxesOf lists a run's own, and the one that it has borrowed.
func sandboxesOf(record *runstore.Record) []string {
	if attempt := record.Current(); attempt != nil {
		return append(slices.Clone(record.Sandboxes), attempt.Sandbox)
	}
	return record.Sandboxes
}
