package runner

import (
	"context"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// Sandboxes is the Source that reserves a sandbox for each attempt.
type Sandboxes struct{ *sandbox.Manager }

// Reserve implements Source.
func (s Sandboxes) Reserve(ctx context.Context, providers []string, spec sandbox.Spec, announce sandbox.Announce) (Machine, error) {
	return asMachine(s.ReserveFrom(ctx, providers, spec, announce))
}

// Find implements Source.
func (s Sandboxes) Find(id string) (Machine, error) { return asMachine(s.Recorded(id)) }

func asMachine(s *sandbox.Sandbox, err error) (Machine, error) {
	if err != nil {
		return nil, err
	}
	return sandboxMachine{s}, nil
}

type sandboxMachine struct{ *sandbox.Sandbox }

func (m sandboxMachine) Entry() journal.Entry { return m.State().Entry }

func (m sandboxMachine) Job() Job {
	return sandboxJob{sandbox.Job{Sandbox: m.Sandbox, ID: runscript.JobID}}
}

func (m sandboxMachine) Exists(ctx context.Context, path string) (bool, error) {
	answer, err := ask(ctx, m.Sandbox, func(runDir string) string { return runscript.Exists(runDir, path) })
	return answer != "", err
}

type sandboxJob struct{ sandbox.Job }

func (j sandboxJob) Start(ctx context.Context, command Command) error {
	runDir, err := j.Sandbox.RunDir(ctx)
	if err != nil {
		return err
	}
	plan := command.Plan
	script := runscript.Job(runDir, plan.Checkpoint, plan.Command, plan.Entry, plan.CollectWithin)
	return j.Job.Start(ctx, remote.Request{Script: script, Dir: command.Dir, Env: command.Env})
}

func (j sandboxJob) State(ctx context.Context) (runscript.State, error) {
	answer, err := ask(ctx, j.Sandbox, runscript.PrintState)
	return runscript.State(answer), err
}

func (j sandboxJob) Read(ctx context.Context, file runscript.File, offset, limit int64, to io.Writer) error {
	return runScript(ctx, j.Sandbox, to, func(runDir string) string { return runscript.Read(runDir, file, offset, limit) })
}

func (j sandboxJob) Hold(ctx context.Context, d time.Duration) (time.Duration, error) {
	answer, err := ask(ctx, j.Sandbox, func(runDir string) string { return runscript.Hold(runDir, d) })
	seconds, _ := strconv.Atoi(answer)
	return time.Duration(max(seconds, 0)) * time.Second, err
}

func runScript(ctx context.Context, s *sandbox.Sandbox, to io.Writer, script func(runDir string) string) error {
	runDir, err := s.RunDir(ctx)
	if err != nil {
		return err
	}
	return s.Script(ctx, script(runDir), to)
}

// ask is runScript for a short answer.
func ask(ctx context.Context, s *sandbox.Sandbox, script func(runDir string) string) (string, error) {
	var answer remote.Capture
	err := runScript(ctx, s, &answer, script)
	return strings.TrimSpace(answer.String()), err
}
