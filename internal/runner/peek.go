package runner

import (
	"context"
	"path"

	"github.com/gpudev-go/gpudev/internal/runner/logtail"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// Driven reports whether some call, in any process, drives the run.
func (r *Run) Driven() bool { return r.folder.Driven() }

// LogFiles names the run's log, as it is stored.
func (r *Run) LogFiles() logtail.Log { return r.log() }

// LocalOutputs returns the files that an ended run left in its OutputDir, as they were then, by their paths from there.
func (r *Run) LocalOutputs() map[string]runstore.Stamp {
	record := r.Record()
	if !record.Ended() {
		return nil
	}
	own, _ := r.notedOutputs(&record)
	for name, stamp := range savedBy(&record) {
		own[path.Join(record.Plan.Checkpoint, name)] = stamp
	}
	return own
}

// Peek is CatchUp for one who only watches: it copies from a machine that is running, and never collects.
func (r *Run) Peek(ctx context.Context) error {
	r.Look(ctx)
	if r.Info().Status != Active {
		return nil
	}
	lock, err := r.folder.TryLock()
	if lock == nil {
		return err
	}
	defer lock.Unlock()
	_, err = r.pullLogs(ctx)
	return err
}
