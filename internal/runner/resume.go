package runner

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/checkpoint"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// resumable returns the record of an ended run that had a checkpoint. checkResumable says whether that is still there.
func (r *Runner) resumable(ref string) (runstore.Record, error) {
	run, err := r.find(ref)
	if err != nil {
		return runstore.Record{}, err
	}
	record := run.Record()
	switch {
	case !record.Ended():
		return record, errs.Invalid("%s has not ended, so it cannot be resumed", run.id).Hint("stop it, or collect it with `gpudev result %s` or {Run.Wait}", run.id)
	case record.Plan.Checkpoint == "":
		return record, errs.Invalid("%s had no {RunSpec.Checkpoint}, so there is nothing to resume it from", run.id)
	}
	return record, nil
}

func (r *Runner) checkResumable(ctx context.Context, record runstore.Record) error {
	found, err := r.checkpointOf(ctx, append(slices.Clone(record.Continues), record.ID))
	switch view := cmp.Or(found.view, viewOf(record.Plan)); {
	case err != nil || slices.ContainsFunc(found.paths(), func(path string) bool { return !filesync.IsLog(path) }):
		return err
	case len(found.spoilt) > 0:
		return errs.Invalid("the checkpoint of %s in %s has been changed or removed", record.ID, view)
	default:
		return errs.Invalid("%s left no whole checkpoint in %s", record.ID, view).Hint("start a new run")
	}
}

// leftCheckpoint is what is still there of ended runs' checkpoint.
type leftCheckpoint struct {
	sources map[string]string  // where each of its paths lies on this computer
	stored  *checkpoint.Stored // or else, unless nil, its generation in a bucket
	spoilt  []string           // files that have been changed or removed since, as by another run
	runID   string
	view    string // the place in a bucket that was looked at, if any
}

func (l leftCheckpoint) paths() []string {
	paths := slices.Collect(maps.Keys(l.sources))
	if l.stored != nil {
		files, _ := l.stored.Files()
		for _, file := range files {
			paths = append(paths, file.Path)
		}
	}
	return paths
}

// checkpointOf finds the checkpoint of the last of these runs that saved one.
func (r *Runner) checkpointOf(ctx context.Context, ids []string) (leftCheckpoint, error) {
	left, superseded := leftCheckpoint{sources: map[string]string{}}, map[string]bool{}
	for _, id := range slices.Backward(ids) {
		run, err := r.Open(id, nil)
		if errors.Is(err, fs.ErrNotExist) {
			continue // deleting its folder is the way to forget a run
		}
		if err != nil {
			return left, errs.Errorf("read the checkpoint of %s: %w", id, err)
		}
		record := run.Record()
		if leftInBucket(&record) {
			stored, err := r.storedCheckpointOf(ctx, record)
			if err != nil || stored.stored != nil || len(stored.spoilt) > 0 {
				return stored, errs.About("read the checkpoint of "+id, err)
			}
			left.view = cmp.Or(left.view, stored.view)
			continue
		}
		saved, view := savedBy(&record), viewOf(record.Plan)
		var paths, spoilt []string
		for path, stamp := range saved {
			if superseded[path] {
				continue
			}
			superseded[path], paths = true, append(paths, path)
			if now, found := stampOf(filepath.Join(view, path)); !found || now != stamp {
				spoilt = append(spoilt, path)
			}
		}
		for _, path := range checkpoint.WholeSaves(paths, spoilt) {
			left.sources[path], left.runID = filepath.Join(view, path), cmp.Or(left.runID, id)
		}
		if left.spoilt = append(left.spoilt, spoilt...); len(saved) > 0 && !savesOnlyChanges(&record) {
			break
		}
	}
	return left, nil
}

// inheritCheckpoint makes the checkpoint of the runs that this one continues its first generation.
func (d *driver) inheritCheckpoint(ctx context.Context) error {
	if len(d.record.Continues) == 0 {
		return nil
	}
	return d.outlastBucket(ctx, "take over the checkpoint", restorePatience, func() error {
		if has, err := d.hasGeneration(ctx); has || err != nil {
			return err
		}
		return d.adopt(ctx, d.record.Continues)
	})
}

func (d *driver) adopt(ctx context.Context, ids []string) error {
	left, err := d.runner.checkpointOf(ctx, ids)
	if err != nil {
		return err
	}
	if len(left.spoilt) > 0 {
		d.emit(event.Warning, "%s goes without the saves whose files have been changed or removed since they were copied here, such as %q", d.title(), slices.Min(left.spoilt))
	}
	if left.runID != "" && left.runID != d.id {
		d.emit(event.Run, "%s goes on from the checkpoint of %s", d.title(), left.runID)
	}
	return errs.About("take over the checkpoint", d.addFirstGeneration(ctx, left))
}

func (d *driver) addFirstGeneration(ctx context.Context, left leftCheckpoint) error {
	local := d.generations()
	if !checkpointInBucket(d.record.Plan) {
		if left.stored != nil {
			return local.AdoptStored(ctx, *left.stored)
		}
		return local.Adopt(left.sources)
	}
	versions, err := d.versions()
	switch {
	case err != nil:
		return err
	case left.stored != nil:
		err = versions.AdoptStored(ctx, *left.stored, local.Scratch())
	default:
		err = versions.Adopt(ctx, left.sources, local.Scratch())
	}
	if err == nil {
		_ = local.Remove() // the empty folder around the scratch
	}
	return err
}

// noteCheckpoint records the checkpoint for later runs, and reports whether the view holds all of the local generations.
func (d *driver) noteCheckpoint(ctx context.Context) (shown bool) {
	if d.record.Plan.Checkpoint == "" {
		return false
	}
	if leftInBucket(&d.record) {
		d.noteStored(ctx)
		return false
	}
	paths, err := d.generations().Show()
	if err != nil {
		d.emit(event.Warning, "%s: %v. Its checkpoint stays in a hidden folder of %s", d.title(), err, d.record.Plan.OutputDir)
		return false
	}
	d.record.Saved = map[string]runstore.Stamp{}
	for _, path := range paths {
		d.record.Saved[path], _ = stampOf(filepath.Join(viewOf(d.record.Plan), path))
	}
	return true
}

func stampOf(path string) (_ runstore.Stamp, found bool) {
	info, err := os.Lstat(path)
	if err != nil {
		return runstore.Stamp{}, false
	}
	return runstore.Stamp{Size: info.Size(), ModTime: info.ModTime().UnixNano()}, true
}
