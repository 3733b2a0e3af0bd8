package runner

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// runsFolder holds the working folders, under the home folder.
const runsFolder = "gpudev-runs"

// workDir is new for each run, so that on a disk no earlier run's files are taken for this one's.
func workDir(record *runstore.Record) string {
	switch {
	case record.Plan.LentBy == runstore.BySweep:
		// Its next attempt may be on the same machine.
		attempt := len(record.Attempts)
		if record.Current() == nil {
			attempt++
		}
		return path.Join(runsFolder, record.ID+"-"+strconv.Itoa(attempt))
	case record.Plan.Dir == "":
		return "."
	}
	return path.Join(runsFolder, record.ID)
}

// workspace is a run's working folder on one machine.
type workspace struct {
	machine Machine
	dir     string
}

func (d *driver) workspace() workspace { return workspace{d.machine, workDir(&d.record)} }

func (w workspace) path(name string) string { return "./" + path.Join(w.dir, name) }

func (w workspace) lacks(ctx context.Context, name string) (bool, error) {
	exists, err := w.machine.Exists(ctx, w.path(name))
	return err == nil && !exists, err
}

// fetch tells a path that the command never made from a failure on this side.
// Its files reach the local disk, since their source may be about to be destroyed.
func (w workspace) fetch(ctx context.Context, name, to string, options sandbox.TransferOptions) (_ filesync.Result, absent bool, _ error) {
	options.Durable = true
	result, err := w.machine.Download(ctx, w.path(name), to, options)
	if errors.Is(err, fs.ErrNotExist) {
		if absent, _ := w.lacks(ctx, name); absent { // without an answer, err stands
			return filesync.Result{}, true, nil
		}
	}
	return result, false, err
}

// fetchOutputs leaves the checkpoint out, which has rules of its own.
func (w workspace) fetchOutputs(ctx context.Context, plan runstore.Plan) (missing []string, problems error) {
	for _, name := range plan.Outputs {
		absent, err := w.fetchOutput(ctx, plan, name)
		if absent {
			missing = append(missing, name)
		}
		problems = errors.Join(problems, err)
	}
	return missing, problems
}

func (w workspace) fetchOutput(ctx context.Context, plan runstore.Plan, output string) (absent bool, _ error) {
	name, pattern := splitPattern(output)
	options := sandbox.TransferOptions{Options: filesync.Options{FollowLinks: true, Select: pattern}}
	if path.Join(w.dir, name) == "." {
		options.Exclude = []string{literalPattern(keptFolder)}
	}
	if plan.Checkpoint != "" && inside(plan.Checkpoint, name) != "" {
		return w.lacksInCheckpoint(ctx, plan, output)
	}
	holdsCheckpoint := plan.Checkpoint != "" && inside(name, plan.Checkpoint) != ""
	if holdsCheckpoint {
		options.Exclude = append(options.Exclude, literalPattern(inside(name, plan.Checkpoint)))
	}
	result, absent, err := w.fetch(ctx, name, filepath.Join(plan.OutputDir, name), options)
	switch {
	case err != nil || absent || pattern == "" || result.Matched > 0:
		return absent, err
	case holdsCheckpoint:
		return w.lacksInCheckpoint(ctx, plan, output)
	}
	return true, nil
}

func (w workspace) lacksInCheckpoint(ctx context.Context, plan runstore.Plan, output string) (bool, error) {
	if _, pattern := splitPattern(output); pattern == "" {
		return w.lacks(ctx, output)
	}
	listing, err := w.machine.ListFiles(ctx, w.path(plan.Checkpoint), filesync.Options{FollowLinks: true})
	if errors.Is(err, fs.ErrNotExist) {
		return true, nil
	}
	matches := func(file filesync.File) bool { return filesync.Selects(output, path.Join(plan.Checkpoint, file.Path)) }
	return err == nil && !slices.ContainsFunc(listing.Files, matches), err
}

// splitPattern parts an output into a plain path and the pattern under it, if any. What is no valid pattern is a path.
func splitPattern(output string) (name, pattern string) {
	wildcard := strings.IndexAny(output, "*?[")
	if wildcard < 0 || filesync.CheckPattern(output) != nil {
		return output, ""
	}
	start := strings.LastIndexByte(output[:wildcard], '/') + 1
	return path.Clean(output[:start]), output[start:]
}
