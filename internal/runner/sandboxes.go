package runner

import (
	"context"
	"errors"
	"io"
	"path"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/runner/workdir"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/store/direct"
)

// Sandboxes is the Source whose machines are sandboxes.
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
	return MachineOf(s), nil
}

// MachineOf lets runs use a sandbox.
func MachineOf(s *sandbox.Sandbox) Machine { return sandboxMachine{s, direct.NewLink(sandboxShell{s})} }

type sandboxMachine struct {
	*sandbox.Sandbox
	link *direct.Link
}

func (m sandboxMachine) Direct() *direct.Link { return m.link }

func (m sandboxMachine) Entry() journal.Entry { return m.State().Entry }

func (m sandboxMachine) Job() Job { return m.Tenant(runscript.JobID) }

func (m sandboxMachine) Tenant(name string) Job {
	return sandboxJob{sandbox.Job{Sandbox: m.Sandbox, ID: name}}
}

func (m sandboxMachine) Exists(ctx context.Context, path string) (bool, error) {
	answer, err := ask(ctx, m.Sandbox, func(on remote.Facts) string { return runscript.Exists(on.RunDir, path) })
	return answer != "", err
}

func (m sandboxMachine) Setup(ctx context.Context, line, dir string, env []string, stdout, stderr io.Writer) error {
	defer wait.Alongside(ctx, m.WatchSetup)()
	job := m.NewJob("setup")
	err := persist(ctx, func(ctx context.Context) error {
		if err := job.Start(ctx, remote.Request{Script: line, Dir: dir, Env: env}); err != nil {
			return err
		}
		// It is worth nothing to a client that has died, so it must not spare the machine.
		return job.MarkWaited(ctx)
	})
	over := false
	if err == nil {
		over, err = job.Follow(ctx, &remote.Follower{Stdout: remote.Log{To: stdout}, Stderr: remote.Log{To: stderr}})
	}
	if !over && m.Err() == nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		return errors.Join(err, job.Discard(ctx))
	}
	return err
}

func (m sandboxMachine) Clear(ctx context.Context, name, dir string) error {
	on, err := m.Facts(ctx)
	if err != nil {
		return err
	}
	script := shell.Subshell(workdir.Remove(runscript.TenantDir(on.RunDir, name)))
	if dir != "" {
		script = shell.Subshell(workdir.Remove(path.Join(on.Home, dir))) + script
	}
	return sandbox.Job{Sandbox: m.Sandbox, ID: name}.Remove(ctx, script)
}

func (m sandboxMachine) Place(ctx context.Context, from, to string) error {
	return tell(ctx, m.Sandbox, func(on remote.Facts) string { return workdir.Place(path.Join(on.Home, from), path.Join(on.Home, to)) })
}

// notInTemplate is what a home folder holds for the machine, rather than for a trial.
var notInTemplate = []string{runsFolder, ".gpudev", ".gpudev-python", ".cache", ".local", ".ssh", "lost+found"}

func (m sandboxMachine) Freeze(ctx context.Context, base, template string, private []string) error {
	return tell(ctx, m.Sandbox, func(on remote.Facts) string {
		switch template := path.Join(on.Home, template); base {
		case "":
			return "mkdir -p " + shell.Quote(template)
		case ".":
			return workdir.Freeze(on.Home, template, notInTemplate, private)
		default:
			return workdir.Freeze(path.Join(on.Home, base), template, nil, private)
		}
	})
}

func (m sandboxMachine) Make(ctx context.Context, template, dir string) error {
	return tell(ctx, m.Sandbox, func(on remote.Facts) string { return makeDir(on, template, dir) })
}

func makeDir(on remote.Facts, template, dir string) string {
	return workdir.Make(path.Join(on.Home, template), path.Join(on.Home, dir))
}

// sandboxShell runs programs in the login environment, which has the machine's proxy settings.
type sandboxShell struct{ *sandbox.Sandbox }

func (s sandboxShell) Pipe(ctx context.Context, args []string, stdin io.Reader, stdout io.Writer) error {
	done, err := s.Start(ctx, remote.Command{Request: remote.Request{Args: args}, Stdin: stdin, Stdout: stdout})
	if err == nil {
		err = <-done
	}
	if _, exited := errors.AsType[*sandbox.ExitError](err); exited {
		return direct.ErrExited // or it would be taken for the exit of the run's command
	}
	return err
}

// script makes shell for one machine.
type script func(on remote.Facts) string

func runScript(ctx context.Context, s *sandbox.Sandbox, to io.Writer, text script) error {
	on, err := s.Facts(ctx)
	if err != nil {
		return err
	}
	return s.Script(ctx, text(on), to)
}

// tell is runScript without an answer.
func tell(ctx context.Context, s *sandbox.Sandbox, order script) error {
	return runScript(ctx, s, io.Discard, order)
}

// ask is runScript for a short answer.
func ask(ctx context.Context, s *sandbox.Sandbox, question script) (string, error) {
	var answer remote.Capture
	err := runScript(ctx, s, &answer, question)
	return strings.TrimSpace(answer.String()), err
}
