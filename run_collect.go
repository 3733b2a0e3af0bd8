package gpudev

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/state"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

const (
	// linkPatience is how long a machine that is out of reach is tried, after a step has given up on it.
	linkPatience = time.Minute
	// collectHold is how long a machine outlives a collector that dies, at least.
	collectHold = 15 * time.Minute
)

// finish takes a run that has been collected to its end. An error leaves it uncollected.
func (d *runDriver) finish(ctx context.Context) error {
	unconfirmed := d.releaseAll()
	if _, err := d.unreleased(); err != nil {
		return errors.Join(unconfirmed, fmt.Errorf("release the sandboxes of %s: %w", d.ID(), err))
	}
	if unconfirmed != nil {
		d.state.Unconfirmed = new(journal.NewFailure(unconfirmed))
	}
	d.disposeOfClone(ctx)
	d.state.Spent, d.state.RanOn, d.state.EndedAt = d.spent(&d.state), d.hardware(&d.state), time.Now()
	if d.state.Sweep != "" && !d.state.Finished() {
		d.state.Saved = ownCheckpoint(&d.state)
	}
	d.saveOrWarn()
	d.announceEnd()
	return nil
}

func (d *runDriver) addProblem(err error) {
	if d.state.Problem != nil {
		err = errors.Join(*d.state.Problem, err)
	}
	failure := lastingFailure(err)
	d.state.Problem = &failure
}

// collect fetches all that the run has left. An error leaves it uncollected.
func (d *runDriver) collect(ctx context.Context) error {
	if d.state.Current() == nil {
		d.state.OutputsLost = len(d.state.Attempts) > 0
	} else if err := persist(ctx, d.fetchAll); err != nil {
		if err := d.keepSandbox(ctx, err); err != nil {
			return err
		}
		if d.worthRepeating() && d.replaceable(d.sandbox.Err()) {
			d.abandonAttempt(d.sandbox.Err())
			return nil
		}
		if !d.state.OutputsLost { // else the outcome says so
			d.addProblem(fmt.Errorf("the sandbox ended before the outputs were fetched: %w", d.sandbox.Err()))
		}
		d.state.OutputsLost = true
	}
	d.state.Collected = true
	d.saveOrWarn()
	return nil
}

// worthRepeating holds for a success, whose outputs are still wanted, and for
// a command that may have been killed by its machine going down.
func (d *runDriver) worthRepeating() bool {
	err := outcomeError(&d.state)
	exit, exited := errors.AsType[*ExitError](err)
	return err == nil || exited && exit.killed() || errors.Is(err, ErrFailed)
}

// persist repeats a step that is safe to repeat, for as long as a lost link may come back.
func persist(ctx context.Context, step func(context.Context) error) error {
	var lostAt time.Time
	for {
		err := step(ctx)
		if lostAt.IsZero() {
			lostAt = time.Now()
		}
		if !errors.Is(err, ErrConnectionLost) || time.Since(lostAt) > linkPatience || !pause(ctx, backoff(lostAt, 2*time.Second), nil) {
			return err
		}
	}
}

