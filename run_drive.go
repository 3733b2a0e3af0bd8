package gpudev

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// runDriver takes a run from wherever its record stands to its end. Each step
// is recorded before the next, and can be repeated after a crash. It holds the run's lock.
type runDriver struct {
	*Run
	how     attachment
	view    *runView // nil for one that only looks
	state   runstore.Record
	sandbox *Sandbox // of the current attempt, or being prepared for one
}

func (r *Run) newDriver(how attachment, view *runView) *runDriver {
	state := r.snapshot()
	state.Attempts, state.Sandboxes = slices.Clone(state.Attempts), slices.Clone(state.Sandboxes)
	return &runDriver{Run: r, how: how, view: view, state: state}
}

// stopCause is why a command is stopped before its end.
type stopCause struct{ error }

func (c stopCause) Unwrap() error { return c.error }

// drive returns nil once the run has ended, however the command fared.
func (d *runDriver) drive(ctx context.Context) error {
	windingUp := ctx
	if d.how.owns {
		windingUp = context.WithoutCancel(ctx)
	}
	if err := d.findSandbox(windingUp); errors.Is(err, errForgotten) {
		d.state.Current().Lost = true
		if d.state.Outcome == nil {
			d.fail(err)
		} else {
			d.addProblem(err)
		}
	} else if err != nil {
		return err
	}
	for !d.state.Collected {
		var err error
		if d.state.Outcome == nil {
			err = d.attempt(ctx)
		} else {
			err = d.collect(windingUp)
		}
		if err != nil {
			d.leaveSandbox()
			return err
		}
	}
	return d.finish(context.WithoutCancel(ctx)) // nobody comes back for the clone of an ended run
}

// attempt returns nil once the run has an outcome, or is ready for another attempt.
func (d *runDriver) attempt(caller context.Context) error {
	ctx, stop := d.untilStopRequested(caller)
	defer stop()
	err := d.start(ctx)
	if errors.Is(err, errLeft) || err == nil && d.how.untilStarted {
		return errLeft
	}
	over := false
	if err == nil {
		over, err = d.supervise(ctx)
	}

	if outcome := d.exitOf(ctx, over, err); outcome != nil {
		d.conclude(outcome)
		return nil
	}
	err = d.blameSandbox(ctx, err)
	cause, stopped := errors.AsType[stopCause](errors.Join(context.Cause(ctx), err))
	switch {
	case stopped:
		d.fail(cause.error)
	case caller.Err() != nil && !d.how.owns:
		return d.stillRunning(caller)
	case caller.Err() != nil:
		d.fail(fmt.Errorf("%w: %w", ErrCancelled, contextError(caller)))
	case d.replaceable(err):
		d.abandonAttempt(err)
	case errors.Is(err, ErrPreempted):
		d.fail(fmt.Errorf("%w; no restart is left, which RunSpec.Restarts can change", err))
	case !over && d.state.Current() != nil && d.state.Current().Started && d.sandbox.Err() == nil:
		// Not being able to follow a command is no reason to end it.
		return fmt.Errorf("%s goes on, and GetRun finds it again: %w", d.ID(), err)
	case !d.how.owns && d.state.Current() == nil && (errors.Is(err, ErrInvalid) || errors.Is(err, ErrAuth)):
		// Another client, or this one once it is set up, may be able to.
		return fmt.Errorf("%s cannot be restarted, and stays interrupted until it can or is stopped: %w", d.ID(), err)
	default:
		d.fail(err)
	}
	return nil
}

// exitOf turns what following the command gave into an outcome, if it exited.
func (d *runDriver) exitOf(ctx context.Context, over bool, err error) *runstore.Outcome {
	if !over {
		return nil
	}
	if exit, exited := errors.AsType[*ExitError](err); exited {
		return &runstore.Outcome{Exited: true, ExitCode: exit.Code, Signal: exit.Signal, Stderr: exit.stderr}
	}
	if err != nil {
		if state, _ := d.ask(ctx, runscript.State); state != runscript.Succeeded {
			return nil
		}
		d.emit(EventWarning, d.title()+": "+err.Error()) // only its log has suffered
	}
	return &runstore.Outcome{Exited: true}
}

// blameSandbox replaces err by the sandbox's end, if it has ended: a machine that goes down fails in many ways.
func (d *runDriver) blameSandbox(ctx context.Context, err error) error {
	if d.sandbox == nil || ctx.Err() != nil || errors.As(err, new(stopCause)) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	_ = d.sandbox.refresh(ctx) // without an answer, err stands
	return cmp.Or(d.sandbox.Err(), err)
}

// untilStopRequested returns a context that also ends when any process calls Stop.
func (d *runDriver) untilStopRequested(parent context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(parent)
	check := func() {
		if d.folder.StopRequested() {
			cancel(stopCause{fmt.Errorf("%w: the run was stopped", ErrCancelled)})
		}
	}
	check()
	var polling sync.WaitGroup
	polling.Go(func() {
		for pause(ctx, attachPoll, nil) {
			check()
		}
		if d.how.owns && parent.Err() != nil {
			// Its outcome is saved later. If the process quits before that, this tells Reap to stop it.
			_ = d.folder.RequestStop()
		}
	})
	return ctx, func() {
		cancel(nil)
		polling.Wait()
	}
}

