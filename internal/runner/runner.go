// Package runner takes one run from its record to its end.
//
// A Run is a handle on a stored run. Of all that attach to it, in any process,
// the holder of its lock is the driver: it asks next what to do, does that, and
// saves the record. It reaches the world through a Source and a Store,
// and reads code and secrets from the state folder.
package runner

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/lifecycle"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/state/secrets"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
)

// Runner starts runs and finds them again.
type Runner struct {
	source  Source
	store   Store
	group   *lifecycle.Group
	files   store.Store
	secrets secrets.Store
	inputs  sync.Map // the latest runstore.Input of each source
	callers sync.Map // holds each *caller whose run has a template
	turns   turns    // at reading an input, and at setting a machine up

	warnedOfSleep atomic.Bool

	stores sync.Map // the *artifact.Store of each location

	// Artifacts, which may be replaced before the first call, is the client's store.
	Artifacts *artifact.Store
	// LeaveAttendant, if set before the first call, is called whenever a run is left going.
	LeaveAttendant func() error
}

// New touches nothing. The callers of the Runner's methods have entered group; those of a Run's need not.
func New(source Source, records Store, group *lifecycle.Group) *Runner {
	root := records.Root()
	return &Runner{source: source, store: records, group: group, files: store.Open(root), secrets: secrets.Open(root), Artifacts: artifact.OpenFolder(root)}
}

// Source is where its machines come from.
func (r *Runner) Source() Source { return r.source }

// Run returns once the run has ended and been collected. The end of ctx stops it.
func (r *Runner) Run(ctx context.Context, spec Spec) Result {
	run, lock, err := r.findOrCreate(ctx, spec, attached)
	if err != nil {
		return Refused(spec.Machine.Name, err)
	}
	return run.Attach(ctx, Attachment{Stdout: spec.Stdout, Stderr: spec.Stderr, Owns: true, Lock: lock})
}

// Start returns once the command has started, and leaves it running.
func (r *Runner) Start(ctx context.Context, spec Spec) (*Run, error) {
	if spec.Stdout != nil || spec.Stderr != nil {
		return nil, errs.Invalid("{Client.StartRun} does not stay to write {RunSpec.Stdout} and Stderr").Hint("give them to {Run.Follow}")
	}
	run, lock, err := r.findOrCreate(ctx, spec, detached)
	if err != nil {
		return nil, err
	}
	if lock == nil {
		return run, run.awaitStart(ctx)
	}
	if err := run.Attach(ctx, Attachment{Owns: true, Lock: lock, untilStarted: true}).Err; !errors.Is(err, errLeft) {
		return nil, cmp.Or[error](err, errs.Errorf("%s: %w before it started", run.id, errs.ErrCancelled))
	}
	return run, nil
}

// awaitStart is Start for a run that an earlier call has stored.
func (r *Run) awaitStart(ctx context.Context) error {
	r.handOver()
	for start := time.Now(); ; {
		if record := r.Record(); phaseOf(&record) >= running {
			return nil
		}
		lock, err := r.folder.TryLock()
		if lock != nil {
			if err = r.attach(ctx, Attachment{Lock: lock, untilStarted: true}); errors.Is(err, errLeft) {
				return nil
			}
		}
		if err = cmp.Or(err, r.reload()); err != nil {
			return err
		}
		if !wait.Sleep(ctx, wait.Backoff(start, time.Second), nil) {
			return goesOn(r.id, sandbox.ContextError(ctx))
		}
	}
}

// Submit returns once the run is stored, for whoever drives it next to start.
func (r *Runner) Submit(ctx context.Context, spec Spec) (*Run, error) {
	if spec.Stdout != nil || spec.Stderr != nil {
		return nil, errs.Invalid("{Client.Submit} does not stay to write {RunSpec.Stdout} and Stderr").Hint("give them to {Run.Follow}")
	}
	run, lock, err := r.findOrCreate(ctx, spec, submitted)
	if err != nil {
		return nil, err
	}
	if lock != nil {
		lock.Unlock()
	}
	run.handOver()
	return run, nil
}

// Open returns the run with exactly this id, or fs.ErrNotExist.
func (r *Runner) Open(id string, onEvent event.Listener) (*Run, error) {
	return r.open(id, onEvent, Folder.Load)
}

// Recall is Open for one of many runs, which are likely to be opened again.
func (r *Runner) Recall(id string, onEvent event.Listener) (*Run, error) {
	return r.open(id, onEvent, Folder.Recall)
}

func (r *Runner) open(id string, onEvent event.Listener, read func(Folder) (*runstore.Record, error)) (*Run, error) {
	folder, valid := r.store.Folder(id)
	if !valid {
		return nil, fs.ErrNotExist
	}
	record, err := read(folder)
	if err != nil {
		return nil, err
	}
	return &Run{runner: r, id: id, folder: folder, onEvent: onEvent, record: *record}, nil
}