// keepSandbox leaves the machine running until its deadline, since it has the only copy of the outputs.
// It is nil if the machine turns out to be gone.
func (d *runDriver) keepSandbox(ctx context.Context, cause error) error {
	if ctx.Err() != nil && d.sandbox.Err() == nil {
		return d.stillRunning(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	until := "until " + d.sandbox.snapshot().ExpiresAt.Local().Format(time.DateTime)
	if _, err := d.hold(ctx, -1); err != nil {
		until = "for RunSpec.CollectWithin, and at most " + until
	}
	if d.sandbox.Err() != nil {
		return nil
	}
	err := fmt.Errorf("%s: the outputs could not be fetched: %w. Sandbox %s is kept, and billed, %s: collect them with Run.Wait or "+
		"`gpudev result %s`, or give them up with `gpudev cancel %s`", d.ID(), cause, shortID(d.sandbox.id), until, d.ID(), shortID(d.sandbox.id))
	d.emit(EventWarning, err.Error())
	return err
}

// hold puts off the machine's release, and returns how long ago the command ended.
func (d *runDriver) hold(ctx context.Context, duration time.Duration) (time.Duration, error) {
	answer, err := d.ask(ctx, func(runDir string) string { return runscript.Hold(runDir, duration) })
	seconds, _ := strconv.Atoi(answer)
	return time.Duration(max(seconds, 0)) * time.Second, err
}

func (d *runDriver) fetchAll(ctx context.Context) error {
	clean := d.state.Outcome.Exited && d.state.Outcome.ExitCode == 0
	holdFor := d.state.Plan.CollectWithin
	if holdFor > 0 {
		holdFor = max(holdFor, collectHold)
	}
	if !d.state.Outcome.Exited {
		var err error
		if clean, err = d.halt(ctx, holdFor); err != nil {
			return err
		}
	}
	endedAgo, err := d.hold(ctx, holdFor)
	if err != nil {
		return err
	}
	endedAt := time.Now().Add(-endedAgo)
	holding, stopHolding := context.WithCancel(ctx)
	var holder sync.WaitGroup
	defer holder.Wait()
	defer stopHolding()
	holder.Go(func() {
		for pause(holding, collectHold/3, nil) {
			_, _ = d.hold(holding, holdFor)
		}
	})

	// The small things come first, in case time runs out.
	oversized, resultErr := d.fetchResult(ctx)
	metricsErr := d.pullMetrics(ctx)
	missing, outputsErr := d.fetchOutputs(ctx)
	if err := errors.Join(resultErr, metricsErr, outputsErr, d.fetchLastCheckpoint(ctx, clean, endedAt)); err != nil {
		return err
	}
	if oversized {
		d.addProblem(fmt.Errorf("%w: the result is over 16 MiB; write it to a file among RunSpec.Outputs", ErrInvalid))
	}
	if len(missing) > 0 {
		problem := fmt.Errorf("the command left no %q, which RunSpec.Outputs names: %w", missing, fs.ErrNotExist)
		if outcomeError(&d.state) == nil {
			d.addProblem(problem)
		} else {
			d.emit(EventNotice, d.title()+": "+problem.Error())
		}
	}
	return nil
}

// halt stops the command and keeps its last words. clean says that it then exited with 0.
func (d *runDriver) halt(ctx context.Context, holdFor time.Duration) (clean bool, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, linkPatience, ErrConnectionLost)
	defer cancel()
	state, err := d.ask(ctx, runscript.State)
	if err != nil {
		return false, err
	}
	if state == runscript.Succeeded || state == runscript.Over {
		// It was first to end, so its own outcome stands.
		over, err := d.followLogs(ctx, linkPatience)
		if outcome := d.exitOf(ctx, over, err); outcome != nil {
			d.conclude(outcome)
			return outcome.ExitCode == 0, nil
		} else if !over {
			return false, err
		}
	}
	// KILL leaves no time of death, and this collector may not live to note one.
	if _, err := d.hold(ctx, holdFor); err != nil {
		return false, err
	}
	if err := d.job().kill(ctx); err != nil {
		return false, err
	}
	over, err := d.followLogs(ctx, linkPatience)
	if over || errors.Is(err, ErrNotFound) {
		return err == nil, nil
	}
	return false, err
}

func (d *runDriver) fetchResult(ctx context.Context) (oversized bool, err error) {
	var result bytes.Buffer
	err = d.stream(ctx, &result, func(runDir string) string { return runscript.Result(runDir, maxResultSize+1) })
	if err != nil || result.Len() == 0 || result.Len() > maxResultSize {
		return result.Len() > maxResultSize, err
	}
	return false, state.WriteFile(d.folder.Result(), result.Bytes())
}

// fetchOutputs leaves the checkpoint out, which has rules of its own.
func (d *runDriver) fetchOutputs(ctx context.Context) (missing []string, err error) {
	plan := d.state.Plan
	for _, output := range plan.Outputs {
		options := []TransferOption{durable()}
		if plan.Checkpoint != "" {
			if inside(plan.Checkpoint, output) != "" {
				absent, askErr := d.lacks(ctx, output)
				if err = errors.Join(err, askErr); absent {
					missing = append(missing, output)
				}
				continue
			}
			if relative := inside(output, plan.Checkpoint); relative != "" {
				options = append(options, Exclude(literalPattern(relative)))
			}
		}
		_, fetchErr := d.sandbox.download(ctx, d.workPath(output), filepath.Join(plan.OutputDir, output), options...)
		if d.isAbsent(ctx, output, fetchErr) {
			missing = append(missing, output)
		} else {
			err = errors.Join(err, fetchErr)
		}
	}
	return missing, err
}

// isAbsent tells a path that the command never made from a failure on this side.
func (d *runDriver) isAbsent(ctx context.Context, name string, fetchErr error) bool {
	if !errors.Is(fetchErr, fs.ErrNotExist) {
		return false
	}
	absent, _ := d.lacks(ctx, name) // without an answer, fetchErr stands
	return absent
}

func (d *runDriver) lacks(ctx context.Context, name string) (bool, error) {
	answer, err := d.ask(ctx, func(runDir string) string { return runscript.Exists(runDir, d.workPath(name)) })
	return err == nil && answer == "", err
}
