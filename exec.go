package gpudev

import (
	"bytes"
	"context"
	"errors"
	"io"
	"reflect"
	"slices"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/sandbox"
)

// Result is what Exec returns, also when the command failed or was stopped.
type Result struct {
	// ExitCode is -1 if the command gave none: it did not start, was stopped,
	// or lost its connection.
	ExitCode int
	// Stdout and Stderr are byte-exact up to 16 MiB each. Beyond that they hold
	// the first and the last 8 MiB, and Truncated is set.
	Stdout, Stderr string
	Truncated      bool
}

// Exec runs a script as Shell does, and returns its output. The Result holds
// the output so far whatever the error is; the errors are those of Cmd.Wait.
func (s *Sandbox) Exec(ctx context.Context, script string) (Result, error) {
	var stdout, stderr remote.Capture
	cmd := s.Shell(ctx, script)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	result := Result{Stdout: stdout.String(), Stderr: stderr.String(), Truncated: stdout.Truncated() || stderr.Truncated()}
	if exit, ok := errors.AsType[*ExitError](err); ok {
		result.ExitCode = exit.Code
	} else if err != nil {
		result.ExitCode = -1
	}
	return result, err
}

// Shell prepares a script of up to 16 MiB, to run under bash (else sh) in the home folder.
// With TTY, or without GNU head, a script of over a few hundred KiB is slow to start: upload it as a file.
//
// The shell first reads /etc/profile, then the first of ~/.bash_profile, ~/.bash_login and ~/.profile, and ~/.bashrc if
// none of those did. What they print is dropped. An "exec zsh" or an "exit" in one ends only that file. To save time,
// shells log in ahead of need, and again after such a file changes, so a value computed there may be older than the command.
//
// When ctx ends, the command and all that it started get TERM, and KILL 5 seconds later. If that cannot be confirmed, the
// error says so, and the client keeps trying for two minutes. A child escapes only if it belongs to another user, or has
// left its parent and its session and dropped the variable GPUDEV_COMMAND.
func (s *Sandbox) Shell(ctx context.Context, script string) *Cmd {
	return &Cmd{sandbox: s, ctx: ctx, script: script}
}

// Command is Shell for one program, which is looked up on the sandbox's PATH.
// Its name and arguments stay literal. A missing program exits with 127.
func (s *Sandbox) Command(ctx context.Context, name string, args ...string) *Cmd {
	return &Cmd{sandbox: s, ctx: ctx, args: append([]string{name}, args...)}
}

// Cmd is a command on a sandbox, made by Shell or Command. Like os/exec.Cmd,
// it runs once, and its methods are not for concurrent use.
type Cmd struct {
	// Dir is the working folder. "", "~" and relative paths start at the home folder.
	Dir string
	// Env holds KEY=value entries, added to the sandbox's own. The last of a name wins. Values appear in no command line,
	// log, event or error, and sshd's AcceptEnv does not matter. An entry, like an argument, must be under 128 KiB.
	// GPUDEV_COMMAND, gpudev_* and the shell's own names, such as UID and SHLVL, cannot be set.
	Env []string
	// Stdin is the command's input; nil is empty. Wait does not wait for a Read
	// that is blocked when the command ends, and drops what that Read gets.
	Stdin io.Reader
	// Stdout and Stderr get the output as it comes; nil discards it. If they are
	// the same writer, it gets both in the order written, from one goroutine.
	Stdout, Stderr io.Writer
	// TTY gives the command a terminal, whose output all goes to Stdout. Background children get SIGHUP at the end.
	// If Stdout or Stdin is a terminal here, its size and $TERM are used, and changes of size are followed; else it is an
	// xterm of 80 by 24. Put your terminal in raw mode (x/term's MakeRaw), so that Ctrl-C and Ctrl-Z reach the sandbox.
	TTY bool

	sandbox *Sandbox
	ctx     context.Context
	script  string
	args    []string

	used   bool
	done   <-chan error // nil unless there is something to wait for
	waited bool
}

// Run is Start and then Wait.
func (c *Cmd) Run() error {
	if err := c.Start(); err != nil {
		return err
	}
	return c.Wait()
}

// Output runs the command and returns all its stdout, on failure too. It holds
// that in memory: set Stdout and call Run for large output.
func (c *Cmd) Output() ([]byte, error) {
	if c.Stdout != nil {
		return nil, misuse("Output needs Stdout to be nil", "use Run")
	}
	var stdout bytes.Buffer
	c.Stdout = &stdout
	err := c.Run()
	return stdout.Bytes(), err
}

// Start waits until the sandbox is ready and the command runs. It returns
// ErrInvalid for a NUL byte or a bad entry of Env, and fs.ErrNotExist for a
// missing Dir. A command that may have started is never run again.
func (c *Cmd) Start() error {
	request, err := c.request()
	if err != nil {
		return err
	}
	command := remote.Command{Request: request, Stdin: c.Stdin, Stdout: c.Stdout, Stderr: c.Stderr, Merge: sameWriter(c.Stdout, c.Stderr)}
	if c.TTY {
		command.Terminal = remote.TerminalOf(c.Stdin, c.Stdout)
	}
	c.done, err = c.sandbox.engine.Start(c.ctx, command)
	return c.sandbox.public(err)
}

