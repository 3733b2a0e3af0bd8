package memory

import (
	"context"
	"errors"
	"io"
	"path"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/sandbox"
)

// Process is a running Cloud.Program.
type Process struct {
	machine *Machine
	command runner.Command
	life    context.Context
	kill    context.CancelFunc
	done    chan struct{}
	printed chan struct{}

	// The cloud's lock guards these.
	output  map[runscript.File]string
	state   runscript.State
	code    int
	endedAt time.Time
}

// Sleep is false as soon as the program is to die.
func (p *Process) Sleep(d time.Duration) bool { return wait.Sleep(p.life, d, nil) }

// Env returns a variable.
func (p *Process) Env(name string) string {
	for _, entry := range p.command.Env {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return value
		}
	}
	return ""
}

// Append adds to a log, the metrics or the result.
func (p *Process) Append(file runscript.File, text string) {
	p.machine.locked(func() { p.output[file] += text })
	wait.Wake(p.printed)
}

// ReadFile returns a file under the working folder, or "".
func (p *Process) ReadFile(name string) string {
	return p.machine.under(path.Join(p.command.Dir, name))["."].text
}

// WriteFile replaces a file under the working folder.
func (p *Process) WriteFile(name, text string) {
	p.machine.locked(func() { p.machine.files[path.Join(p.command.Dir, name)] = file{text, time.Now()} })
}

// Preempt takes the machine away.
func (p *Process) Preempt() { p.machine.end(errs.ErrPreempted) }

func (p *Process) run() {
	code := p.machine.cloud.Program(p)
	p.machine.locked(func() {
		p.code, p.endedAt = code, time.Now()
		switch {
		case p.life.Err() != nil:
			p.state = runscript.Killed
		case code == 0:
			p.state = runscript.Succeeded
		default:
			p.state = runscript.Over
		}
	})
	p.machine.releaseIn(p.command.Plan.CollectWithin)
	close(p.done)
}

// job is a machine's runner.Job.
type job struct{ *Machine }

func (j job) started(ctx context.Context) (p *Process, err error) {
	j.locked(func() { p = j.process })
	if err := j.usable(ctx); err != nil || p != nil {
		return p, err
	}
	return nil, errs.ErrNotFound
}

func (j job) Start(ctx context.Context, command runner.Command) error {
	if _, err := j.started(ctx); !errors.Is(err, errs.ErrNotFound) {
		return err
	}
	p := &Process{
		machine: j.Machine, command: command, state: runscript.Running, output: map[runscript.File]string{},
		done: make(chan struct{}), printed: make(chan struct{}, 1),
	}
	p.life, p.kill = context.WithCancel(j.life)
	j.locked(func() { j.process = p })
	go p.run()
	return nil
}

func (j job) Follow(ctx context.Context, follower *remote.Follower) (over bool, _ error) {
	for {
		p, err := j.started(ctx)
		if err != nil {
			return false, err
		}
		over = wait.IsClosed(p.done)
		for file, log := range map[runscript.File]*remote.Log{runscript.Stdout: &follower.Stdout, runscript.Stderr: &follower.Stderr} {
			if err := j.Read(ctx, file, log.Offset, runscript.NoLimit, log); err != nil {
				return false, err
			}
		}
		if over && p.code != 0 {
			return true, &sandbox.ExitError{Code: p.code}
		} else if over {
			return true, nil
		}
		select {
		case <-p.printed:
		case <-p.done:
		case <-j.life.Done():
		case <-ctx.Done():
		}
	}
}

func (j job) State(ctx context.Context) (state runscript.State, _ error) {
	p, err := j.started(ctx)
	if errors.Is(err, errs.ErrNotFound) {
		return runscript.Absent, nil
	}
	if err == nil {
		j.locked(func() { state = p.state })
	}
	return state, err
}

func (j job) Read(ctx context.Context, file runscript.File, offset, limit int64, to io.Writer) error {
	p, _ := j.started(ctx)
	if err := j.usable(ctx); err != nil || p == nil {
		return err
	}
	var text string
	j.locked(func() { text = p.output[file][offset:] })
	if limit != runscript.NoLimit {
		text = text[:min(int64(len(text)), limit)]
	}
	_, err := strings.NewReader(text).WriteTo(to)
	return err
}

func (j job) Hold(ctx context.Context, d time.Duration) (endedAgo time.Duration, _ error) {
	if err := j.usable(ctx); err != nil {
		return 0, err
	}
	j.releaseIn(d)
	if p, _ := j.started(ctx); p != nil && wait.IsClosed(p.done) {
		endedAgo = time.Since(p.endedAt)
	}
	return endedAgo, nil
}

func (j job) Kill(ctx context.Context) error {
	if p, _ := j.started(ctx); p != nil {
		p.kill()
		<-p.done
	}
	return j.usable(ctx)
}
