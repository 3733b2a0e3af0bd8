// Package runner takes one run from its record to its end.
//
// A Run is a handle on a stored run. Of all that attach to it, in any process,
// the holder of its lock is the driver: it asks next what to do, does that, and
// saves the record. It reaches the world through a Source and a Store alone.
package runner

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/lifecycle"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// Runner starts runs and finds them again.
type Runner struct {
	source Source
	store  Store
	group  *lifecycle.Group
}

// New touches nothing. The callers of the Runner's methods have entered group; those of a Run's need not.
func New(source Source, store Store, group *lifecycle.Group) *Runner {
	return &Runner{source: source, store: store, group: group}
}

// Run returns once the run has ended and been collected. The end of ctx stops it.
func (r *Runner) Run(ctx context.Context, spec Spec) Result {
	run, unlock, err := r.planAndCreate(ctx, spec, false)
	if err != nil {
		return Refused(spec.Machine.Name, err)
	}
	return run.Attach(ctx, Attachment{Stdout: spec.Stdout, Stderr: spec.Stderr, Owns: true, Unlock: unlock})
}

// Start returns once the command has started, and leaves it running.
func (r *Runner) Start(ctx context.Context, spec Spec) (*Run, error) {
	if spec.Stdout != nil || spec.Stderr != nil {
		return nil, errs.Invalid("{Client.StartRun} does not stay to write {RunSpec.Stdout} and Stderr").Hint("give them to {Run.Follow}")
	}
	run, unlock, err := r.planAndCreate(ctx, spec, true)
	if err != nil {
		return nil, err
	}
	if err := run.Attach(ctx, Attachment{Owns: true, Unlock: unlock, untilStarted: true}).Err; !errors.Is(err, errLeft) {
		return nil, cmp.Or[error](err, errs.Errorf("%s: %w before it started", run.id, errs.ErrCancelled))
	}
	return run, nil
}

// planAndCreate refuses all that it can before it stores the run.
func (r *Runner) planAndCreate(ctx context.Context, spec Spec, unattended bool) (_ *Run, unlock func(), _ error) {
	plan, _, err := r.Plan(ctx, spec, unattended)
	if err != nil {
		return nil, nil, err
	}
	id, err := r.NewID()
	if err != nil {
		return nil, nil, err
	}
	return r.Create(runstore.Record{ID: id, Name: spec.Machine.Name, Plan: plan}, spec.Env, spec.Machine.OnEvent)
}

// NewID claims an id for Create.
func (r *Runner) NewID() (string, error) {
	id, err := r.store.NewID()
	return id, errs.About("store the run", err)
}

// Create stores a new run, and returns it with its lock.
func (r *Runner) Create(record runstore.Record, env map[string]string, onEvent event.Listener) (_ *Run, unlock func(), _ error) {
	folder, _ := r.store.Folder(record.ID)
	record.CreatedAt = time.Now()
	record.Plan.OutputDir = cmp.Or(record.Plan.OutputDir, folder.Files().Outputs())
	record.Stale = stampCheckpoint(record.Plan)
	// Nobody else knows the id yet, so the lock is free.
	unlock, err := folder.TryLock()
	if err != nil {
		return nil, nil, errs.About("store the run", err)
	}
	if err := folder.Create(&record, env); err != nil {
		unlock()
		return nil, nil, errs.About("store the run", err)
	}
	return &Run{runner: r, id: record.ID, folder: folder, onEvent: onEvent, record: record}, unlock, nil
}

// Open returns the run with exactly this id, or fs.ErrNotExist.
func (r *Runner) Open(id string, onEvent event.Listener) (*Run, error) {
	folder, valid := r.store.Folder(id)
	if !valid {
		return nil, fs.ErrNotExist
	}
	record, err := folder.Load()
	if err != nil {
		return nil, err
	}
	return &Run{runner: r, id: id, folder: folder, onEvent: onEvent, record: *record}, nil
}
