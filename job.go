package gpudev

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/remote"
)

// connectPatience bounds reconnecting where no provider can say that the machine is gone.
const connectPatience = 3 * time.Minute

// Job is a command that runs on without this connection or this process. Its
// output and exit status stay on the sandbox. Until Follow or Wait has seen its
// end, or Kill has ended it, the sandbox is not released for having lost its
// owner. It is safe for concurrent use.
type Job struct {
	sandbox *Sandbox
	id      string
}

// Spawn starts the command as a job. The command's context bounds only this
// call. Stdin, Stdout, Stderr and TTY must be unset: read the output with
// Follow. The errors are those of Start; after ErrConnectionLost, Jobs tells
// whether the job that the error names has started.
func (c *Cmd) Spawn() (*Job, error) {
	// Ids sort by age.
	job := &Job{c.sandbox, "job-" + strconv.FormatInt(time.Now().UnixMicro(), 36) + strings.ToLower(rand.Text()[:4])}
	if err := c.spawn(job.id, true); err != nil {
		return nil, err
	}
	return job, nil
}

// spawnAs is Spawn under a chosen id. It starts nothing if that id has ever
// been started on the sandbox, so it can be repeated after any error or a crash.
func (c *Cmd) spawnAs(id string) (*Job, error) {
	if err := c.spawn(id, false); err != nil {
		return nil, err
	}
	return &Job{c.sandbox, id}, nil
}

// spawn withdraws the job if its context ends and the caller could not name it afterwards.
func (c *Cmd) spawn(id string, anonymous bool) error {
	if c.Stdin != nil || c.Stdout != nil || c.Stderr != nil || c.TTY {
		return fmt.Errorf("%w: a job has no Stdin, Stdout, Stderr or TTY; read its output with Follow", ErrInvalid)
	}
	request, err := c.request()
	if err = errors.Join(err, remote.CheckJobID(id)); err != nil {
		return err
	}
	job := &Job{c.sandbox, id}
	return job.do(c.ctx, func(op *operation) error {
		if err := c.sandbox.noteJob(id, false); err != nil {
			return err
		}
		err := op.host.Spawn(op.ctx, id, request)
		mayRun := err == nil || errors.Is(err, ErrConnectionLost)
		if err != nil && op.ctx.Err() != nil {
			mayRun = !anonymous || op.host.AbandonJob(id) != nil
		}
		if !mayRun {
			err = errors.Join(err, c.sandbox.noteJob(id, true))
		}
		return err
	})
}

// Job finds a job by its id, from any process. An unknown id is ErrNotFound.
func (s *Sandbox) Job(ctx context.Context, id string) (*Job, error) {
	if err := remote.CheckJobID(id); err != nil {
		return nil, err
	}
	op, err := s.begin(ctx)
	if err != nil {
		return nil, err
	}
	if err := op.finish(op.host.FindJob(op.ctx, id)); err != nil {
		return nil, err
	}
	return &Job{s, id}, nil
}

// Jobs lists the sandbox's jobs, ended ones too. Those from Spawn come oldest first.
func (s *Sandbox) Jobs(ctx context.Context) ([]*Job, error) {
	op, err := s.begin(ctx)
	if err != nil {
		return nil, err
	}
	ids, err := op.host.Jobs(op.ctx)
	if err := op.finish(err); err != nil {
		return nil, err
	}
	jobs := make([]*Job, len(ids))
	for i, id := range ids {
		jobs[i] = &Job{s, id}
	}
	return jobs, nil
}

// ID names the job for Sandbox.Job.
func (j *Job) ID() string { return j.id }

// Follow copies the job's output from its first byte until it ends, and returns
// what Wait does. No byte is lost or repeated across reconnects. Either writer
// may be nil, and they are never called at once.
func (j *Job) Follow(ctx context.Context, stdout, stderr io.Writer) error {
	over, err := j.follow(ctx, &remote.Follower{Stdout: remote.Log{To: stdout}, Stderr: remote.Log{To: stderr}})
	if over {
		j.collected(ctx)
	}
	return err
}

// Wait returns once the job has ended: nil, or an *ExitError. It reconnects for
// as long as the sandbox lives; on a Connect handle it returns ErrConnectionLost
// after three minutes without contact. When ctx ends, the job runs on.
func (j *Job) Wait(ctx context.Context) error { return j.Follow(ctx, nil, nil) }

// Kill sends TERM to the job and all that it started, and KILL 5 seconds later.
// It returns nil once they are gone, and also if the job had ended.
func (j *Job) Kill(ctx context.Context) error {
	if err := j.kill(ctx); err != nil {
		return err
	}
	return j.markWaited(ctx)
}

// follow starts at the follower's offsets and advances them. If over is true,
// err is the job's own outcome. The job still keeps an orphaned sandbox alive.
func (j *Job) follow(ctx context.Context, follower *remote.Follower) (over bool, err error) {
	err = j.do(ctx, func(op *operation) (err error) {
		if follower.ID = j.id; j.sandbox.connected() {
			follower.Timeout = connectPatience
		}
		over, err = op.host.Follow(op.ctx, follower)
		return publicExit(err)
	})
	return over, err
}

// kill is Kill without markWaited.
func (j *Job) kill(ctx context.Context) error {
	return j.do(ctx, func(op *operation) error { return op.host.KillJob(op.ctx, j.id) })
}

// markWaited lets the sandbox be released again when its owner is gone.
func (j *Job) markWaited(ctx context.Context) error {
	return j.do(ctx, func(op *operation) error {
		return errors.Join(j.sandbox.noteJob(j.id, true), op.host.MarkWaited(op.ctx, j.id))
	})
}

// collected is markWaited for a caller who is owed the job's outcome, whatever happens here.
func (j *Job) collected(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	if err := j.markWaited(ctx); err != nil && j.sandbox.Err() == nil && !j.sandbox.connected() {
		j.sandbox.emit(Event{Kind: EventNotice, Message: "an ended job may keep this sandbox from being released with its owner; Wait for it again: " + err.Error()})
	}
}

func (j *Job) do(ctx context.Context, work func(*operation) error) error {
	if j == nil || j.sandbox == nil {
		return fmt.Errorf("%w: get a Job from Cmd.Spawn or Sandbox.Job", ErrInvalid)
	}
	op, err := j.sandbox.begin(ctx)
	if err != nil {
		return err
	}
	if err = work(op); err != nil {
		err = fmt.Errorf("%s: %w", j.id, err)
	}
	return op.finish(err)
}
