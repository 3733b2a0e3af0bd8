package model

import (
	"context"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/checkpoint"
	"github.com/gpudev-go/gpudev/internal/project"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/snapshot"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// products are the models and outputs that are known to lie in a folder of code, by their paths from there.
//
// They come and go between evaluations. Leaving them out of the snapshot, and not just out of its hash,
// keeps the ranking whole and still lets nothing decide a score that its identity does not cover.
type products struct {
	published pathSet
	fetched   map[string]int64
	runs      map[string][]runstore.Plan // by their OutputDir
}

func (l Library) productsIn(dir string) products {
	p := products{fetched: map[string]int64{}, runs: map[string][]runstore.Plan{}}
	var published []string
	for _, known := range l.places() {
		at := runner.Holds(dir, known.Path)
		if at == "" {
			continue
		}
		if known.Published && at != "." {
			published = append(published, at)
		}
		for name, modified := range known.Fetched {
			p.fetched[path.Join(at, name)] = modified
		}
	}
	p.published = newPathSet(published)

	runs, _ := l.Runner.Stored(false) // the outputs of a damaged one count as code
	for _, run := range runs {
		plan := run.Record().Plan
		if plan.OutputRoot == "" {
			continue
		}
		if at := runner.Holds(dir, plan.OutputDir); at != "" && (at != "." || !slices.Contains(plan.Outputs, ".")) {
			p.runs[at] = append(p.runs[at], plan)
		}
	}
	return p
}

func (p products) has(file project.File) bool {
	if path.Ext(file.Path) == ".py" && path.Dir(file.Path) == "." {
		return false
	}
	if modified, found := p.fetched[file.Path]; found && modified == time.Unix(0, file.ModTime).Unix() || p.published.covers(file.Path) {
		return true
	}
	for dir := file.Path; dir != "."; {
		dir = path.Dir(dir)
		name := strings.TrimPrefix(file.Path, dir+"/")
		if slices.ContainsFunc(p.runs[dir], func(plan runstore.Plan) bool { return runner.IsOutput(plan, name) }) {
			return true
		}
	}
	return false
}

// isLitter holds for what appears in a folder by itself, where no ignore file names it.
func isLitter(name string) bool {
	return path.Base(name) == ".DS_Store" || path.Base(path.Dir(name)) == "__pycache__"
}

// notCode lists what of a folder stays out of an evaluation's snapshot, and refuses code that the model would replace.
func (l Library) notCode(ctx context.Context, dir string, spec runner.Spec) (local []string, _ error) {
	options := project.Options{Exclude: []string{checkpoint.FolderPattern}}
	if state := runner.Holds(dir, l.StateDir); state != "" {
		options.Exclude = append(options.Exclude, runner.LiteralPattern(state))
	}
	listing, err := project.List(ctx, dir, options)
	if err != nil {
		return nil, errs.Errorf("list the code of %s: %w", dir, err)
	}
	products := l.productsIn(dir)
	var kept, left, told []string
	for _, file := range listing.Files {
		switch {
		case file.Mode.IsDir():
		case !file.Vouched && isLitter(file.Path):
			left = append(left, file.Path)
		case !file.Vouched && products.has(file):
			left, told = append(left, file.Path), append(told, file.Path)
		default:
			kept = append(kept, file.Path)
		}
	}
	if err := checkRoomForModel(dir, kept); err != nil {
		return nil, err
	}
	code := newPathSet(kept)
	if len(told) > 0 {
		l.Runner.Notice(spec.Machine.OnEvent, "Left out of the evaluation's code, as models or outputs: %s. {RunSpec.Inputs} sends what it needs of them", snapshot.List(topmost(told, code)))
	}
	for _, name := range topmost(left, code) {
		local = append(local, filepath.Join(dir, name))
	}
	return local, nil
}

// topmost replaces each of some sorted files by the highest folder above it that holds no code.
func topmost(files []string, code pathSet) (tops []string) {
	for _, name := range files {
		for dir := path.Dir(name); dir != "." && !code.leadsTo(dir); dir = path.Dir(dir) {
			name = dir
		}
		tops = append(tops, name)
	}
	return slices.Compact(tops)
}

func checkRoomForModel(dir string, files []string) error {
	if !slices.ContainsFunc(files, newPathSet([]string{runner.ModelInput}).covers) {
		return nil
	}
	return errs.Invalid("%s is where an evaluation gets its model, and the code has files there", filepath.Join(dir, runner.ModelInput)).
		Hint(`rename it, or if it is not needed, add the line "/%s" to .gpudevignore`, runner.ModelInput)
}
