package model

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/snapshot"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
)

// PublishSpec is a gpudev.PublishSpec, which documents the fields.
type PublishSpec struct{ Name, Run, Path string }

// Publish makes a model's next version.
func (l Library) Publish(ctx context.Context, spec PublishSpec) (artifact.Version, error) {
	name := artifact.Name{Kind: artifact.Model, Name: spec.Name}
	if bare, _, numbered := strings.Cut(spec.Name, "@"); numbered {
		return artifact.Version{}, errs.Invalid("%.100q is not a valid model name", spec.Name).Hint("write %.100q: the store numbers the versions", bare)
	}
	if err := artifact.CheckName(name); err != nil {
		return artifact.Version{}, err
	}
	if spec.Run == "" {
		return l.publishLocal(ctx, name, spec.Path)
	}
	under, err := runner.WorkPath("PublishSpec.Path", spec.Path)
	if err != nil {
		return artifact.Version{}, err
	}
	run, err := l.Runner.Get(ctx, spec.Run)
	if errors.Is(err, errs.ErrNotFound) {
		err = cmp.Or(l.checkNoSweep(spec.Run), err)
	}
	switch {
	case errors.Is(err, errs.ErrNotFound) && l.store().Location() != "":
		return l.publishStored(ctx, name, spec.Run, under, nil)
	case err != nil:
		return artifact.Version{}, err
	}
	info := run.Info()
	if !info.Record.Ended() {
		return artifact.Version{}, errs.Invalid("%s has not ended, or has not been collected", run.ID()).Hint("wait for it with `gpudev result %s` or {Run.Wait}", run.ID())
	}
	if !info.Record.Plan.HasOutputs() {
		return artifact.Version{}, errs.Invalid("%s kept no files", run.ID()).Hint("a run keeps what {RunSpec.Outputs} and {RunSpec.Checkpoint} name")
	}
	if info.Status != runner.Succeeded {
		l.notice("%s has the status %q, so its files may not be final", run.ID(), info.Status)
	}
	plan, local := info.Record.Plan, info.Record.OutputsLocal
	switch {
	case plan.Checkpoint == "" || local == info.Record.CheckpointLocal:
	case len(plan.Outputs) == 0 || within(plan.Checkpoint, under):
		local = info.Record.CheckpointLocal
	case under == "." || within(under, plan.Checkpoint):
		return artifact.Version{}, errs.Invalid("%s has its checkpoint and its other outputs apart, in the bucket and in %s", run.ID(), plan.OutputDir).
			Hint("give a {PublishSpec.Path} in one of them")
	}
	if local || plan.Bucket.Location == "" {
		return l.publishFetched(ctx, name, run, under)
	}
	return l.publishStored(ctx, name, run.ID(), under, run.Origin())
}

// checkNoSweep gives the best trial by its id, since a later sweep may have a trial of the same name.
func (l Library) checkNoSweep(name string) error {
	info, results, _ := l.Sweeps.Outcomes(name) // then the error for a missing run stands
	if info.Name == "" {
		return nil
	}
	err := errs.Invalid("%q is a sweep, and a model is published from one run", name)
	if i := slices.IndexFunc(results, func(r runner.Result) bool { return r.Name == info.Best }); i >= 0 {
		return err.Hint("its best trial by %s is %s, so give %s as {PublishSpec.Run}", info.Metric, info.Best, results[i].ID)
	}
	return err.Hint("give one of its trials as {PublishSpec.Run}; {Sweep.Results} lists them")
}

func (l Library) publishLocal(ctx context.Context, name artifact.Name, local string) (artifact.Version, error) {
	source, err := l.openSource(local)
	if err != nil {
		return artifact.Version{}, err
	}
	version, err := l.addVersion(ctx, name, source.path, nil, func(upload *artifact.Upload) (artifact.Contents, error) {
		return source.addTo(ctx, upload, name.Name)
	})
	if err == nil {
		l.notePublished(source.path)
	}
	return version, err
}

