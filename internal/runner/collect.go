package runner

import (
	"context"
	"errors"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

const (
	// collectHold is how long a machine outlives a collector that dies, at least.
	collectHold = 15 * time.Minute
	// leastWait is how long a machine with the only copy of the outputs waits by default, however short the run.
	leastWait = time.Hour
)

// collector fetches all that a run has left on its machine.
type collector struct{ *driver }

// collect marks the run as collected, unless it fails.
func (c collector) collect(ctx context.Context) error {
	problem := c.record.Problem
	var err error
	if c.record.Current() == nil {
		c.record.OutputsLost = len(c.record.Attempts) > 0
	} else {
		err = persist(ctx, c.fetchAll)
	}
	if err == nil {
		// The machine is the only other witness of the outcome, so this must be stored before it goes.
		c.record.Collected = true
		if err = c.save(); c.record.Current() == nil {
			return nil
		} else if err == nil {
			c.forgetKept(ctx)
			return nil
		}
		c.record.Collected, c.record.CheckpointLocal, c.record.Problem = false, false, problem
		c.publish(c.record)
	}
	return c.keepMachine(ctx, err)
}

// keepMachine leaves the machine running until its deadline, if it has the only copy of the outputs.
func (c collector) keepMachine(ctx context.Context, cause error) error {
	if ctx.Err() != nil {
		return goesOn(c.id, sandbox.ContextError(ctx))
	}
	c.holdAll()
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	entry := c.machine.Entry()
	id := human.ShortID(entry.ID)
	err := errs.Errorf("%s: the outputs could not be fetched: %w. They are kept, also once sandbox %s has ended", c.id, cause, id).
		Hint("collect them with `gpudev result %s` or {Run.Wait}", c.id)
	if c.record.Plan.LentBy == runstore.ByCaller {
		err = errs.Errorf("%s: the outputs could not be fetched: %w. They are on sandbox %s", c.id, cause, id).
			Hint("collect them with `gpudev result %s` or {Run.Wait} before it ends", c.id)
	} else if c.record.Current().Kept == "" {
		until := errs.Sprintf("until %s", entry.ExpiresAt.Local().Format(time.DateTime))
		if c.machine.Job().Hold(ctx, -1) != nil {
			until = errs.Sprintf("for {RunSpec.CollectWithin}, and at most %v", until)
		}
		err = errs.Errorf("%s: the outputs could not be fetched: %w. Sandbox %s is kept, and billed, %v", c.id, cause, id, until).
			Hint("collect them with `gpudev result %s` or {Run.Wait}, or give them up with `gpudev cancel --force %s`", c.id, id)
	}
	if EndOf(ctx, c.machine) != nil || c.lock.Lost() {
		return cause
	}
	c.emit(event.Warning, "%v", err)
	return err
}

// holdTime is how long the machine waits for the next collector, should this one die.
func (c collector) holdTime() time.Duration {
	switch chosen := c.record.Plan.CollectWithin; {
	case c.record.Current().Kept != "" && (chosen == 0 || c.record.Current().Reopened != ""):
		return collectHold
	case chosen == 0:
		return max(c.machine.Entry().Elapsed(time.Now()), leastWait)
	case chosen > 0:
		return max(chosen, collectHold)
	}
	return -1
}

func (c collector) fetchAll(ctx context.Context) (err error) {
	job, output, hold := c.machine.Job(), c.outputOf(&c.record, c.machine), c.holdTime()
	cameAt := time.Now()
	if err := job.Hold(ctx, hold); err != nil {
		return err
	}
	defer wait.Alongside(ctx, func(ctx context.Context) {
		for wait.Sleep(ctx, collectHold/3, nil) {
			_ = job.Hold(ctx, hold)
		}
	})()
	if !c.record.Outcome.Exited {
		if err := c.halt(ctx); err != nil {
			return err
		}
	}

	// The small things come first, in case time runs out.
	news, oversized, newsErr := output.pullLast(ctx)
	status := news.Status
	if newsErr == nil {
		_ = c.vacate(news, true)
	} else if status, err = job.Status(ctx); err != nil {
		return err
	}
	missing, outputsErr := c.keepOutputs(ctx)
	checkpointLocal, checkpointErr := c.keepCheckpoint(ctx, status)
	if err := errors.Join(newsErr, outputsErr, checkpointErr); err != nil {
		return err
	}
	if len(missing) > 0 {
		if err := c.reportMissing(ctx, missing, status); err != nil {
			return err
		}
	}
	// A disk's copy gets the exit status last.
	if c.record.Outcome.Unfetched && c.record.Outcome.ExitCode == 0 && !status.ExitedZero {
		c.record.OutputsLost = true
		c.addProblem(errs.Errorf("%w: the sandbox ended before the result and the last metrics were fetched", errs.ErrFailed))
	}
	if oversized {
		c.addProblem(errs.Invalid("the result is over 16 MiB").Hint("write it to a file among {RunSpec.Outputs}"))
	}
	c.record.CheckpointLocal = checkpointLocal
	c.noteUncollected(status, cameAt)
	return nil
}

// noteUncollected takes only the command's length from the machine, whose clock may differ from this one.
func (d *driver) noteUncollected(status runscript.Status, cameAt time.Time) {
	const atOnce = 10 * time.Second
	readyAt := d.record.Current().ReadyAt
	if status.StartedAt == 0 || status.EndedAt < status.StartedAt || readyAt.IsZero() {
		return
	}
	if waited := cameAt.Sub(readyAt.Round(0)) - time.Duration(status.EndedAt-status.StartedAt); waited > atOnce {
		d.record.Uncollected = waited
	}
}

func (c collector) fetchOutputs(ctx context.Context) (missing []string, _ error) {
	return c.fetchOutputsInto(ctx, folderSink{c.workspace(), c.record.Plan.OutputDir})
}

// fetchOutputsInto ends what the command left running, if that is still writing one of them.
func (c collector) fetchOutputsInto(ctx context.Context, to outputSink) (missing []string, err error) {
	missing, err = c.workspace().fetchOutputs(ctx, c.record.Plan, to)
	if !errors.Is(err, filesync.ErrChanged) {
		return missing, err
	}
	c.emit(event.Warning, "%s left a process that is still writing its outputs. That is ended, and they may be cut off: %v", c.title(), err)
	if err := c.stopCommand(ctx); err != nil {
		return nil, err
	}
	return c.workspace().fetchOutputs(ctx, c.record.Plan, to)
}

func (c collector) stopCommand(ctx context.Context) error {
	grace := grace(c.record.Plan, timeLeft(c.record.Current().Tenancy, c.machine.Entry()))
	ctx, cancel := context.WithTimeoutCause(ctx, grace+linkTimeout, errs.ErrConnectionLost)
	defer cancel()
	return c.machine.Job().Stop(ctx, grace)
}

// halt stops the command and keeps its last words. One that was first to end keeps its own outcome.
func (c collector) halt(ctx context.Context) error {
	output := c.outputOf(&c.record, c.machine)
	// The user sees what the command prints while it saves.
	stopShowing := wait.Alongside(ctx, func(ctx context.Context) { _, _ = output.follow(ctx, linkTimeout, c.view.wake) })
	err := c.stopCommand(ctx)
	if stopShowing(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, linkTimeout, errs.ErrConnectionLost)
	defer cancel()
	over, followErr := output.follow(ctx, linkTimeout, c.view.wake)
	if errors.Is(followErr, errs.ErrNotFound) {
		return nil
	}
	if !over {
		return followErr
	}
	end, err := c.fetchLastNews(ctx)
	switch {
	case end.AtLimit:
		c.fail(c.limitError(end.Status))
	case end.State == runscript.Succeeded || end.State == runscript.Over:
		c.concludeWithExit(end, followErr)
	}
	return err
}
