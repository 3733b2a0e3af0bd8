package runner

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/checkpoint"
	"github.com/gpudev-go/gpudev/internal/project"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/runner/pyentry"
	"github.com/gpudev-go/gpudev/internal/snapshot"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/store"
)

// Reuse says how a plan follows from earlier runs.
type Reuse struct {
	Outputs []string  // their folders of outputs, which are not code
	Dir     string    // where their code came from
	Who     string    // what uses their code, for the notice that its folder has changed
	Hint    errs.Text // how to use the folder instead
}

// StoreCode gives a plan a snapshot of its folder, unless it has an earlier run's. Until release is
// called, that is safe from pruning without a record that names it.
func (r *Runner) StoreCode(ctx context.Context, plan *runstore.Plan, reuse Reuse, onEvent event.Listener) (release func(), _ error) {
	if plan.Dir == "" {
		return func() {}, nil
	}
	if Holds(plan.Dir, r.store.Root()) == "." {
		return nil, errs.Invalid("{RunSpec.Dir} is the state folder, where keys are kept").Hint("give the folder of the code")
	}
	source := r.codeSource(plan, reuse.Outputs)
	source.Notice = func(text errs.Text) { r.Notice(onEvent, "%v", text) }
	writer, err := r.files.Write(ctx)
	if err != nil {
		return nil, errs.About("store the code", err)
	}
	defer writer.Close()
	if plan.Code.Snapshot == "" {
		taken, err := snapshot.Take(ctx, writer, source)
		if err != nil {
			return nil, errs.Errorf("store the code of %s: %w", plan.Dir, err)
		}
		plan.Code = runstore.Code{Snapshot: taken.ID, Tree: taken.Tree, Commit: taken.Git.Commit, Dirty: taken.Git.Dirty}
		return writer.Pin(plan.Code.Tree)
	}

	if _, err := r.openCode(ctx, plan); err != nil {
		return nil, err
	}
	switch changes, err := snapshot.Changes(ctx, r.files, source, plan.Code.Tree); {
	case err == nil && len(changes) == 0:
	case Holds(plan.Dir, reuse.Dir) != ".":
		// It may be another project altogether.
		return nil, errs.Invalid("%s began in %s, and %s has other code", reuse.Who, reuse.Dir, plan.Dir).
			Hint("give the first as {RunSpec.Dir}, even if it is gone. %v", reuse.Hint)
	case err != nil:
		r.Notice(onEvent, "%s uses its stored code, %s. Its folder cannot be compared with that: %v", reuse.Who, plan.Code.Snapshot, err)
	default:
		r.Notice(onEvent, "%s uses its stored code, %s, though %s has changed since: %s. %v", reuse.Who, plan.Code.Snapshot, plan.Dir, snapshot.List(changes), reuse.Hint)
	}
	return writer.Pin(plan.Code.Tree)
}

// Notice posts an event that belongs to no one run.
func (r *Runner) Notice(onEvent event.Listener, format string, args ...any) {
	r.group.Post(event.New(event.Notice, format, args...), onEvent)
}

// Warn is Notice for a risk to money or data.
func (r *Runner) Warn(onEvent event.Listener, format string, args ...any) {
	r.group.Post(event.New(event.Warning, format, args...), onEvent)
}

// programFile finds the first script after an interpreter, and a ./program that begins a command.
var programFile = regexp.MustCompile(`(?:^|[\s;&|(/])(?:python[\d.]*|torchrun|bash|sh) +(?:[^\s;&|'"<>]+ +)*?([\w./-]+\.(?:py|sh))\b|(?:^|[;&|(\n]) *(?:exec +|\w+=\S* +)*(\./[\w./-]+)`)

