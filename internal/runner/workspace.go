package runner

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"path/filepath"

	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// workDir is new for each run, so that on a disk no earlier run's files are taken for this one's.
func workDir(record *runstore.Record) string {
	if record.Plan.Dir == "" {
		return "."
	}
	return "gpudev-runs/" + record.ID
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

func (w workspace) fetchOutput(ctx context.Context, plan runstore.Plan, name string) (absent bool, err error) {
	var options sandbox.TransferOptions
	if plan.Checkpoint != "" {
		if inside(plan.Checkpoint, name) != "" {
			return w.lacks(ctx, name)
		}
		if relative := inside(name, plan.Checkpoint); relative != "" {
			options.Exclude = []string{literalPattern(relative)}
		}
	}
	_, absent, err = w.fetch(ctx, name, filepath.Join(plan.OutputDir, name), options)
	return absent, err
}
