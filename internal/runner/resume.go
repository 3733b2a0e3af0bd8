package runner

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/checkpoint"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// trialVariable is set by a sweep, and holds the run's name.
const trialVariable = "GPUDEV_TRIAL"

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
	if savesOnlyChanges(&record) {
		run.emit(event.Notice, "%s is from a release that did not note its variables: {RunSpec.Env} must give those that it needs", run.title())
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

// filledFrom fills the spec's zero fields from the run that it resumes.
func (spec Spec) filledFrom(earlier runstore.Record) (Spec, error) {
	plan := earlier.Plan
	now, was := &spec.Machine.MachineSpec, plan.Machine
	if plan.CloneOf != "" && !earlier.Cloned {
		was.Disk = plan.CloneOf // see cloneAgain
	}
	if now.GPU == "" {
		now.GPU, now.GPUCount, now.Spot = was.GPU, cmp.Or(now.GPUCount, was.GPUCount), now.Spot || was.Spot
		now.MinGPUMemoryGB, now.MaxHourlyPrice = cmp.Or(now.MinGPUMemoryGB, was.MinGPUMemoryGB), cmp.Or(now.MaxHourlyPrice, was.MaxHourlyPrice)
	}
	if now.Disk == "" {
		now.Disk, now.RequireDisk = was.Disk, was.Disk != ""
	}
	now.Duration, now.MaxSpend = cmp.Or(now.Duration, was.Duration), cmp.Or(now.MaxSpend, was.MaxSpend)
	now.Jupyter = now.Jupyter || was.Jupyter
	now.Image, now.Ref = cmp.Or(now.Image, was.Image), cmp.Or(now.Ref, was.Ref)
	now.ReadyTimeout, now.OrphanTimeout = cmp.Or(now.ReadyTimeout, was.ReadyTimeout), cmp.Or(now.OrphanTimeout, was.OrphanTimeout)
	spec.Machine.Name = cmp.Or(spec.Machine.Name, earlier.Name)

	if spec.Command == "" && spec.Entry == "" {
		spec.Command, spec.Entry = plan.Command, plan.Entry
	}
	if spec.Outputs == nil {
		spec.Outputs = plan.Outputs
	}
	spec.Dir, spec.Checkpoint = cmp.Or(spec.Dir, plan.Dir), cmp.Or(spec.Checkpoint, plan.Checkpoint)
	spec.Restarts = cmp.Or(spec.Restarts, plan.Restarts, -1)
	spec.CheckpointEvery, spec.StopGrace = cmp.Or(spec.CheckpointEvery, plan.CheckpointEvery), cmp.Or(spec.StopGrace, plan.StopGrace)
	spec.FetchMargin, spec.CollectWithin = cmp.Or(spec.FetchMargin, plan.FetchMargin), cmp.Or(spec.CollectWithin, plan.CollectWithin)
	return spec.withEnvOf(earlier)
}

// withEnvOf asks for the values that were deleted with the run's end, rather than train on without them.
func (spec Spec) withEnvOf(earlier runstore.Record) (Spec, error) {
	env := map[string]string{}
	if slices.Contains(earlier.EnvNames, trialVariable) {
		env[trialVariable] = earlier.Name
	}
	maps.Copy(env, earlier.Params)
	maps.Copy(env, spec.Env)
	spec.Env = env
	missing := slices.DeleteFunc(slices.Clone(earlier.EnvNames), func(name string) bool { _, given := env[name]; return given })
	if len(missing) > 0 {
		return spec, errs.Invalid("{RunSpec.Env} lacks %s, which %s had", strings.Join(missing, ", "), earlier.ID).
			Hint("give them again: a run's variables are deleted when it ends")
	}
	return spec, nil
}

// cloneAgain keeps a resumed trial off the disk that its sweep cloned.
func cloneAgain(record *runstore.Record, earlier runstore.Plan) {
	plan := &record.Plan
	if earlier.CloneOf != "" && plan.Machine.Disk == earlier.CloneOf {
		plan.CloneOn, plan.CloneOf, plan.Machine.Disk = earlier.CloneOn, earlier.CloneOf, CloneName(earlier.CloneOf, record.ID)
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

// earlierOutputs lists where the runs that this one continues have put theirs.
func (d *driver) earlierOutputs() (dirs []string) {
	for _, id := range d.record.Continues {
		if run, err := d.runner.Open(id, nil); err == nil {
			dirs = append(dirs, run.record.Plan.OutputRoot)
		}
	}
	return dirs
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
