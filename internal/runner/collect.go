package runner

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/sandbox"
)

// collectHold is how long a machine outlives a collector that dies, at least.
const collectHold = 15 * time.Minute

// collector fetches all that a run has left on its machine.
type collector struct{ *driver }

// collect marks the run as collected, unless it fails.
func (c collector) collect(ctx context.Context) error {
	if c.record.Current() == nil {
		c.record.OutputsLost = len(c.record.Attempts) > 0
	} else if err := persist(ctx, c.fetchAll); err != nil {
		return c.keepMachine(ctx, err)
	}
	c.record.Collected = true
	c.saveOrWarn()
	return nil
}

// keepMachine leaves the machine running until its deadline, since it has the only copy of the outputs.
func (c collector) keepMachine(ctx context.Context, cause error) error {
	if ctx.Err() != nil {
		return goesOn(c.id, sandbox.ContextError(ctx))
	}
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	entry := c.machine.Entry()
	until := errs.Sprintf("until %s", entry.ExpiresAt.Local().Format(time.DateTime))
	if _, err := c.machine.Job().Hold(ctx, -1); err != nil {
		until = errs.Sprintf("for {RunSpec.CollectWithin}, and at most %v", until)
	}
	if c.machine.Err() != nil {
		return cause
	}
	id := human.ShortID(entry.ID)
	err := errs.Errorf("%s: the outputs could not be fetched: %w. Sandbox %s is kept, and billed, %v", c.id, cause, id, until).
		Hint("collect them with `gpudev result %s` or {Run.Wait}, or give them up with `gpudev cancel %s`", c.id, id)
	c.emit(event.Warning, "%v", err)
	return err
}

func (c collector) fetchAll(ctx context.Context) (err error) {
	job, output := c.machine.Job(), c.outputOf(&c.record, c.machine)
	holdFor := c.record.Plan.CollectWithin
	if holdFor > 0 {
		holdFor = max(holdFor, collectHold)
	}
	clean := c.record.Outcome.Exited && c.record.Outcome.ExitCode == 0
	if !c.record.Outcome.Exited {
		if clean, err = c.halt(ctx, holdFor); err != nil {
			return err
		}
	}
	endedAgo, err := job.Hold(ctx, holdFor)
	if err != nil {
		return err
	}
	endedAt := time.Now().Add(-endedAgo)
	defer wait.Alongside(ctx, func(ctx context.Context) {
		for wait.Sleep(ctx, collectHold/3, nil) {
			_, _ = job.Hold(ctx, holdFor)
		}
	})()

	// The small things come first, in case time runs out.
	oversized, resultErr := output.pullResult(ctx)
	metricsErr := output.pullMetrics(ctx)
	missing, outputsErr := c.workspace().fetchOutputs(ctx, c.record.Plan)
	if err := errors.Join(resultErr, metricsErr, outputsErr, c.checkpoint().fetchLast(ctx, clean, endedAt)); err != nil {
		return err
	}
	if oversized {
		c.addProblem(errs.Invalid("the result is over 16 MiB").Hint("write it to a file among {RunSpec.Outputs}"))
	}
	if len(missing) > 0 {
		problem := errs.Errorf("the command left no %q, which {RunSpec.Outputs} names: %w", missing, fs.ErrNotExist)
		if outcomeError(&c.record) == nil {
			c.addProblem(problem)
		} else {
			c.emit(event.Notice, "%s: %v", c.title(), problem)
		}
	}
	return nil
}

// halt stops the command and keeps its last words. clean says that it then exited with 0.
func (c collector) halt(ctx context.Context, holdFor time.Duration) (clean bool, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, linkTimeout, errs.ErrConnectionLost)
	defer cancel()
	job, output := c.machine.Job(), c.outputOf(&c.record, c.machine)
	state, err := job.State(ctx)
	if err != nil {
		return false, err
	}
	if state == runscript.Succeeded || state == runscript.Over {
		// It was first to end, so its own outcome stands.
		over, err := output.follow(ctx, linkTimeout, c.view.wake)
		if !over {
			return false, err
		}
		if c.concludeWithExit(ctx, err) {
			return c.record.Outcome.ExitCode == 0, nil
		}
	}
	// KILL leaves no time of death, and this collector may not live to note one.
	if _, err := job.Hold(ctx, holdFor); err != nil {
		return false, err
	}
	if err := job.Kill(ctx); err != nil {
		return false, err
	}
	over, err := output.follow(ctx, linkTimeout, c.view.wake)
	if over || errors.Is(err, errs.ErrNotFound) {
		return err == nil, nil
	}
	return false, err
}
