package runner

import (
	"cmp"
	"context"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// Spec is a gpudev.RunSpec, which documents the fields.
type Spec struct {
	Machine             sandbox.Spec
	Dir, Command, Entry string
	Env                 map[string]string
	Outputs             []string
	OutputDir           string
	Checkpoint          string
	Restarts            int
	Key, Resume         string

	CheckpointEvery, FetchMargin, CollectWithin, StopGrace time.Duration

	Stdout, Stderr io.Writer
}

const (
	defaultDuration        = 24 * time.Hour
	defaultCheckpointEvery = 10 * time.Second
	defaultRestarts        = 3
	maxKeyLength           = 1024
)

var entryForm = regexp.MustCompile(`^(.+)::([\pL_][\pL\pN_]*)$`)

// Plan checks a spec, down to whether its limit buys any time, and returns the best offer's rate too.
func (r *Runner) Plan(ctx context.Context, spec Spec, unattended bool) (plan runstore.Plan, best money.Rate, err error) {
	if plan, err = spec.plan(); err != nil {
		return plan, best, err
	}
	spec.Machine.Detach = unattended
	if plan.Providers, best, err = r.source.Check(ctx, spec.Machine); err != nil {
		return plan, best, err
	}
	// A restart may be made by a client that has other providers, or none named.
	if len(plan.Providers) == 1 && !strings.Contains(plan.Machine.GPU, "/") {
		plan.Machine.GPU = plan.Providers[0] + "/" + strings.TrimSpace(plan.Machine.GPU)
	}
	if plan.OutputDir != "" {
		if err := checkWritable(plan.OutputDir); err != nil {
			return plan, best, errs.Invalid("{RunSpec.OutputDir} cannot take the outputs: %w", err)
		}
	}
	return plan, best, nil
}

// DiskProvider names the provider that has a plan's disk.
func (r *Runner) DiskProvider(ctx context.Context, plan runstore.Plan) (string, error) {
	return r.source.DiskProvider(ctx, plan.Machine.Disk)
}

func (spec Spec) plan() (plan runstore.Plan, err error) {
	if err := cmp.Or(spec.Machine.Validate(), spec.validate(), CheckCommand(spec.Command, spec.Env, "RunSpec.Env")); err != nil {
		return plan, err
	}
	plan = runstore.Plan{
		Machine: spec.Machine.MachineSpec, Command: spec.Command, Entry: filepath.ToSlash(spec.Entry),
		Restarts: max(cmp.Or(spec.Restarts, defaultRestarts), 0), FetchMargin: spec.FetchMargin,
		CheckpointEvery: cmp.Or(spec.CheckpointEvery, defaultCheckpointEvery),
		CollectWithin:   spec.CollectWithin, StopGrace: spec.StopGrace,
	}
	plan.Machine.Duration = cmp.Or(plan.Machine.Duration, defaultDuration)
	for _, output := range spec.Outputs {
		if output, err = workPath("RunSpec.Outputs", output); err != nil {
			return plan, err
		}
		plan.Outputs = append(plan.Outputs, output)
	}
	if spec.Checkpoint != "" {
		if plan.Checkpoint, err = workPath("RunSpec.Checkpoint", spec.Checkpoint); err != nil {
			return plan, err
		}
	}
	if plan.OutputDir, err = absolutePath(spec.OutputDir); err != nil {
		return plan, errs.Invalid("{RunSpec.OutputDir}: %w", err)
	}
	plan.OutputRoot = plan.OutputDir
	plan.Dir, err = spec.sourceDir()
	return plan, err
}

func (spec Spec) validate() error {
	switch {
	case (strings.TrimSpace(spec.Command) == "") == (spec.Entry == ""):
		return errs.Invalid(`a run needs either {RunSpec.Command} ("python train.py"), or else {RunSpec.Entry} ("train.py::run")`)
	case spec.Entry != "" && !entryForm.MatchString(spec.Entry):
		return errs.Invalid("{RunSpec.Entry} is %.80q", spec.Entry).Hint(`write a file and a function, as in "train.py::run"`)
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
	return nil
}

// CheckCommand refuses a command or variables that no shell can carry. It never quotes a value.
func CheckCommand(command string, env map[string]string, field errs.Name) error {
	request := remote.Request{Script: command, EnvField: field}
	for name, value := range env {
		if strings.Contains(name, "=") {
			return errs.Invalid(`a key of %s holds "="`, field).Hint("the key is the variable's name alone")
		}
		request.Env = append(request.Env, name+"="+value)
	}
	return request.Validate()
}

func (spec Spec) sourceDir() (string, error) {
	if spec.Dir == "" && spec.Entry != "" && spec.Machine.Disk == "" {
		spec.Dir = "."
	}
	if spec.Dir == "" {
		return "", nil
	}
	dir, err := absolutePath(spec.Dir)
	if err == nil {
		_, err = os.ReadDir(dir)
	}
	if err != nil {
		return "", errs.Invalid("{RunSpec.Dir} must be a folder: %w", err)
	}
	if home, err := absolutePath("~"); err == nil && Holds(dir, home) != "" {
		return "", errs.Invalid("{RunSpec.Dir} %s holds your home folder, where keys are kept", dir).Hint("give the folder of the code")
	}
	if parts := entryForm.FindStringSubmatch(spec.Entry); parts != nil {
		file, err := workPath("RunSpec.Entry", parts[1])
		if err != nil {
			return "", err
		}
		if _, err := os.Stat(filepath.Join(dir, file)); err != nil {
			return "", errs.Invalid("{RunSpec.Entry} names a file that {RunSpec.Dir} lacks: %w", err)
		}
	}
	return dir, nil
}
