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

// outputSink is where outputs go.
type outputSink interface {
	// take copies a file or folder of the working folder. matched says whether options.Select found anything.
	take(ctx context.Context, name string, options filesync.Options) (matched bool, _ error)
}

// folderSink is a local folder.
type folderSink struct {
	work workspace
	dir  string
}

// take has its files reach the local disk, since their source may be about to be destroyed.
func (s folderSink) take(ctx context.Context, name string, options filesync.Options) (matched bool, _ error) {
	options.Durable = true
	result, err := s.work.machine.Download(ctx, s.work.path(name), filepath.Join(s.dir, name), sandbox.TransferOptions{Options: options})
	return result.Matched > 0, err
}

// fetchOutputs leaves the checkpoint out, which has rules of its own.
func (w workspace) fetchOutputs(ctx context.Context, plan runstore.Plan, to outputSink) (missing []string, problems error) {
	for _, name := range plan.Outputs {
		absent, err := w.fetchOutput(ctx, plan, name, to)
		if absent {
			missing = append(missing, name)
		}
		problems = errors.Join(problems, err)
	}
	return missing, problems
}

// fetchOutput tells a path that the command never made from a failure on this side.
func (w workspace) fetchOutput(ctx context.Context, plan runstore.Plan, output string, to outputSink) (absent bool, _ error) {
	name, pattern := splitPattern(output)
	options := filesync.Options{FollowLinks: true, Select: pattern}
	if path.Join(w.dir, name) == "." {
		options.Exclude = []string{LiteralPattern(keptFolder)}
	}
	if plan.Checkpoint != "" && inside(plan.Checkpoint, name) != "" {
		return w.lacksInCheckpoint(ctx, plan, output)
	}
	holdsCheckpoint := plan.Checkpoint != "" && inside(name, plan.Checkpoint) != ""
	if holdsCheckpoint {
		options.Exclude = append(options.Exclude, LiteralPattern(inside(name, plan.Checkpoint)))
	}
	matched, err := to.take(ctx, name, options)
	if errors.Is(err, fs.ErrNotExist) {
		if absent, _ := w.lacks(ctx, name); absent { // without an answer, err stands
			return true, nil
		}
	}
	switch {
	case err != nil || pattern == "" || matched:
		return false, err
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