// Wait returns once the command has ended and its output is written. Children that it left in the background keep
// running, and their output is copied for up to a second more. After that it is discarded, until the connection closes
// or 64 later commands have left children too; a write then gets SIGPIPE.
//
// The error is one of these:
//   - an *ExitError, for a status other than 0 or a signal
//   - the context's, once the command has been stopped
//   - that of Stdin, Stdout or Stderr, which stops the command too
//   - ErrPreempted, ErrExpired or ErrCancelled, if the sandbox ended
//   - ErrConnectionLost, after which the command may still be running
func (c *Cmd) Wait() error {
	switch {
	case c.done == nil:
		return misuse("Wait needs a command that has started", "call Start first")
	case c.waited:
		return misuse("Wait was already called", "keep its first result")
	}
	c.waited = true
	return c.sandbox.public(<-c.done)
}

// request uses the command up.
func (c *Cmd) request() (remote.Request, error) {
	switch {
	case c.sandbox == nil || c.ctx == nil:
		return remote.Request{}, misuse("the Cmd has no sandbox or no context", "make a Cmd with Sandbox.Shell or Sandbox.Command")
	case c.used:
		return remote.Request{}, misuse("a Cmd runs once", "make a new one")
	}
	c.used = true
	return remote.Request{Script: c.script, Args: c.args, Dir: c.Dir, Env: slices.Clone(c.Env)}, nil
}

// misuse is a mistake in the calling program, which no flag of a tool can mend.
func misuse(problem, hint string) error {
	return names(nil).public(errs.Invalid("%s", problem).Hint("%s", hint))
}

func sameWriter(a, b io.Writer) bool {
	return a != nil && reflect.ValueOf(a).Comparable() && a == b
}

// Job is a command that runs on without this connection or this process. It is safe for concurrent use.
// Its output and exit status last as long as the sandbox, and are not on its disk. On a Connect handle they stay in
// ~/.gpudev-run/jobs until you delete them. Env is never written there.
//
// A sandbox whose owner has died is not released while it has a job that Follow, Wait or Kill has not seen to its end.
// The client that sees the last such job end becomes the owner, so the files stay until that client is closed.
type Job struct {
	sandbox *Sandbox
	engine  sandbox.Job
}

func (s *Sandbox) job(engine sandbox.Job, err error) (*Job, error) {
	if err != nil {
		return nil, s.public(err)
	}
	return &Job{s, engine}, nil
}

// Spawn starts the command as a job. The command's context bounds only this
// call. Stdin, Stdout, Stderr and TTY must be unset: read the output with
// Follow. The errors are those of Start; after ErrConnectionLost, Jobs tells
// whether the job that the error names has started.
func (c *Cmd) Spawn() (*Job, error) {
	if c.Stdin != nil || c.Stdout != nil || c.Stderr != nil || c.TTY {
		return nil, misuse("a job has no Stdin, Stdout, Stderr or TTY", "read its output with Follow")
	}
	request, err := c.request()
	if err != nil {
		return nil, err
	}
	return c.sandbox.job(c.sandbox.engine.Spawn(c.ctx, request))
}

// Job finds a job by its id, from any process. An unknown id is ErrNotFound.
func (s *Sandbox) Job(ctx context.Context, id string) (*Job, error) {
	return s.job(s.engine.FindJob(ctx, id))
}

// Jobs lists the sandbox's jobs, ended ones too. Those from Spawn come oldest first.
func (s *Sandbox) Jobs(ctx context.Context) ([]*Job, error) {
	jobs, err := s.engine.Jobs(ctx)
	return convertAll(jobs, func(engine sandbox.Job) *Job { return &Job{s, engine} }), s.public(err)
}

// ID names the job for Sandbox.Job.
func (j *Job) ID() string { return j.engine.ID }

// Follow copies the job's output from its first byte until it ends, and returns
// what Wait does. No byte is lost or repeated across reconnects. Either writer
// may be nil, and they are never called at once.
func (j *Job) Follow(ctx context.Context, stdout, stderr io.Writer) error {
	return j.do(func() error { return j.engine.Wait(ctx, stdout, stderr) })
}

// Wait returns once the job has ended: nil, or an *ExitError. It reconnects for
// as long as the sandbox lives; on a Connect handle it returns ErrConnectionLost
// after three minutes without contact. When ctx ends, the job runs on.
// If the machine has restarted under the job, the error says that its outcome is unknown.
func (j *Job) Wait(ctx context.Context) error { return j.Follow(ctx, nil, nil) }

// Kill sends TERM to the job and all that it started, and KILL 5 seconds later.
// It returns nil once they are gone, and also if the job had ended.
func (j *Job) Kill(ctx context.Context) error {
	return j.do(func() error { return j.engine.Discard(ctx) })
}

func (j *Job) do(work func() error) error {
	if j == nil || j.sandbox == nil {
		return misuse("the Job has no sandbox", "get a Job from Cmd.Spawn or Sandbox.Job")
	}
	return j.sandbox.public(work())
}
