package runner

import (
	"context"
	"io"
	"path"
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
	answer, err := ask(ctx, m.Sandbox, func(on remote.Facts) string { return runscript.Exists(on.RunDir, path) })
	return answer != "", err
}

type sandboxJob struct{ sandbox.Job }

// script makes shell for one machine.
type script func(on remote.Facts) string

func (j sandboxJob) Start(ctx context.Context, command Command) error {
	on, err := j.Sandbox.Facts(ctx)
	if err != nil {
		return err
	}
	return j.Job.Start(ctx, remote.Request{Script: runscript.Job(on.RunDir, command.Config), Dir: command.Dir, Env: command.Env, KeepOrder: true})
}

func (j sandboxJob) Status(ctx context.Context) (runscript.Status, error) {
	return j.status(ctx, func(on remote.Facts) string { return runscript.PrintStatus(on.RunDir) })
}

func (j sandboxJob) KeptIn(keep string) Output { return keptOutput{j, keep} }

type keptOutput struct {
	job  sandboxJob
	keep string
}

func (k keptOutput) Status(ctx context.Context) (runscript.Status, error) {
	return k.job.status(ctx, func(on remote.Facts) string { return runscript.PrintKept(path.Join(on.Home, k.keep)) })
}

func (k keptOutput) Read(ctx context.Context, file runscript.File, offset, limit int64, to io.Writer) error {
	return runScript(ctx, k.job.Sandbox, to, func(on remote.Facts) string { return runscript.Read(path.Join(on.Home, k.keep), file, offset, limit) })
}

func (j sandboxJob) status(ctx context.Context, question script) (runscript.Status, error) {
	answer, err := ask(ctx, j.Sandbox, question)
	if err != nil {
		return runscript.Status{}, err
	}
	return runscript.ParseStatus(answer)
}

func (j sandboxJob) Read(ctx context.Context, file runscript.File, offset, limit int64, to io.Writer) error {
	return runScript(ctx, j.Sandbox, to, func(on remote.Facts) string { return runscript.Read(on.RunDir, file, offset, limit) })
}

func (j sandboxJob) Hold(ctx context.Context, d time.Duration) error {
	return j.tell(ctx, func(on remote.Facts) string { return runscript.Hold(on.RunDir, d) })
}

func (j sandboxJob) Stop(ctx context.Context, grace time.Duration) error {
	return j.tell(ctx, func(on remote.Facts) string { return runscript.Stop(on.RunDir, grace) })
}

func (j sandboxJob) StopIn(ctx context.Context, d time.Duration) error {
	return j.tell(ctx, func(on remote.Facts) string { return runscript.StopIn(on.RunDir, d) })
}

func (j sandboxJob) Recover(ctx context.Context, keep string) error {
	return j.tell(ctx, func(on remote.Facts) string { return runscript.Recover(on.RunDir, path.Join(on.Home, keep)) })
}

func (j sandboxJob) Forget(ctx context.Context, keep string) error {
	return j.tell(ctx, func(on remote.Facts) string { return runscript.Forget(path.Join(on.Home, keep)) })
}

func (j sandboxJob) tell(ctx context.Context, order script) error {
	return runScript(ctx, j.Sandbox, io.Discard, order)
}

func runScript(ctx context.Context, s *sandbox.Sandbox, to io.Writer, text script) error {
	on, err := s.Facts(ctx)
	if err != nil {
		return err
	}
	return s.Script(ctx, text(on), to)
}

// ask is runScript for a short answer.
func ask(ctx context.Context, s *sandbox.Sandbox, question script) (string, error) {
	var answer remote.Capture
	err := runScript(ctx, s, &answer, question)
	return strings.TrimSpace(answer.String()), err
}
