package runner

import (
	"cmp"
	"context"
	"io"
	"path"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/runner/workdir"
	"github.com/gpudev-go/gpudev/internal/sandbox"
)

// sandboxJob is a Job on a sandbox.
type sandboxJob struct{ sandbox.Job }

// dir is the job's run folder.
func (j sandboxJob) dir(on remote.Facts) string {
	if j.ID == runscript.JobID {
		return on.RunDir
	}
	return runscript.TenantDir(on.RunDir, j.ID)
}

// enter goes before a script that writes to that folder.
func (j sandboxJob) enter(on remote.Facts, stopping bool) string {
	if j.ID == runscript.JobID {
		return ""
	}
	return runscript.MakeTenantDir(on.RunDir, j.ID, stopping)
}

func (j sandboxJob) Start(ctx context.Context, command Command) error {
	on, err := j.Sandbox.Facts(ctx)
	if err != nil {
		return err
	}
	before := j.enter(on, false)
	if command.Template != "" {
		before += shell.Subshell(makeDir(on, command.Template, command.Dir))
	}
	return j.Job.Start(ctx, remote.Request{Before: before, Script: runscript.Job(j.dir(on), command.Config), Dir: command.Dir, Env: command.Env, KeepOrder: true})
}

func (j sandboxJob) Status(ctx context.Context) (runscript.Status, error) {
	return j.status(ctx, func(on remote.Facts) string { return runscript.PrintStatus(j.dir(on)) })
}

func (j sandboxJob) status(ctx context.Context, question script) (runscript.Status, error) {
	answer, err := ask(ctx, j.Sandbox, question)
	if err != nil {
		return runscript.Status{}, err
	}
	return runscript.ParseStatus(answer)
}

func (j sandboxJob) News(ctx context.Context, query Query) (news runscript.News, err error) {
	on, err := j.Sandbox.Facts(ctx)
	if err != nil {
		return news, err
	}
	if query.Template != "" {
		query.Check = workdir.Check(path.Join(on.Home, query.Template))
	}
	more, events := false, func() string {
		return query.Events.Script(path.Join(on.Home, query.Dir), runscript.StartStamp(j.dir(on)), query.Last)
	}
	query.Extra, query.ReadExtra = events(), func(output io.Reader) (err error) {
		more, err = query.Events.Read(output)
		return err
	}
	script, read := query.Script(j.dir(on))
	if query.Sweep {
		script = j.enter(on, true) + script
	}
	err = j.stream(ctx, script, func(output io.Reader) (err error) {
		news, err = read(output)
		return err
	})
	for err == nil && more && query.Last {
		err = j.stream(ctx, events(), query.ReadExtra)
	}
	return news, err
}

// stream gives a script's output to read. The script's failure explains that of read.
func (j sandboxJob) stream(ctx context.Context, script string, read func(io.Reader) error) error {
	output, input := io.Pipe()
	done := make(chan error, 1)
	go func() {
		err := j.Sandbox.Script(ctx, script, input)
		_ = input.CloseWithError(err)
		done <- err
	}()
	readErr := read(output)
	_, _ = io.Copy(io.Discard, output)
	return cmp.Or(<-done, readErr)
}

func (j sandboxJob) Read(ctx context.Context, file runscript.File, offset, limit int64, to io.Writer) error {
	return runScript(ctx, j.Sandbox, to, func(on remote.Facts) string { return runscript.Read(j.dir(on), file, offset, limit) })
}

func (j sandboxJob) Hold(ctx context.Context, d time.Duration) error {
	return tell(ctx, j.Sandbox, func(on remote.Facts) string { return j.enter(on, false) + runscript.Hold(j.dir(on), d) })
}

func (j sandboxJob) Stop(ctx context.Context, grace time.Duration) error {
	return tell(ctx, j.Sandbox, func(on remote.Facts) string { return j.enter(on, true) + runscript.Stop(j.dir(on), grace) })
}

func (j sandboxJob) StopIn(ctx context.Context, d time.Duration) error {
	return tell(ctx, j.Sandbox, func(on remote.Facts) string { return runscript.StopIn(j.dir(on), d) })
}

func (j sandboxJob) Recover(ctx context.Context, keep string) error {
	return tell(ctx, j.Sandbox, func(on remote.Facts) string { return runscript.Recover(j.dir(on), path.Join(on.Home, keep)) })
}

func (j sandboxJob) Forget(ctx context.Context, keep string) error {
	return tell(ctx, j.Sandbox, func(on remote.Facts) string { return runscript.Forget(path.Join(on.Home, keep)) })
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
