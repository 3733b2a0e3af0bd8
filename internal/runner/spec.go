package runner

import (
	"cmp"
	"context"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner/pyentry"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// Spec is a gpudev.RunSpec, which documents the fields.
type Spec struct {
	Machine             sandbox.Spec
	Dir, Command, Entry string
	Env, Args           map[string]string
	Secrets, Withhold   []string
	Setup               string
	Inputs              map[string]string
	Outputs             []string
	OutputDir           string
	Checkpoint          string
	Restarts            int
	Key, Resume, Rerun  string

	CheckpointEvery, FetchMargin, CollectWithin, StopGrace time.Duration

	Stdout, Stderr io.Writer

	// Code, if set, is an earlier snapshot of Dir, which need no longer exist.
	Code runstore.Code
	// KnownInputs spares reading again what an earlier plan has read.
	KnownInputs map[string]runstore.Input
	// Evaluation, if set, has the result kept with a version of a model.
	Evaluation *runstore.Evaluation
	// NotCode lists local paths that stay out of a new snapshot.
	NotCode []string

	lent bool // the caller has the machine
}

const (
	defaultDuration        = 24 * time.Hour
	defaultCheckpointEvery = 10 * time.Second
	defaultRestarts        = 3
	maxKeyLength           = 1024
)

// Planned is a plan that lacks only its code: see StoreCode.
type Planned struct {
	runstore.Plan
	Best  money.Rate // of the offers
	entry pyentry.Function
}

// DeclaredDuration is the time that the plan's entry asks for, or 0.
func (p Planned) DeclaredDuration() time.Duration { return p.entry.Machine.Timeout }

// Plan checks a spec, down to whether its limit buys any time.
func (r *Runner) Plan(ctx context.Context, spec Spec, unattended bool) (p Planned, err error) {
	if err := cmp.Or(spec.validate(), checkCommand(spec.Command+spec.Setup, spec.Env, "RunSpec.Env")); err != nil {
		return p, err
	}
	if spec.Entry, err = spec.relativeEntry(); err != nil {
		return p, err
	}
	if spec.Code.Snapshot == "" {
		p.entry, err = ReadEntry(spec)
	} else {
		p.entry, err = r.readStoredEntry(spec.Entry, spec.Code)
	}
	if err != nil {
		return p, err
	}
	if p.entry.Notice != "" {
		r.Notice(spec.Machine.OnEvent, "%s", p.entry.Notice)
	}
	if !spec.lent {
		spec.Machine.MachineSpec = withDeclared(spec.Machine.MachineSpec, p.entry.Machine)
	}
	if p.Plan, err = spec.plan(); err != nil {
		return p, err
	}
	if _, err := r.readSecrets(p.Secrets); err != nil {
		return p, err
	}
	spec.Machine.Detach = unattended
	if spec.lent {
		p.LentBy, p.Restarts = runstore.ByCaller, 0
		p.Machine = journal.MachineSpec{Duration: p.Machine.Duration, MaxSpend: p.Machine.MaxSpend}
	} else if p.Providers, p.Best, err = r.source.Check(ctx, spec.Machine); err != nil {
		return p, err
	}
	// A restart may be made by a client that has other providers, or none named.
	if len(p.Providers) == 1 {
		p.Machine.GPU = human.GPUsOn(p.Providers[0], p.Machine.GPU)
	}
	if p.OutputDir != "" {
		if err := checkWritable(p.OutputDir); err != nil {
			return p, errs.Invalid("{RunSpec.OutputDir} cannot take the outputs: %w", err)
		}
	}
	p.Bucket.Location = r.Artifacts.Location()
	if p.Bucket.Location != "" && p.HasOutputs() {
		if err := r.checkBucket(ctx); err != nil {
			return p, err
		}
	}
	return p, r.planInputs(ctx, spec, &p.Plan)
}

// Replan returns a stored plan as Plan did, and asks no provider.
func (r *Runner) Replan(plan runstore.Plan, best money.Rate) (p Planned, err error) {
	p = Planned{Plan: plan, Best: best}
	if plan.Code.Snapshot != "" {
		p.entry, err = r.readStoredEntry(plan.Entry, plan.Code)
	}
	return p, err
}

// DiskProvider names the provider that has a plan's disk.
func (r *Runner) DiskProvider(ctx context.Context, plan runstore.Plan) (string, error) {
	return r.source.DiskProvider(ctx, plan.Machine.Disk)
}

func (spec Spec) plan() (plan runstore.Plan, err error) {
	if err := spec.Machine.Validate(); err != nil {
		return plan, err
	}
	plan = runstore.Plan{
		Machine: spec.Machine.MachineSpec, Setup: strings.TrimSpace(spec.Setup), Command: spec.Command, Entry: filepath.ToSlash(spec.Entry),
		Restarts: max(cmp.Or(spec.Restarts, defaultRestarts), 0), FetchMargin: spec.FetchMargin,
		CheckpointEvery: cmp.Or(spec.CheckpointEvery, defaultCheckpointEvery),
		CollectWithin:   spec.CollectWithin, StopGrace: spec.StopGrace,
		Code: spec.Code, Evaluation: spec.Evaluation, Args: maps.Clone(spec.Args), Secrets: slices.Compact(slices.Sorted(slices.Values(spec.Secrets))),
	}
	plan.Machine.Duration, plan.DefaultDuration = cmp.Or(plan.Machine.Duration, defaultDuration), plan.Machine.Duration == 0
	for _, output := range spec.Outputs {
		if output, err = WorkPath("RunSpec.Outputs", output); err != nil {
			return plan, err
		}
		plan.Outputs = append(plan.Outputs, output)
	}
	if spec.Checkpoint != "" {
		if plan.Checkpoint, err = WorkPath("RunSpec.Checkpoint", spec.Checkpoint); err != nil {
			return plan, err
		}
	}
	if plan.OutputDir, err = absolutePath(spec.OutputDir); err != nil {
		return plan, errs.Invalid("{RunSpec.OutputDir}: %w", err)
	}
	plan.OutputRoot = plan.OutputDir
	for _, name := range spec.Withhold {
		if name, err = absolutePath(name); err == nil && spec.Code.Snapshot == "" {
			_, err = os.Lstat(name) // under a mistyped name, the file would be sent
		}
		if err != nil {
			return plan, errs.Invalid("{RunSpec.Withhold}: %w", err).Hint("give a file's path from the current folder")
		}
		if !slices.Contains(plan.Withhold, name) {
			plan.Withhold = append(plan.Withhold, name)
		}
	}
	if plan.Dir, err = spec.SourceDir(); err != nil || plan.Dir == "" || plan.Checkpoint == "" || spec.Code.Snapshot != "" {
		return plan, err
	}
	if info, err := os.Stat(filepath.Join(plan.Dir, plan.Checkpoint)); err == nil && !info.IsDir() {
		return plan, errs.Invalid("%.80q is a file", plan.Checkpoint).Hint(checkpointIsFolder)
	}
	return plan, nil
}

const checkpointIsFolder = `{RunSpec.Checkpoint} names a folder, which is made before the command starts: give one such as "checkpoints", and save in it`

func (spec Spec) validate() error {
	switch {
	case (strings.TrimSpace(spec.Command) == "") == (spec.Entry == ""):
		return errs.Invalid(`a run needs either {RunSpec.Command} ("python train.py"), or else {RunSpec.Entry} ("train.py::run")`)
	case pyentry.Mistyped(spec.Command) != "":
		return errs.Invalid("%.80q is no command", spec.Command).Hint("for a Python function, {RunSpec.Entry} has two colons: %s", pyentry.Mistyped(spec.Command))
	case spec.Entry == "" && len(spec.Args) > 0:
		return errs.Invalid("{RunSpec.Args} fills the parameters of {RunSpec.Entry}, and this is a command").Hint("write its arguments after it")
	case spec.Machine.NoWait:
		return errs.Invalid("a run takes no {Spec.NoWait}").Hint("to leave a run, use {Client.StartRun}")
	case spec.Machine.Detach:
		return errs.Invalid("a run takes no {Spec.Detach}").Hint("to leave a run, use {Client.StartRun}")
	case spec.CheckpointEvery != 0 && spec.CheckpointEvery < time.Millisecond:
		return errs.Invalid("{RunSpec.CheckpointEvery} is %v", spec.CheckpointEvery).Hint("give at least a millisecond, or leave it out for 10 seconds")
	case spec.StopGrace < 0:
		return errs.Invalid("{RunSpec.StopGrace} is %v", spec.StopGrace).Hint("give a positive time, or leave it out for 30 seconds")
	case len(spec.Key) > maxKeyLength:
		return errs.Invalid("{RunSpec.Key} is longer than %d bytes", maxKeyLength)
	case spec.FetchMargin < 0:
		return errs.Invalid("{RunSpec.FetchMargin} is %v", spec.FetchMargin).Hint("give a positive time, or leave it out")
	case spec.Checkpoint != "" && path.Clean(spec.Checkpoint) == ".":
		return errs.Invalid("{RunSpec.Checkpoint} is the whole working folder").Hint(`name a folder in it, such as "checkpoints"`)
	}
	for _, name := range spec.Secrets {
		if _, both := spec.Env[name]; both {
			return errs.Invalid("%s is in both {RunSpec.Env} and {RunSpec.Secrets}", name)
		}
	}
	for name, value := range spec.Args {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.ContainsRune(value, 0) || !utf8.ValidString(name+"="+value) {
			return errs.Invalid(`%.80q of {RunSpec.Args} needs a name without "=", and a value in UTF-8 without a NUL byte`, name)
		}
	}
	if spec.Entry == "" {
		return nil
	}
	_, _, err := pyentry.Split(spec.Entry)
	return err
}

// SourceDir is the folder that a spec takes its code from, or "".
func (spec Spec) SourceDir() (string, error) {
	if spec.Dir == "" && spec.Entry != "" && spec.Machine.Disk == "" {
		spec.Dir = "."
	}
	if spec.Dir == "" {
		return "", nil
	}
	dir, err := absolutePath(spec.Dir)
	if err == nil && spec.Code.Snapshot == "" {
		_, err = os.ReadDir(dir)
	}
	if err != nil {
		return "", errs.Invalid("{RunSpec.Dir} must be a folder: %w", err)
	}
	if home, err := absolutePath("~"); err == nil && Holds(dir, home) != "" {
		return "", errs.Invalid("{RunSpec.Dir} %s holds your home folder, where keys are kept", dir).Hint("give the folder of the code")
	}
	return dir, nil
}