// replaceable reports whether err lost the sandbox in a way that RunSpec.Restarts covers.
func (d *runDriver) replaceable(err error) bool {
	attempt := d.state.Current()
	// The switch may have ended the sandbox of a driver that died just as it started the command.
	orphaned := attempt != nil && !attempt.Started && errors.Is(err, ErrCancelled) && !d.sandbox.isOwned()
	return (errors.Is(err, ErrPreempted) || orphaned) && d.state.Restarts < d.state.Plan.Restarts
}

func (d *runDriver) abandonAttempt(cause error) {
	d.state.Restarts++
	d.emit(EventRun, fmt.Sprintf("%s lost its machine (%v); restart %d of %d", d.title(), cause, d.state.Restarts, d.state.Plan.Restarts))
	if attempt := d.state.Current(); attempt != nil {
		attempt.Lost = true
	}
	d.sandbox, d.state.Outcome, d.state.OutputsLost = nil, nil, false
	_ = os.Remove(d.folder.Result()) // there is one only if the loss came in mid-fetch
	d.saveOrWarn()
}

func (d *runDriver) fail(cause error) {
	if d.state.Current() != nil && d.sandbox.Err() != nil {
		if d.state.OutputsLost = true; len(d.state.Plan.Outputs) > 0 {
			cause = fmt.Errorf("%w; the outputs were not fetched", cause)
		}
	}
	failure := lastingFailure(cause) // finish says whether a machine is left
	d.conclude(&runstore.Outcome{ExitCode: -1, Failure: &failure})
}

func (d *runDriver) conclude(outcome *runstore.Outcome) {
	d.state.Outcome = outcome
	d.saveOrWarn()
}

func (d *runDriver) save() error {
	err := d.folder.Save(&d.state)
	d.publish(d.state)
	d.view.noteChange()
	return err
}

// saveOrWarn is for the steps towards a release, which a full disk must not hold up.
func (d *runDriver) saveOrWarn() {
	if err := d.save(); err != nil {
		d.emit(EventWarning, err.Error())
	}
}

var errForgotten = fmt.Errorf("%w: its sandbox ended long ago, with the outputs on it, and the journal no longer says how", ErrFailed)

// findSandbox gets a handle on the current attempt's sandbox, if it still has a use.
func (d *runDriver) findSandbox(ctx context.Context) error {
	attempt := d.state.Current()
	if attempt == nil || d.state.Collected {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	entry, err := d.client.journal.Read(attempt.Sandbox)
	if errors.Is(err, fs.ErrNotExist) {
		return errForgotten
	}
	if err == nil {
		d.sandbox, err = d.client.handle(entry)
	}
	if err == nil && d.sandbox == nil {
		err = lacksProvider(entry.Provider)
	}
	if err == nil {
		err = d.sandbox.refresh(ctx)
	}
	if err != nil {
		return fmt.Errorf("find the sandbox of %s: %w", d.ID(), err)
	}
	return nil
}

// leaveSandbox keeps Close from ending a command that has started, and releases any other sandbox.
func (d *runDriver) leaveSandbox() {
	switch {
	case d.sandbox == nil || !d.sandbox.isOwned():
	case d.state.Current() == nil:
		_ = d.sandbox.Cancel() // it warns by itself
	default:
		// No switch need be turned off: the job, which nobody marks as waited for, spares the sandbox.
		_ = d.sandbox.update(d.sandbox.markDetached) // that only shows in Info
		d.sandbox.giveUpOwnership()
	}
}

// unattendedStatus needs no lock, and changes nothing of the run.
func (d *runDriver) unattendedStatus(ctx context.Context) RunStatus {
	attempt := d.state.Current()
	switch {
	case d.state.Outcome != nil || d.folder.StopRequested():
		return RunUncollected
	case attempt == nil:
		return RunInterrupted
	}
	switch err := d.findSandbox(ctx); {
	case errors.Is(err, errForgotten):
		return RunUncollected
	case err != nil:
		return RunActive
	}
	state, _ := d.ask(ctx, runscript.State)
	switch ended := d.sandbox.Err(); {
	case d.replaceable(ended), state == runscript.Absent && !attempt.Started:
		return RunInterrupted
	case ended == nil && (state == "" || state == runscript.Running) && d.limitReached() == nil:
		return RunActive
	}
	return RunUncollected
}

// title names the run in events.
func (d *runDriver) title() string {
	if d.state.Name == "" {
		return d.ID()
	}
	return d.ID() + " (" + d.state.Name + ")"
}

func (d *runDriver) announceEnd() {
	verb := "finished in"
	switch statusOf(&d.state) {
	case RunStopped:
		verb = "was stopped after"
	case RunFailed:
		verb = "failed after"
	}
	took := d.state.EndedAt.Sub(d.state.CreatedAt).Round(time.Millisecond)
	d.emit(EventRun, fmt.Sprintf("%s %s %s and spent %v", d.title(), verb, human.Duration(took), d.state.Spent))
}
