package runner

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/checkpoint"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
)

const (
	// How long a bucket that fails is tried. A collector that gives up fetches the files instead, while a restart that does ends the run.
	collectPatience = time.Minute
	restorePatience = 10 * time.Minute
)

func checkpointInBucket(plan runstore.Plan) bool {
	return plan.Checkpoint != "" && plan.Bucket.Location != ""
}

// leftInBucket is checkpointInBucket for a run that has been collected.
func leftInBucket(record *runstore.Record) bool {
	return checkpointInBucket(record.Plan) && !record.CheckpointLocal
}

// keepCheckpoint puts the last saves in the run's bucket, or else in its OutputDir, which local then reports.
func (c collector) keepCheckpoint(ctx context.Context, status runscript.Status) (local bool, _ error) {
	plan, patience := c.record.Plan, collectPatience
	// With no earlier copy at hand, a save that a crash has cut off would pass for whole.
	mayFetch := checkpointInBucket(plan) && endingOf(status).FailedAt == 0
	if mayFetch && c.record.OutputsLocal {
		patience = 0 // the bucket has just failed
	}
	err := c.finishCheckpoint(ctx, status, patience)
	if err == nil {
		c.dropFetched()
	}
	if err == nil || !mayFetch || !c.worthFetching(ctx, err) || EndOf(ctx, c.machine) != nil {
		return false, err
	}
	c.emit(event.Warning, "%s could not put its last checkpoint in %s, and fetches it to %s instead: %v", c.title(), plan.Bucket.Location, viewOf(plan), err)
	left, fetchErr := checkpoint.NewCopier(c.generations(), c.checkpointFolder(), plan.CheckpointEvery).Finish(ctx, endingOf(status))
	if fetchErr != nil || left.Doubted { // the bucket may have a whole copy of the save in doubt
		return false, errors.Join(err, fetchErr)
	}
	return !left.Nothing, nil
}

// dropFetched forgets what an unfinished collection has fetched in the bucket's stead, so that no download takes it for its own.
func (d *driver) dropFetched() {
	if checkpointInBucket(d.record.Plan) {
		_ = d.generations().Remove() // its view stays
	}
}

// versionsOf is for a run with a bucket.
func (r *Runner) versionsOf(id string, plan runstore.Plan) (checkpoint.Versions, error) {
	bucket, err := r.bucketOf(plan)
	return checkpoint.Versions{Artifacts: bucket, Name: plan.Bucket.Name, Checkpoint: plan.Checkpoint, RunID: id}, err
}

func (d *driver) versions() (checkpoint.Versions, error) {
	versions, err := d.runner.versionsOf(d.id, d.record.Plan)
	versions.Origin, versions.Notify = d.Origin, d.passOn
	return versions, err
}

// outlastBucket repeats a step of a run with a bucket, for as long as patience allows.
func (d *driver) outlastBucket(ctx context.Context, what string, patience time.Duration, step func() error) error {
	if !checkpointInBucket(d.record.Plan) {
		return step()
	}
	if _, err := d.versions(); err != nil {
		return err
	}
	var failedAt time.Time
	for {
		err := step()
		if err == nil || ctx.Err() != nil || d.lock.Lost() || !mayPass(err) || d.machine != nil && EndOf(ctx, d.machine) != nil {
			return err
		}
		if patience == 0 {
			return err
		} else if failedAt.IsZero() {
			failedAt = time.Now()
			d.emit(event.Warning, "%s could not %s, and will keep trying for %s: %v", d.title(), what, human.Duration(patience), err)
		}
		if time.Since(failedAt) > patience || !wait.Sleep(ctx, wait.Backoff(failedAt, 15*time.Second)+time.Second, nil) {
			return err
		}
	}
}

// mayPass leaves a lost link to persist.
func mayPass(err error) bool {
	return !errors.Is(err, errs.ErrConnectionLost) && !errors.Is(err, errs.ErrInvalid) && !errors.Is(err, errors.ErrUnsupported)
}

// bucketFolder is a checkpoint.BucketFolder.
type bucketFolder struct {
	checkpointFolder
	transfer transfer
}

func (f bucketFolder) Receive(ctx context.Context, upload *artifact.Upload, files []filesync.File) (store.Tree, []string, error) {
	return f.transfer.receive(ctx, upload, f.path, files)
}

func (f bucketFolder) SendStored(ctx context.Context, files store.Tree, links []filesync.File, mirror bool) error {
	if err := f.transfer.send(ctx, artifact.Contents{Tree: files}, f.path, mirror); err != nil || len(links) == 0 {
		return err
	}
	var entries []filesync.Stored
	folders := map[string]bool{}
	for _, link := range links {
		for end, c := range []byte(link.Path) {
			if folder := link.Path[:end]; c == '/' && !folders[folder] {
				folders[folder] = true
				entries = append(entries, filesync.Stored{Path: folder, Mode: fs.ModeDir | 0o755})
			}
		}
		entries = append(entries, filesync.Stored{Path: link.Path, Mode: fs.ModeSymlink | 0o777, Link: link.Link})
	}
	return f.machine.UploadStored(ctx, "the checkpoint's links", f.path, entries)
}

// noteStored is noteCheckpoint for a run with a bucket.
func (d *driver) noteStored(ctx context.Context) {
	if len(d.record.Attempts) == 0 && len(d.record.Continues) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, findTimeout)
	defer cancel()
	versions, err := d.versions()
	var newest checkpoint.Stored
	if err == nil {
		newest, err = versions.Newest(ctx)
	}
	if err != nil {
		d.emit(event.Warning, "%s could not look at its checkpoint in %s: %v", d.title(), d.record.Plan.Bucket.Location, err)
		if len(d.record.Attempts) > 0 {
			// Whoever goes on from this run must ask the bucket, rather than take an older checkpoint.
			d.record.Saved = map[string]runstore.Stamp{unknownSave: {}}
		}
		return
	}
	files, _ := newest.Files()
	d.record.Saved = make(map[string]runstore.Stamp, len(files))
	for _, file := range files {
		d.record.Saved[file.Path] = runstore.Stamp{Size: file.Size, ModTime: file.Modified}
	}
}

// unknownSave stands in Record.Saved for what a bucket may hold.
const unknownSave = "."

// storedCheckpointOf is what an ended run's bucket still has.
func (r *Runner) storedCheckpointOf(ctx context.Context, record runstore.Record) (leftCheckpoint, error) {
	versions, err := r.versionsOf(record.ID, record.Plan)
	if err != nil {
		return leftCheckpoint{}, err
	}
	newest, err := versions.Newest(ctx)
	if err != nil {
		return leftCheckpoint{}, err
	}
	files, spoilt := newest.Files()
	left := leftCheckpoint{spoilt: spoilt, view: versions.View()}
	if len(files) > 0 {
		left.stored, left.runID = &newest, record.ID
	} else if len(spoilt) == 0 {
		for path := range record.Saved {
			if path != unknownSave {
				left.spoilt = append(left.spoilt, path)
			}
		}
	}
	return left, nil
}
