package memory

import (
	"cmp"
	"context"
	"errors"
	"io"
	"path"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/sandbox"
)

// Process is a running Cloud.Program.
type Process struct {
	machine *Machine
	name    string
	command runner.Command
	life    context.Context
	term    context.CancelFunc
	keeper  *time.Timer
	done    chan struct{}
	printed chan struct{}

	// The cloud's lock guards these.
	output map[runscript.File]string
	status runscript.Status
	code   int
	held   bool

	spentOut      *time.Timer
	trafficBefore money.Micros
}

// Sleep is false as soon as the program has got TERM, or lost its machine.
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
	p.machine.write(path.Join(p.command.Dir, name), text)
}

// Preempt takes the machine away.
func (p *Process) Preempt() { p.machine.Preempt() }

// Machine returns the one that it runs on.
func (p *Process) Machine() *Machine { return p.machine }

// GPUs returns the first of those that it may use, and how many. 0 means all.
func (p *Process) GPUs() (first, count int) { return p.command.FirstGPU, p.command.GPUs }

func (p *Process) run(program func(*Process) int) {
	code := program(p)
	var held bool
	wait := p.command.CollectWithin
	p.machine.locked(func() {
		p.code, p.status.EndedAt, held = code, time.Now().UnixNano(), p.held
		switch p.status.ExitedZero = code == 0; {
		case p.status.StoppedAt != 0:
			p.status.State = runscript.Killed
		case code == 0:
			p.status.State = runscript.Succeeded
		default:
			p.status.State = runscript.Over
		}
		wait = cmp.Or(wait, max(time.Duration(p.status.EndedAt-p.status.StartedAt), time.Hour))
	})
	if !held && p.name == runscript.JobID {
		p.machine.releaseIn(wait)
	} else if p.name != runscript.JobID && wait > 0 {
		time.AfterFunc(wait, func() { p.machine.locked(func() { delete(p.machine.sparing, p.name) }) })
	}
	close(p.done)
}

func (p *Process) stop(atLimit bool) {
	p.machine.locked(func() {
		if p.status.State == runscript.Running && p.status.StoppedAt == 0 {
			p.status.StoppedAt, p.status.AtLimit = time.Now().UnixNano(), atLimit
		}
	})
	p.term()
}

// job is a machine's runner.Job.
type job struct {
	*Machine
	name string
}

func (j job) started(ctx context.Context) (p *Process, err error) {
	j.locked(func() { p = j.processes[j.name] })
	if err := j.usable(ctx); err != nil || p != nil {
		return p, err
	}
	return nil, errs.ErrNotFound
}

func (j job) Start(ctx context.Context, command runner.Command) error {
	if _, err := j.started(ctx); !errors.Is(err, errs.ErrNotFound) || j.changeable(ctx) != nil {
		return j.usable(ctx)
	}
	if command.Template != "" {
		if err := j.Make(ctx, command.Template, command.Dir); err != nil {
			return err
		}
	}
	j.locked(func() { j.sparing[j.name] = true })
	j.begin(command, j.cloud.Program)
	return nil
}

func (j job) begin(command runner.Command, program func(*Process) int) *Process {
	p := &Process{
		machine: j.Machine, name: j.name, command: command, status: runscript.Status{State: runscript.Running, StartedAt: time.Now().UnixNano()},
		output: map[runscript.File]string{},
		done:   make(chan struct{}), printed: make(chan struct{}, 1),
	}
	p.life, p.term = context.WithCancel(j.life)
	p.keeper = time.AfterFunc(command.StopIn, func() { p.stop(true) })
	j.locked(func() {
		j.processes[j.name], p.trafficBefore = p, j.traffic
		j.meter()
	})
	go p.run(program)
	return p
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

func (j job) Status(ctx context.Context) (status runscript.Status, _ error) {
	p, err := j.started(ctx)
	if errors.Is(err, errs.ErrNotFound) {
		return runscript.Status{State: runscript.Absent}, nil
	}
	if err == nil {
		j.locked(func() { status = p.status })
	}
	return status, err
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

func (j job) News(ctx context.Context, query runner.Query) (news runscript.News, err error) {
	if news.Status, err = j.Status(ctx); err == nil {
		err = j.Read(ctx, runscript.Metrics, query.Metrics.Offset, runscript.NoLimit, query.Metrics.To)
	}
	if err == nil && query.GPUUse.To != nil {
		err = j.Read(ctx, runscript.GPUUse, query.GPUUse.Offset, runscript.NoLimit, query.GPUUse.To)
	}
	if err == nil && query.Result != nil {
		err = j.Read(ctx, runscript.Result, 0, query.ResultLimit, query.Result)
	}
	return news, err
}

func (j job) Hold(ctx context.Context, d time.Duration) error {
	if err := j.changeable(ctx); err != nil {
		return err
	}
	j.locked(func() {
		if p := j.processes[j.name]; p != nil {
			p.held = true
		}
	})
	if j.name == runscript.JobID {
		j.releaseIn(d)
	}
	return nil
}

func (j job) Stop(ctx context.Context, _ time.Duration) error {
	if p, _ := j.started(ctx); p != nil && j.changeable(ctx) == nil {
		p.stop(false)
		<-p.done
	}
	return j.usable(ctx)
}

func (j job) StopIn(ctx context.Context, d time.Duration) error {
	p, err := j.started(ctx)
	if err == nil {
		p.keeper.Reset(d)
	}
	return err
}

// Recover, KeptIn and Forget find nothing: a disk here has only a name.
func (j job) Recover(ctx context.Context, _ string) error { return j.usable(ctx) }

func (j job) KeptIn(string) runner.Output { return j }

func (j job) Forget(ctx context.Context, _ string) error { return j.usable(ctx) }
