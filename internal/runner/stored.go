package runner

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
)

// originNote holds a run's Origin as it was at its end. That of a version is from before the release.
const originNote = "origin"

// storedKinds is what a bucket has of a run.
var storedKinds = []artifact.Kind{artifact.Outputs, artifact.Checkpoint}

// StoredRun is what a run has left in a bucket.
type StoredRun struct {
	Name string // see runstore.Bucket
	// Contents is the outputs and the newest checkpoint, by their paths from the working folder.
	Contents artifact.Contents
	Origin   *artifact.Origin
	Versions []artifact.Version // those that make up Contents
	Store    *artifact.Store
}

// storedPlace is what users call a run's files in its bucket.
func storedPlace(id string) string { return "runs/" + id }

// StoredRuns lists the names of the runs that have files in the client's bucket, sorted.
func (r *Runner) StoredRuns(ctx context.Context) ([]string, error) {
	if r.Artifacts.Location() == "" {
		return nil, nil
	}
	names, err := stagedRuns(ctx, r.Artifacts)
	if err != nil {
		return nil, err
	}
	for _, kind := range storedKinds {
		more, err := r.Artifacts.Names(ctx, kind)
		if err != nil {
			return nil, err
		}
		names = append(names, more...)
	}
	return slices.Compact(slices.Sorted(slices.Values(names))), nil
}

// StoredRun finds a run's files by its id, by a name that the state folder knows, or by its name in the bucket.
func (r *Runner) StoredRun(ctx context.Context, ref string) (StoredRun, error) {
	stored, run, err := r.locate(ctx, ref)
	if err == nil {
		err = adoptStaged(ctx, stored.Store, stored.Name)
	}
	if err != nil {
		return StoredRun{}, err
	}
	kinds := storedKinds
	if run != nil {
		kinds = kindsOf(new(run.Record()))
	}
	if err := stored.read(ctx, kinds...); err != nil {
		return StoredRun{}, err
	}
	if len(stored.Contents.Tree) == 0 {
		return StoredRun{}, stored.nothing(run)
	}
	if run != nil && new(run.Record()).Ended() {
		stored.Origin = run.Origin()
		return stored, nil
	}
	if run == nil {
		r.warnUnlessLast(ctx, stored)
	}
	return stored, stored.readOrigin(ctx)
}

// warnUnlessLast is for another computer's run. A bucket that refused its last checkpoint could not be told so
// either, so the word that counts is the note which a run's end adds to its last versions alone.
func (r *Runner) warnUnlessLast(ctx context.Context, stored StoredRun) {
	for _, version := range stored.Versions {
		if version.Name.Kind != artifact.Checkpoint {
			continue
		}
		if notes, err := stored.Store.Notes(ctx, version); err == nil && notes[originNote] == nil { // readOrigin reports a failure
			r.Warn(nil, "%s has not confirmed this checkpoint, of %s, as its last. The computer that started it may have a later one",
				idOfBucketName(stored.Name), version.CreatedAt.Local().Format(time.DateTime))
		}
	}
}

// kindsOf leaves out what was fetched instead: any of that which the bucket has is older.
func kindsOf(record *runstore.Record) []artifact.Kind {
	return slices.DeleteFunc(slices.Clone(storedKinds), func(kind artifact.Kind) bool {
		return kind == artifact.Outputs && record.OutputsLocal || kind == artifact.Checkpoint && record.CheckpointLocal
	})
}

// locate fills in Name and Store. The run is nil unless the state folder has it.
func (r *Runner) locate(ctx context.Context, ref string) (StoredRun, *Run, error) {
	run, err := r.find(ref)
	if err == nil {
		return r.locateOwn(run)
	} else if !errors.Is(err, errs.ErrNotFound) {
		return StoredRun{}, nil, err
	}
	wanted := "run-" + strings.TrimPrefix(strings.ToLower(ref), "run-")
	if run, err := r.Open(idOfBucketName(wanted), nil); err == nil && run.Record().Plan.Bucket.Name == wanted {
		return r.locateOwn(run)
	}
	if r.Artifacts.Location() == "" {
		return StoredRun{}, nil, err
	}
	names, err := r.StoredRuns(ctx)
	if err != nil {
		return StoredRun{}, nil, err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name != wanted && idOfBucketName(name) != wanted })
	switch len(names) {
	case 0:
		return StoredRun{}, nil, errs.OfKind(errs.ErrNotFound, "no run %.80q is in the state folder or has files in %s", ref, r.Artifacts.Location()).
			Hint("another computer's run goes by its id, and `gpudev storage ls runs` lists those")
	case 1:
		return StoredRun{Name: names[0], Store: r.Artifacts}, nil, nil
	}
	return StoredRun{}, nil, errs.Invalid("%d runs in %s have the id %s", len(names), r.Artifacts.Location(), wanted).
		Hint("name one in full: %.2000s", strings.Join(names, ", "))
}

