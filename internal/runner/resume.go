package runner

import (
	"cmp"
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

// resumable returns the record of an ended run whose checkpoint is still here.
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
	found, err := r.checkpointOf(append(slices.Clone(record.Continues), run.id))
	switch view := viewOf(record.Plan); {
	case err != nil || slices.ContainsFunc(slices.Collect(maps.Keys(found.sources)), func(path string) bool { return !filesync.IsLog(path) }):
		return record, err
	case len(found.spoilt) > 0:
		return record, errs.Invalid("the checkpoint of %s in %s has been changed or removed", run.id, view)
	default:
		return record, errs.Invalid("%s left no whole checkpoint in %s", run.id, view).Hint("start a new run")
	}
}

// leftCheckpoint is what is still here of ended runs' checkpoint.
type leftCheckpoint struct {
	sources map[string]string // where each of its paths lies
	spoilt  []string          // files that have been changed or removed since, as by another run
	runID   string
}

// checkpointOf finds the checkpoint of the last of these runs that saved one.
func (r *Runner) checkpointOf(ids []string) (leftCheckpoint, error) {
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

// adoptEarlier makes the checkpoint of the runs that this one continues its first generation.
func (d *driver) adoptEarlier() error {
	if len(d.record.Continues) == 0 || d.generations().Exist() {
		return nil
	}
	return d.adopt(d.record.Continues)
}

func (d *driver) adopt(ids []string) error {
	left, err := d.runner.checkpointOf(ids)
	if err != nil {
		return err
	}
	if len(left.spoilt) > 0 {
		d.emit(event.Warning, "%s goes without the saves whose files have been changed or removed since they were copied here, such as %q", d.title(), slices.Min(left.spoilt))
	}
	if left.runID != "" && left.runID != d.id {
		d.emit(event.Run, "%s goes on from the checkpoint of %s", d.title(), left.runID)
	}
	return errs.About("take over the checkpoint", d.generations().Adopt(left.sources))
}

// noteSaved records the checkpoint for later runs, and reports whether the view holds all of it.
func (d *driver) noteSaved() (shown bool) {
	if d.record.Plan.Checkpoint == "" {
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
