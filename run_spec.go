package gpudev

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// RunSpec describes a run. Set Command or Entry.
type RunSpec struct {
	// Spec is the machine. Its Duration (0: 24 hours) and MaxSpend cover all
	// attempts together, and its Name names the run. NoWait and Detach are
	// refused: see Client.StartRun.
	Spec Spec
	// Dir is a local folder, which is uploaded as with GitIgnore, without
	// OutputDir, and becomes the working folder. "" uploads nothing and works in
	// the home folder, except that Entry without a disk takes the current folder.
	Dir string
	// Command is a shell line. It may write its result to the file
	// $GPUDEV_RESULT, and append JSON objects, one a line, to $GPUDEV_METRICS.
	Command string
	// Entry is a Python function without arguments, as "train.py::run". What it returns is the result.
	Entry string
	// Env is added to the sandbox's variables. It is kept in the state folder until the run ends.
	Env map[string]string
	// Outputs are paths under the working folder. They are fetched to the same
	// paths under OutputDir before the release, after a failure or a stop too.
	Outputs []string
	// OutputDir is a local folder. "" means one in the state folder: see RunResult.OutputDir.
	OutputDir string
	// Checkpoint is a folder under the working folder. It is copied to the same
	// path under OutputDir as it changes, and put back after a preemption. A file
	// that is being written is left for later, and deletions are not passed on.
	Checkpoint string
	// CheckpointEvery is how often the checkpoint and the metrics are copied. 0 means 10 seconds.
	CheckpointEvery time.Duration
	// Restarts is how many replacements may follow preemptions. 0 means three; negative, none.
	Restarts int
	// FetchMargin is how long before a limit the command is stopped, to fetch
	// the outputs. 0 means 5 minutes, and less for a run of under an hour.
	FetchMargin time.Duration
	// CollectWithin is how long a run that ends with nobody attached keeps its
	// sandbox, and so its outputs. 0 means an hour; negative, until its limit.
	CollectWithin time.Duration
	// Stdout and Stderr get the output as it comes, never at once. The state
	// folder keeps it too. A writer that blocks holds up only the return, and once
	// the context has ended, for 5 seconds at most.
	Stdout, Stderr io.Writer
}

const (
	defaultRunDuration     = 24 * time.Hour
	defaultCheckpointEvery = 10 * time.Second
	defaultCollectWithin   = time.Hour
	defaultRestarts        = 3
)

var entryForm = regexp.MustCompile(`^(.+)::([\pL_][\pL\pN_]*)$`)

// planRun checks a spec, down to whether its limit buys any time, and returns the offers too.
func (c *Client) planRun(ctx context.Context, spec RunSpec, unattended bool) (runstore.Plan, []candidate, error) {
	plan, err := spec.plan()
	if err != nil {
		return plan, nil, err
	}
	spec.Spec.Detach = unattended
	w, err := c.resolve(spec.Spec)
	if err != nil {
		return plan, nil, err
	}
	candidates, err := c.shortlist(ctx, w)
	if err != nil {
		return plan, nil, err
	}
	// A restart may be made by a client that has other providers, or none named.
	if len(w.backends) == 1 && !strings.Contains(plan.Machine.GPU, "/") {
		plan.Machine.GPU = w.backends[0].name + "/" + strings.TrimSpace(plan.Machine.GPU)
	}
	for _, b := range w.backends {
		plan.Providers = append(plan.Providers, b.name)
	}
	if plan.OutputDir != "" {
		if err := checkWritable(plan.OutputDir); err != nil {
			return plan, nil, fmt.Errorf("%w: RunSpec.OutputDir cannot take the outputs: %w", ErrInvalid, err)
		}
	}
	return plan, candidates, nil
}

func (spec RunSpec) plan() (plan runstore.Plan, err error) {
	if _, err := spec.Spec.settled(); err != nil {
		return plan, err
	}
	if problem := spec.problem(); problem != "" {
		return plan, fmt.Errorf("%w: RunSpec%s", ErrInvalid, problem)
	}
	if err := checkEnv(spec.Command, spec.Env); err != nil {
		return plan, fmt.Errorf("RunSpec: %w", err)
	}
	plan = runstore.Plan{
		Machine: storedMachine(spec.Spec), Command: spec.Command, Entry: filepath.ToSlash(spec.Entry),
		Restarts: max(cmp.Or(spec.Restarts, defaultRestarts), 0), FetchMargin: spec.FetchMargin,
		CheckpointEvery: cmp.Or(spec.CheckpointEvery, defaultCheckpointEvery),
		CollectWithin:   cmp.Or(spec.CollectWithin, defaultCollectWithin),
	}
	for _, output := range spec.Outputs {
		if output, err = workPath("Outputs", output); err != nil {
			return plan, err
		}
		plan.Outputs = append(plan.Outputs, output)
	}
	if spec.Checkpoint != "" {
		if plan.Checkpoint, err = workPath("Checkpoint", spec.Checkpoint); err != nil {
			return plan, err
		}
	}
	if plan.OutputDir, err = absolutePath(spec.OutputDir); err != nil {
		return plan, fmt.Errorf("%w: RunSpec.OutputDir: %w", ErrInvalid, err)
	}
	plan.OutputRoot = plan.OutputDir
	plan.Dir, err = spec.sourceDir()
	return plan, err
}