// publishFetched takes a run's files from its OutputDir, where other runs may have put theirs too.
func (l Library) publishFetched(ctx context.Context, name artifact.Name, run *runner.Run, under string) (artifact.Version, error) {
	plan := run.Record().Plan
	ownOutputs := func(under string) ([]string, bool, error) {
		files, noted, err := run.OwnOutputs(under)
		if err != nil {
			err = errs.Errorf("%w", err).Hint("to publish what is there now, give that local path and no {PublishSpec.Run}")
		}
		return files, noted, err
	}
	files, noted, err := ownOutputs(under)
	if err != nil {
		return artifact.Version{}, err
	}
	if len(files) == 0 {
		all, _, _ := run.OwnOutputs(".") // only for the hint
		return artifact.Version{}, errNoOutput(run.ID(), under, all)
	}
	if !noted {
		l.notice("%s kept no list of its outputs, so %s is taken as it is now", run.ID(), plan.OutputDir)
	}
	source, err := l.openSource(filepath.Join(plan.OutputDir, under))
	if err != nil {
		return artifact.Version{}, err
	}
	own, others := newPathSet(files), []string{}
	source.foreign = func(name string, isDir bool) bool {
		name = path.Join(under, name)
		if own.leadsTo(name) || own.covers(name) {
			return false
		}
		if !runner.IsOutput(plan, name) || strings.HasPrefix(path.Base(name), ".gpudev-") {
			return true
		}
		if children, _ := os.ReadDir(filepath.Join(plan.OutputDir, name)); isDir && len(children) == 0 {
			return false
		}
		others = append(others, name)
		return true
	}
	return l.addVersion(ctx, name, source.path, run.Origin(), func(upload *artifact.Upload) (artifact.Contents, error) {
		contents, err := source.addTo(ctx, upload, name.Name)
		if len(others) > 0 {
			l.notice("Left out of %s, since %s did not write it: %s", plan.OutputDir, run.ID(), snapshot.List(others))
		}
		if err == nil {
			_, _, err = ownOutputs(under) // a run may have ended just now
		}
		return contents, err
	})
}

// publishStored takes a run's files from its bucket. origin is nil if the run is another state folder's.
func (l Library) publishStored(ctx context.Context, name artifact.Name, ref, under string, origin *artifact.Origin) (artifact.Version, error) {
	run, err := l.Runner.StoredRun(ctx, ref)
	if err != nil {
		return artifact.Version{}, err
	}
	if origin == nil && run.Origin != nil && !showsEnd(ctx, run) {
		l.notice("%s may still be going, so this is its latest checkpoint, with its cost and metrics as of then", run.Name)
	}
	if origin = cmp.Or(origin, run.Origin); origin == nil {
		return artifact.Version{}, errs.Invalid("%s has not ended, or has not been collected", run.Name).Hint("its checkpoint can be fetched meanwhile, as %s/%s in storage", runsName, run.Name)
	}
	contents, _ := run.Contents.Sub(under)
	contents = l.withoutCredentials(contents)
	if files, _ := contents.Totals(); files == 0 {
		var all []string
		for _, file := range filesOf(run.Contents, "") {
			all = append(all, file.Name)
		}
		return artifact.Version{}, errNoOutput(run.Name, under, all)
	}
	title := path.Join(runsName, run.Name, under)
	return l.addVersion(ctx, name, title, origin, func(upload *artifact.Upload) (artifact.Contents, error) {
		if run.Store.Location() != l.store().Location() {
			return l.relay(ctx, download{from: run.Store, title: title, contents: contents}, upload)
		}
		added, err := upload.AddStored(ctx, contents)
		l.progress(title, name.Name).end(added, err)
		return added, err
	})
}

// showsEnd reports whether the bucket has what only an ended run leaves: outputs, or a note of its final figures.
func showsEnd(ctx context.Context, run runner.StoredRun) bool {
	return slices.ContainsFunc(run.Versions, func(version artifact.Version) bool {
		notes, _ := run.Store.Notes(ctx, version)
		return version.Name.Kind == artifact.Outputs || len(notes) > 0
	})
}

// relay brings files from another store through this computer.
func (l Library) relay(ctx context.Context, d download, upload *artifact.Upload) (_ artifact.Contents, err error) {
	if d.dir, err = os.MkdirTemp("", "gpudev-publish-"); err != nil {
		return artifact.Contents{}, err
	}
	defer func() { _ = os.RemoveAll(d.dir) }()
	if err := l.fetch(ctx, d); err != nil {
		return artifact.Contents{}, err
	}
	progress := l.progress(d.title, upload.Name().Name)
	added, err := upload.AddLocal(ctx, d.dir, progress.update)
	added.Single = d.contents.Single
	progress.end(added, err)
	return added, err
}

func errNoOutput(run, under string, all []string) error {
	err := errs.OfKind(errs.ErrNotFound, "%s left no file at %.200q", run, under)
	if len(all) == 0 {
		return err
	}
	for i, name := range all {
		all[i], _, _ = strings.Cut(name, "/")
	}
	return err.Hint("{PublishSpec.Path} starts at its working folder, of which it kept %s", snapshot.List(slices.Compact(slices.Sorted(slices.Values(all)))))
}