// programs lists the files of its folder that a plan runs, and not those that its command only mentions.
func programs(plan *runstore.Plan) (names []string) {
	add := func(name string, needed fs.FileMode) {
		info, err := os.Stat(filepath.Join(plan.Dir, name))
		withheld := func(other string) bool { found, err := os.Stat(other); return err == nil && os.SameFile(info, found) }
		if err == nil && info.Mode().IsRegular() && info.Mode()&needed == needed && filepath.IsLocal(name) && !slices.ContainsFunc(plan.Withhold, withheld) {
			names = append(names, path.Clean(name))
		}
	}
	if entry, _, err := pyentry.Split(plan.Entry); err == nil {
		add(entry, 0)
	}
	for _, match := range programFile.FindAllStringSubmatch(strings.ReplaceAll(plan.Command, "\\\n", " "), -1) {
		add(match[1], 0)
		add(match[2], 0o100)
	}
	return names
}

func (r *Runner) codeSource(plan *runstore.Plan, earlierOutputs []string) snapshot.Source {
	options := project.Options{Exclude: []string{checkpoint.FolderPattern}, Always: programs(plan), Withhold: plan.Withhold}
	for _, own := range append([]string{plan.OutputRoot, r.store.Root()}, earlierOutputs...) {
		if relative := Holds(plan.Dir, own); own != "" && relative != "" && relative != "." {
			options.Exclude = append(options.Exclude, LiteralPattern(relative))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(plan.Inputs)) {
		options.Exclude = append(options.Exclude, LiteralPattern(name))
	}
	return snapshot.Source{Dir: plan.Dir, Options: options}
}

func (r *Runner) openCode(ctx context.Context, plan *runstore.Plan) (store.Tree, error) {
	tree, err := snapshot.Open(ctx, r.files, plan.Code.Tree, plan.Dir)
	if errors.Is(err, store.ErrDamaged) {
		return nil, errs.Invalid("the stored code %s cannot be used: %w", plan.Code.Snapshot, err).Hint("put that file back, or start anew from {RunSpec.Dir}")
	}
	return tree, err
}

// readStored returns one file of a snapshot, through its links.
func (r *Runner) readStored(code runstore.Code, name string) ([]byte, error) {
	tree, err := r.files.ReadTree(code.Tree)
	if err != nil {
		return nil, err
	}
	if entry, found := tree.Find(name); found {
		return r.files.Read(entry.Content)
	}
	return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
}

// code lists what to upload. A run that was stored without a snapshot gets one now.
func (d *driver) code(ctx context.Context) ([]filesync.Stored, error) {
	plan := &d.record.Plan
	if plan.Dir == "" {
		return nil, nil
	}
	if plan.Code.Snapshot == "" {
		if _, err := os.Stat(plan.Dir); err != nil {
			return nil, errs.Invalid("{RunSpec.Dir} is needed to start it: %w", err)
		}
		release, err := d.runner.StoreCode(ctx, plan, Reuse{Outputs: d.runner.outputsOf(d.record.Continues)}, d.onEvent)
		if err != nil {
			return nil, err
		}
		defer release()
		if err := d.save(); err != nil {
			return nil, err
		}
	}
	return d.runner.storedCode(ctx, plan)
}

// storedCode leaves out the paths that inputs take.
func (r *Runner) storedCode(ctx context.Context, plan *runstore.Plan) (files []filesync.Stored, _ error) {
	if plan.Dir == "" {
		return nil, nil
	}
	tree, err := r.openCode(ctx, plan)
	taken := slices.Collect(maps.Keys(plan.Inputs))
	for _, e := range tree {
		if !slices.ContainsFunc(taken, func(input string) bool { return inside(input, e.Path) != "" }) {
			files = append(files, filesync.Stored{
				Path: e.Path, Mode: e.Mode, Size: e.Size, ModTime: e.ModTime, Link: e.Link, Copy: r.files.Path(e.Content), SHA256: e.Content,
			})
		}
	}
	return files, err
}

// outputsOf lists where some runs have put theirs.
func (r *Runner) outputsOf(ids []string) (dirs []string) {
	for _, id := range ids {
		if run, err := r.Open(id, nil); err == nil {
			dirs = append(dirs, run.record.Plan.OutputRoot)
		}
	}
	return dirs
}
