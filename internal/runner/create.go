package runner

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// launch is how the caller of a new run stays with it.
type launch int

const (
	attached  launch = iota // to its end
	detached                // until its command has started
	submitted               // not at all
)

// findOrCreate refuses all that it can before it stores the run. The lock is nil if the spec's key has a run already.
func (r *Runner) findOrCreate(ctx context.Context, spec Spec, how launch) (_ *Run, created *runstore.Lock, _ error) {
	fingerprint, err := spec.fingerprint()
	if err != nil {
		return nil, nil, err
	}
	// Before the plan, which asks the providers: a repeat must not fail for want of capacity.
	if run, err := r.keyed(spec, fingerprint); run != nil || err != nil {
		return run, nil, err
	}
	wanted, err := r.repeatOf(spec)
	if err != nil {
		return nil, nil, err
	}
	planned, err := r.Plan(ctx, wanted.Spec, how != attached)
	if err == nil {
		_, err = planned.CheckEntry(wanted.params)
		err = cmp.Or(err, wanted.checkInputs(planned.Plan))
	}
	if err != nil {
		return nil, nil, err
	}
	reuse := r.reuseOf(&wanted)
	reuse.Outputs = append(reuse.Outputs, spec.NotCode...)
	release, err := r.StoreCode(ctx, &planned.Plan, reuse, spec.Machine.OnEvent)
	if err != nil {
		return nil, nil, err
	}
	defer release()
	if err := r.holdRunInputs(ctx, &planned.Plan, spec.Machine.OnEvent); err != nil {
		return nil, nil, err
	}
	defer func() {
		if created == nil {
			r.releaseRunInputs(ctx, planned.Plan)
		}
	}()
	if spec.Resume != "" {
		// Pruning spares the earlier run once this one is stored, and until then waits for an open writer.
		writer, err := r.files.Write(ctx)
		if err != nil {
			return nil, nil, err
		}
		defer writer.Close()
		if err := r.checkResumable(ctx, wanted.earlier); err != nil {
			return nil, nil, err
		}
	}
	id := runstore.KeyedID(spec.Key)
	if spec.Key == "" {
		if id, err = r.NewID(); err != nil {
			return nil, nil, err
		}
	}
	record := wanted.record(id, planned.Plan)
	record.Submitted, record.Fingerprint = how == submitted || spec.Key != "", fingerprint

	// Another call with the same key may be storing it.
	for start := time.Now(); ; {
		run, lock, err := r.Create(record, wanted.Env, wanted.isTrial(), spec.Machine.OnEvent)
		if !errors.Is(err, errTaken) {
			return run, lock, err
		}
		if run, err := r.keyed(spec, fingerprint); run != nil || err != nil {
			return run, nil, err
		}
		if !wait.Sleep(ctx, wait.Backoff(start, time.Second), nil) {
			return nil, nil, errs.About("store the run", sandbox.ContextError(ctx))
		}
	}
}

// keyed returns the run that has the spec's key, or nil.
func (r *Runner) keyed(spec Spec, fingerprint string) (*Run, error) {
	if spec.Key == "" {
		return nil, nil
	}
	run, err := r.Open(runstore.KeyedID(spec.Key), spec.Machine.OnEvent)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err == nil && run.record.Fingerprint != fingerprint:
		return nil, errs.Invalid("{RunSpec.Key} %.80q belongs to %s, which was asked for with other settings", spec.Key, run.id).Hint("give each run a key of its own")
	}
	return run, err
}

// fingerprint is the same for a request and its repeat, and "" without a key.
func (spec Spec) fingerprint() (string, error) {
	if spec.Key == "" {
		return "", nil
	}
	dir, dirErr := absolutePath(spec.Dir)
	outputDir, outputErr := absolutePath(spec.OutputDir)
	// A Plan's JSON stays the same from release to release.
	text, err := json.Marshal(runstore.Plan{
		Machine: spec.Machine.MachineSpec, Dir: dir, Command: spec.Command, Entry: spec.Entry, Outputs: spec.Outputs, OutputDir: outputDir,
		Checkpoint: spec.Checkpoint, Restarts: spec.Restarts, CheckpointEvery: spec.CheckpointEvery,
		CollectWithin: spec.CollectWithin, StopGrace: spec.StopGrace, FetchMargin: spec.FetchMargin,
		Args: spec.Args, Secrets: spec.Secrets, Withhold: spec.Withhold, Setup: spec.Setup,
	})
	parts := []string{spec.Key, spec.Machine.Name, spec.Resume, string(text)}
	if spec.Rerun != "" {
		parts = append(parts, "=rerun", spec.Rerun)
	}
	for _, name := range slices.Sorted(maps.Keys(spec.Inputs)) {
		parts = append(parts, "=input", name, spec.Inputs[name])
	}
	for _, name := range slices.Sorted(maps.Keys(spec.Env)) {
		parts = append(parts, name, spec.Env[name])
	}
	return runstore.Key(parts...), errors.Join(dirErr, outputErr, err)
}

// NewID claims an id for Create.
func (r *Runner) NewID() (string, error) {
	id, err := r.store.NewID()
	return id, errs.About("store the run", err)
}

var errTaken = errors.New("another run has its id")

// Create stores a new run, and returns it with its lock. env is its spec's, to which the record's Params are added.
func (r *Runner) Create(record runstore.Record, env map[string]string, trial bool, onEvent event.Listener) (*Run, *runstore.Lock, error) {
	folder, _ := r.store.Folder(record.ID)
	record.Format, record.CreatedAt = state.Format, time.Now()
	all := noteVariables(&record, env, trial)
	record.Private, env = r.privateValues(&record, env), all
	record.Plan.OutputDir = cmp.Or(record.Plan.OutputDir, folder.Files().Outputs())
	if record.Plan.Bucket.Location != "" {
		record.Plan.Bucket.Name = record.ID + randomSuffix()
	}
	lock, err := folder.TryLock()
	if lock == nil {
		return nil, nil, errs.About("store the run", cmp.Or(err, errTaken))
	}
	if _, err = folder.Load(); errors.Is(err, fs.ErrNotExist) {
		err = folder.Create(&record, env)
	} else {
		err = cmp.Or(err, errTaken)
	}
	if err != nil {
		lock.Unlock()
		return nil, nil, errs.About("store the run", err)
	}
	return &Run{runner: r, id: record.ID, folder: folder, onEvent: onEvent, record: record}, lock, nil
}