func (spec RunSpec) problem() string {
	switch {
	case (strings.TrimSpace(spec.Command) == "") == (spec.Entry == ""):
		return ` needs either Command ("python train.py") or Entry ("train.py::run")`
	case spec.Entry != "" && !entryForm.MatchString(spec.Entry):
		return fmt.Sprintf(`.Entry is %.80q; write a file and a function, as in "train.py::run"`, spec.Entry)
	case spec.Spec.NoWait || spec.Spec.Detach:
		return ".Spec has NoWait or Detach; to leave a run, use Client.StartRun"
	case spec.CheckpointEvery < 0 || spec.CheckpointEvery > 0 && spec.CheckpointEvery < time.Millisecond:
		return fmt.Sprintf(".CheckpointEvery is %v; give a time such as time.Minute, or 0 for 10 seconds", spec.CheckpointEvery)
	case spec.FetchMargin < 0:
		return fmt.Sprintf(".FetchMargin is %v; give a positive time, or 0 for the default", spec.FetchMargin)
	case spec.Checkpoint != "" && path.Clean(spec.Checkpoint) == ".":
		return `.Checkpoint is the whole working folder; name a folder in it, such as "checkpoints"`
	}
	return ""
}

func checkEnv(command string, env map[string]string) error {
	request := remote.Request{Script: command}
	for name, value := range env {
		if strings.Contains(name, "=") {
			return fmt.Errorf("%w: a key of Env holds \"=\"; the key is the variable's name alone", ErrInvalid)
		}
		request.Env = append(request.Env, name+"="+value)
	}
	return request.Validate()
}

// workPath cleans a path that must lie under the working folder.
func workPath(field, name string) (string, error) {
	clean := path.Clean(filepath.ToSlash(name))
	if name == "" || !filepath.IsLocal(clean) || strings.ContainsRune(name, 0) || strings.HasPrefix(clean+"/", "~/") {
		return "", fmt.Errorf("%w: RunSpec.%s has %.80q; give a path under the working folder, such as \"out/model.pt\"", ErrInvalid, field, name)
	}
	return clean, nil
}

// absolutePath expands "~", and leaves "" as it is.
func absolutePath(name string) (string, error) {
	if name == "" {
		return "", nil
	}
	if rest, found := strings.CutPrefix(filepath.ToSlash(name)+"/", "~/"); found {
		home, err := os.UserHomeDir()
		return filepath.Join(home, rest), err
	}
	return filepath.Abs(name)
}

func (spec RunSpec) sourceDir() (string, error) {
	if spec.Dir == "" && spec.Entry != "" && spec.Spec.Disk == "" {
		spec.Dir = "."
	}
	dir, err := absolutePath(spec.Dir)
	if dir == "" && err == nil {
		return "", nil
	}
	if err == nil {
		_, err = os.ReadDir(dir)
	}
	if err != nil {
		return "", fmt.Errorf("%w: RunSpec.Dir must be a folder: %w", ErrInvalid, err)
	}
	if home, err := absolutePath("~"); err == nil && holds(dir, home) != "" {
		return "", fmt.Errorf("%w: RunSpec.Dir %s holds your home folder, where keys are kept; give the folder of the code", ErrInvalid, dir)
	}
	if parts := entryForm.FindStringSubmatch(spec.Entry); parts != nil {
		file, err := workPath("Entry", parts[1])
		if err != nil {
			return "", err
		}
		if _, err := os.Stat(filepath.Join(dir, file)); err != nil {
			return "", fmt.Errorf("%w: RunSpec.Entry names a file that RunSpec.Dir lacks: %w", ErrInvalid, err)
		}
	}
	return dir, nil
}

// inside returns name's path within dir, with slashes: "." for dir itself, "" if it is outside.
func inside(dir, name string) string {
	relative, err := filepath.Rel(dir, name)
	if err != nil || !filepath.IsLocal(relative) {
		return ""
	}
	return filepath.ToSlash(relative)
}

// holds is inside for local paths, which links may spell in several ways.
func holds(dir, name string) string {
	return cmp.Or(inside(dir, name), inside(realPath(dir), realPath(name)))
}

// realPath follows the links in as much of an absolute path as exists.
func realPath(name string) string {
	if resolved, err := filepath.EvalSymlinks(name); err == nil {
		return resolved
	}
	if parent := filepath.Dir(name); parent != name {
		return filepath.Join(realPath(parent), filepath.Base(name))
	}
	return name
}

// checkWritable finds out before money is spent, and leaves nothing behind.
func checkWritable(dir string) error {
	for parent := filepath.Dir(dir); parent != dir; dir, parent = parent, filepath.Dir(parent) {
		if _, err := os.Lstat(dir); err == nil {
			break
		}
	}
	probe, err := os.MkdirTemp(dir, ".gpudev-")
	if err != nil {
		return err
	}
	return os.Remove(probe)
}

func storedMachine(spec Spec) journal.MachineSpec {
	return journal.MachineSpec{
		GPU: spec.GPU, GPUCount: spec.GPUCount, MinGPUMemoryGB: spec.MinGPUMemoryGB, Duration: cmp.Or(spec.Duration, defaultRunDuration),
		Disk: spec.Disk, RequireDisk: spec.RequireDisk, Spot: spec.Spot, Image: spec.Image, Ref: spec.Ref, Jupyter: spec.Jupyter,
		MaxSpend: spec.MaxSpend.micros(), MaxHourlyPrice: spec.MaxHourlyPrice.micros(),
		ReadyTimeout: spec.ReadyTimeout, OrphanTimeout: spec.OrphanTimeout,
	}
}

func specOf(m journal.MachineSpec) Spec {
	return Spec{
		GPU: m.GPU, GPUCount: m.GPUCount, MinGPUMemoryGB: m.MinGPUMemoryGB, Duration: m.Duration,
		Disk: m.Disk, RequireDisk: m.RequireDisk, Spot: m.Spot, Image: m.Image, Ref: m.Ref, Jupyter: m.Jupyter,
		MaxSpend: usd(m.MaxSpend), MaxHourlyPrice: usd(m.MaxHourlyPrice),
		ReadyTimeout: m.ReadyTimeout, OrphanTimeout: m.OrphanTimeout,
	}
}