// locateOwn never takes another computer's run of the same id for this one.
func (r *Runner) locateOwn(run *Run) (StoredRun, *Run, error) {
	plan := run.Record().Plan
	bucket, err := r.bucketOf(plan)
	if err == nil && bucket == nil {
		none := errs.OfKind(errs.ErrNotFound, "%s was made without a bucket, so it has nothing in the store", run.id)
		if err = none; plan.HasOutputs() {
			err = none.Hint("its outputs went to %s", plan.OutputDir)
		}
	}
	return StoredRun{Name: plan.Bucket.Name, Store: bucket}, run, err
}

func (s StoredRun) nothing(run *Run) error {
	err := errs.OfKind(errs.ErrNotFound, "%s has no files in %s", idOfBucketName(s.Name), s.Store.Location())
	if run == nil {
		return err
	}
	switch record := run.Record(); {
	case record.OutputsLocal || record.CheckpointLocal:
		return err.Hint("its outputs were fetched to %s", record.Plan.OutputDir)
	case !record.Ended():
		return err.Hint("it has not ended; `gpudev result --wait %s` or {Run.Wait} collects it", run.id)
	}
	return err
}

// read adds the newest version of each kind.
func (s *StoredRun) read(ctx context.Context, kinds ...artifact.Kind) error {
	for _, kind := range kinds {
		version, contents, err := readNewest(ctx, s.Store, artifact.Name{Kind: kind, Name: s.Name})
		if errors.Is(err, errs.ErrNotFound) {
			continue
		} else if err != nil {
			return err
		}
		s.Versions, s.Contents = append(s.Versions, version), artifact.Merge(s.Contents, contents)
	}
	return nil
}

// readNewest looks again if a run that is going has just replaced the version.
func readNewest(ctx context.Context, bucket *artifact.Store, name artifact.Name) (artifact.Version, artifact.Contents, error) {
	for replaced := 0; ; {
		version, err := bucket.Find(ctx, name, 0)
		if err != nil {
			return version, artifact.Contents{}, err
		}
		contents, err := bucket.Read(ctx, version)
		if !errors.Is(err, errs.ErrNotFound) || version.Number == replaced {
			return version, contents, err
		}
		replaced = version.Number
	}
}

// readOrigin prefers the note of the run's end, and then the latest version.
func (s *StoredRun) readOrigin(ctx context.Context) error {
	for _, version := range slices.SortedFunc(slices.Values(s.Versions), func(a, b artifact.Version) int { return b.CreatedAt.Compare(a.CreatedAt) }) {
		notes, err := s.Store.Notes(ctx, version)
		if err != nil {
			return err
		}
		var final artifact.Origin
		if json.Unmarshal(notes[originNote], &final) == nil {
			s.Origin = &final
			return nil
		}
		s.Origin = cmp.Or(s.Origin, version.Origin)
	}
	return nil
}

// DeleteStoredRun deletes a run's outputs and checkpoint from its bucket. Its record stays.
func (r *Runner) DeleteStoredRun(ctx context.Context, ref string) error {
	stored, run, err := r.locate(ctx, ref)
	if err == nil && run != nil {
		err = r.checkUnneeded(run)
	}
	if err == nil {
		err = adoptStaged(ctx, stored.Store, stored.Name)
	}
	if err != nil && (stored.Store == nil || !errors.Is(err, store.ErrDamaged)) {
		return err
	}
	// First, or a reader would make versions of it again.
	if err := dropStaged(ctx, stored.Store, stored.Name); err != nil {
		return err
	}
	deleted := false
	for _, kind := range storedKinds {
		found, err := deleteVersions(ctx, stored.Store, artifact.Name{Kind: kind, Name: stored.Name})
		if err != nil {
			return err
		}
		deleted = deleted || found
	}
	if run != nil {
		run.forgetStored()
		if !deleted {
			return stored.nothing(run)
		}
	}
	return nil
}

// checkUnneeded refuses a run that is still going, or whose checkpoint one that is may yet start from.
func (r *Runner) checkUnneeded(run *Run) error {
	if record := run.Record(); !record.Ended() {
		return errs.Invalid("%s has not ended, and needs what it has stored", run.id).Hint("stop it, or collect it with `gpudev result %s` or {Run.Wait}", run.id)
	}
	going, err := r.Stored(true)
	for _, other := range going {
		if record := other.Record(); !record.Ended() && slices.Contains(record.Continues, run.id) {
			return errs.Invalid("%s goes on from the checkpoint of %s, and has not ended", other.id, run.id)
		}
	}
	return err
}

// deleteVersions takes them one by one, since only Find gives a damaged one.
func deleteVersions(ctx context.Context, bucket *artifact.Store, name artifact.Name) (found bool, _ error) {
	for ; ; found = true {
		version, err := bucket.Find(ctx, name, 0)
		if errors.Is(err, errs.ErrNotFound) {
			return found, nil
		} else if err != nil && !errors.Is(err, store.ErrDamaged) {
			return found, err
		}
		if err := bucket.Delete(ctx, version); err != nil {
			return true, err
		}
	}
}

// forgetStored keeps an ended run's result from naming files that are gone.
func (r *Run) forgetStored() {
	lock, _ := r.folder.TryLock()
	if lock == nil {
		return
	}
	defer lock.Unlock()
	if record, err := r.folder.Load(); err == nil && record.InBucket {
		record.InBucket = false
		_ = r.folder.Save(record) // else a reader is told that there are none
	}
}
