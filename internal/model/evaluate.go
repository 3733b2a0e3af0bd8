package model

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/state"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/store"
)

// EvalSpec is a gpudev.EvalSpec, which documents the fields.
type EvalSpec struct {
	Model        string
	Run          runner.Spec
	Metric       string
	HighestFirst bool
}

var errCodeOnDisk = errs.Invalid("an evaluation on a disk needs {RunSpec.Dir}, or a change to its code would go unseen")

// Prepare returns the run that scores a model. Whoever ends that run keeps its score.
func (l Library) Prepare(ctx context.Context, spec EvalSpec) (run runner.Spec, _ error) {
	version, err := l.store().FindModel(ctx, spec.Model)
	if err != nil {
		return run, err
	}
	run = spec.Run
	run.Evaluation = &runstore.Evaluation{
		Store: l.store().Location(), Model: version.Name.Name, Version: version.Number, Metric: spec.Metric, HighestFirst: spec.HighestFirst,
	}
	for name := range run.Inputs {
		if path.Clean(filepath.ToSlash(name)) == runner.ModelInput {
			return run, errs.Invalid("%q of {RunSpec.Inputs} is where an evaluation gets its model", name).Hint("give that input another path")
		}
	}
	if cmp.Or(run.Rerun, run.Resume) != "" {
		err = l.followEarlier(ctx, &run)
	} else if run.Dir == "" && run.Machine.Disk != "" {
		err = errCodeOnDisk
	}
	if err == nil && (run.Dir != "" || cmp.Or(run.Rerun, run.Resume) == "") {
		err = l.chooseCode(ctx, &run)
	}
	if err != nil {
		return run, err
	}
	inputs := map[string]string{}
	maps.Copy(inputs, run.Inputs)
	inputs[runner.ModelInput] = "model:" + version.String()
	run.Inputs = inputs
	run.Evaluation.Env, err = l.hashEnv(ctx, run.Env)
	return run, err
}

func (l Library) chooseCode(ctx context.Context, run *runner.Spec) error {
	dir, err := run.SourceDir()
	if err == nil && dir != "" {
		run.NotCode, err = l.notCode(ctx, dir, *run)
	}
	return err
}

// followEarlier takes from the run that is repeated what the model among the inputs would keep the runner from taking.
func (l Library) followEarlier(ctx context.Context, run *runner.Spec) error {
	earlier, err := l.Runner.Get(ctx, cmp.Or(run.Rerun, run.Resume))
	if errors.Is(err, errs.ErrNotFound) {
		return errs.OfKind(errs.ErrNotFound, "no run %.80q is in this state folder, and an evaluation's code stays in the one that ran it", cmp.Or(run.Rerun, run.Resume)).
			Hint("to be ranked with a teammate's scores, evaluate with the same files and arguments")
	} else if err != nil {
		return err
	}
	plan, now := earlier.Record().Plan, run.Evaluation
	was := plan.Evaluation
	if run.Resume != "" && (was == nil || was.Store != now.Store || was.Model != now.Model || was.Version != now.Version) {
		return errs.Invalid("%s did not evaluate %s@%d, so its checkpoint is of no use to this evaluation", earlier.ID(), now.Model, now.Version)
	}
	if run.Inputs == nil {
		run.Inputs, run.KnownInputs = runner.InputSources(plan), maps.Clone(plan.Inputs)
		delete(run.KnownInputs, runner.ModelInput)
	}
	if was != nil && now.Metric == "" && !now.HighestFirst {
		now.Metric, now.HighestFirst = was.Metric, was.HighestFirst
	}
	switch {
	case run.Dir != "":
		return nil
	case plan.Dir == "" && cmp.Or(run.Machine.Disk, plan.Machine.Disk) != "":
		return errCodeOnDisk
	case plan.Code.Snapshot == "":
		return nil
	}
	tree, err := store.Open(l.StateDir).ReadTree(plan.Code.Tree)
	var files []string
	for _, entry := range tree {
		if !entry.Mode.IsDir() {
			files = append(files, entry.Path)
		}
	}
	return cmp.Or(err, checkRoomForModel(plan.Dir, files))
}

// hashEnv uses a key that never reaches the store, so that nobody who reads that can try values out.
func (l Library) hashEnv(ctx context.Context, env map[string]string) (map[string]string, error) {
	if len(env) == 0 {
		return nil, nil
	}
	key, err := l.envKey(ctx)
	if err != nil {
		return nil, errs.About("read the key of evaluations", err)
	}
	hashes := make(map[string]string, len(env))
	for name, value := range env {
		hash := hmac.New(sha256.New, key)
		hash.Write([]byte(name + "=" + value))
		hashes[name] = hex.EncodeToString(hash.Sum(nil)[:16])
	}
	return hashes, nil
}

func (l Library) envKey(ctx context.Context) ([]byte, error) {
	file := filepath.Join(l.StateDir, "evaluations.key")
	unlock, err := state.Lock(ctx, file+".lock")
	if err != nil {
		return nil, err
	}
	defer unlock()
	key, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(key) == 0 {
		key = []byte(rand.Text())
		err = state.WriteFile(file, key)
	}
	return key, err
}
