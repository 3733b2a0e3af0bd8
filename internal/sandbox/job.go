package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/remote"
)

// externalTimeout bounds reconnecting where no provider can say that the machine is gone.
const externalTimeout = 3 * time.Minute

// Job names a command that runs on without its connection. It need not have been started.
type Job struct {
	Sandbox *Sandbox
	ID      string
}

// NewJob names a job that is yet to be started. Ids of one kind sort by age.
func (s *Sandbox) NewJob(kind string) Job {
	return Job{s, kind + "-" + strconv.FormatInt(time.Now().UnixMicro(), 36) + strings.ToLower(rand.Text()[:4])}
}

// Spawn starts a job under a new id. It withdraws the job if ctx ends, since the caller could not name it afterwards.
func (s *Sandbox) Spawn(ctx context.Context, request remote.Request) (Job, error) {
	job := s.NewJob("job")
	return job, job.spawn(ctx, request, true)
}

// Start starts nothing if the id has ever been started on the sandbox, so it can be repeated after any error or a crash.
func (j Job) Start(ctx context.Context, request remote.Request) error {
	return j.spawn(ctx, request, false)
}

func (j Job) spawn(ctx context.Context, request remote.Request, withdraw bool) error {
	request, err := j.Sandbox.checked(request)
	if err = errors.Join(err, remote.CheckJobID(j.ID)); err != nil {
		return err
	}
	return j.do(ctx, func(op *operation) error {
		if err := j.Sandbox.record.noteJob(j.ID, false); err != nil {
			return err
		}
		err := op.host.Spawn(op.ctx, j.ID, request)
		mayRun := err == nil || errors.Is(err, errs.ErrConnectionLost)
		if err != nil && op.ctx.Err() != nil {
			mayRun = !withdraw || op.host.AbandonJob(j.ID) != nil
		}
		if !mayRun {
			err = errors.Join(err, j.Sandbox.record.noteJob(j.ID, true))
		}
		return err
	})
}

// FindJob returns ErrNotFound for an id that was never started.
func (s *Sandbox) FindJob(ctx context.Context, id string) (Job, error) {
	if err := remote.CheckJobID(id); err != nil {
		return Job{}, err
	}
	return Job{s, id}, s.do(ctx, func(op *operation) error { return op.host.FindJob(op.ctx, id) })
}

// Jobs lists the sandbox's jobs, ended ones too.
func (s *Sandbox) Jobs(ctx context.Context) (jobs []Job, err error) {
	err = s.do(ctx, func(op *operation) error {
		ids, err := op.host.Jobs(op.ctx)
		for _, id := range ids {
			jobs = append(jobs, Job{s, id})
		}
		return err
	})
	return jobs, err
}

// Wait copies the job's output from its first byte, and marks the job as waited for once it is over.
func (j Job) Wait(ctx context.Context, stdout, stderr io.Writer) error {
	over, err := j.Follow(ctx, &remote.Follower{Stdout: remote.Log{To: stdout}, Stderr: remote.Log{To: stderr}})
	if !over {
		return err
	}
	// The caller is owed the job's outcome, whatever happens here.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	if markErr := j.finish(ctx); markErr != nil && j.Sandbox.Err() == nil && !j.Sandbox.external() {
		j.Sandbox.emit(event.New(event.Notice, "an ended job may keep this sandbox from being released with its owner; Wait for it again: %v", markErr))
	}
	return err
}

// Follow starts at the follower's offsets and advances them. If over is true,
// err is the job's own outcome. The job still keeps an orphaned sandbox alive.
func (j Job) Follow(ctx context.Context, follower *remote.Follower) (over bool, err error) {
	follower.ID = j.ID
	if j.Sandbox.external() {
		follower.Timeout = externalTimeout
	}
	err = j.do(ctx, func(op *operation) (err error) {
		over, err = op.host.Follow(op.ctx, follower)
		return commandExit(err)
	})
	return over, err
}

// Kill ends the job, which still keeps an orphaned sandbox alive.
func (j Job) Kill(ctx context.Context) error {
	return j.do(ctx, func(op *operation) error { return op.host.KillJob(op.ctx, j.ID) })
}

// Discard ends the job, and marks it as waited for.
func (j Job) Discard(ctx context.Context) error {
	if err := j.Kill(ctx); err != nil {
		return err
	}
	return j.finish(ctx)
}

// finish is MarkWaited for a caller who may still want the job's files.
func (j Job) finish(ctx context.Context) error {
	if err := j.Sandbox.inherit(ctx, j.ID); err != nil {
		return err
	}
	return j.MarkWaited(ctx)
}

// MarkWaited lets the sandbox be released again when its owner is gone.
func (j Job) MarkWaited(ctx context.Context) error {
	return j.do(ctx, func(op *operation) error {
		return errors.Join(j.Sandbox.record.noteJob(j.ID, true), op.host.MarkWaited(op.ctx, j.ID))
	})
}

// Remove runs script, which clears away what an ended job has left, and then forgets the job.
func (j Job) Remove(ctx context.Context, script string) error {
	return j.do(ctx, func(op *operation) error {
		if err := op.host.RemoveJob(op.ctx, j.ID, script); err != nil {
			return err
		}
		return j.Sandbox.record.noteJob(j.ID, true)
	})
}

func (j Job) do(ctx context.Context, work func(*operation) error) error {
	return j.Sandbox.do(ctx, func(op *operation) error { return errs.About(j.ID, work(op)) })
}
