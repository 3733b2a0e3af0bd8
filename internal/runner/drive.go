package runner

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/checkpoint"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

const (
	// findTimeout bounds asking a provider about a machine, and lookTimeout a whole look at a run.
	findTimeout = time.Minute
	lookTimeout = 20 * time.Second
	// linkTimeout is how long a machine that is out of reach is tried, after a step has given up on it.
	linkTimeout = time.Minute
)

// driver takes a run from wherever its record stands to its end. Each step is
// recorded before the next, and can be repeated after a crash. It holds the run's lock.
type driver struct {
	*Run
	how     Attachment
	view    *view
	lock    *runstore.Lock
	record  runstore.Record    // the driver's own, which save publishes
	machine Machine            // of the current attempt, or being prepared for one
	handles map[string]Machine // all that it has had, which know their cost whatever befalls the journal
	copier  *checkpoint.Copier // for machine

	stopHolding func() // ends the renewal of machine's hold

	reopenings int
	vacated    bool // the lender knows that the attempt's command is over
}

// drive returns nil once the run has ended, however the command fared.
func (d *driver) drive(ctx context.Context) error {
	windingUp := ctx
	if d.how.Owns {
		windingUp = context.WithoutCancel(ctx)
	}
	defer d.keepHolding(nil)
	if err := d.upgrade(); err != nil {
		return err
	}
	if err := d.pickUp(windingUp); err != nil {
		return err
	}
	for last := (facts{}); ; {
		if d.lock.Lost() {
			return errDeposed
		}
		step, found := next(&d.record, d.observe(ctx, last)), last
		last = facts{}
		switch step.action {
		case prepare:
			last = d.attempt(ctx, d.prepare)
		case start:
			last = d.attempt(ctx, d.start)
		case follow:
			last = d.attempt(ctx, d.follow)
		case collect:
			last.failure = collector{d}.collect(windingUp)
			if last.failure != nil && d.how.attending && d.releaseKept(ctx) {
				return last.failure
			}
		case unstage:
			if err := d.collectStaged(windingUp); err != nil {
				d.leaveMachine()
				return err
			}
			last = found
			last.unstaged = true
		case reopen:
			if err := d.reopen(windingUp, step.cause); err != nil {
				d.leaveMachine()
				return err
			}
		case restart:
			d.restart(ctx, step.cause)
		case retry:
			d.retry(ctx, step.cause)
		case fail:
			d.fail(step.cause)
		case abandon:
			d.abandonOutputs(step.cause)
		case release:
			return d.release(ctx)
		case leave:
			d.leaveMachine()
			return step.cause
		}
	}
}

// use makes machine, which may be nil, the one that the driver works on.
func (d *driver) use(machine Machine) {
	d.machine, d.copier = machine, nil
	d.keepHolding(machine)
	if machine != nil {
		d.handles[machine.Entry().ID] = machine
		d.copier = d.newCopier()
	}
}

// pickUp finds the machine that an earlier driver left.
func (d *driver) pickUp(ctx context.Context) error {
	machine, err := d.currentMachine(ctx, &d.record)
	if d.use(machine); mayBeStaged(&d.record) && (err == nil || errors.Is(err, errForgotten)) {
		if err := d.collectStaged(ctx); err != nil || d.record.Collected {
			return err
		}
		d.explainUnstaged(ctx)
	}
	if err == nil && (d.how.attending || d.how.noReserve) && neverStarted(ctx, &d.record, machine) {
		d.fail(errAbandoned)
	}
	if !errors.Is(err, errForgotten) {
		return err
	}
	if attempt := d.record.Current(); attempt.Kept == runstore.OnDisk && d.how.noReserve {
		return errLeft
	} else if attempt.Kept != "" && attempt.Started {
		if err := d.reopen(ctx, err); err != nil || d.machine != nil {
			return err
		}
	}
	d.record.Current().Lost = true
	if d.record.Outcome == nil {
		d.fail(err)
	} else {
		d.addProblem(err)
	}
	return nil
}

var errAbandoned = errs.OfKind(errs.ErrCancelled, "the program that asked for the run ended before its command started")

func mayNeverHaveStarted(record *runstore.Record) bool {
	return !record.Submitted && record.Outcome == nil && !slices.ContainsFunc(record.Attempts, func(a runstore.Attempt) bool { return a.Started })
}

// neverStarted reports whether a run without a driver has lost the only call that was to start it.
func neverStarted(ctx context.Context, record *runstore.Record, machine Machine) bool {
	if !mayNeverHaveStarted(record) {
		return false
	}
	if machine == nil {
		return true
	}
	// The command may have started just before the crash.
	status, _ := machine.Job().Status(ctx)
	return status.State == runscript.Absent || machine.Err() != nil
}

// observe adds the present to what the last step found.
func (d *driver) observe(ctx context.Context, f facts) facts {
	f.owns, f.untilStarted, f.noReserve = d.how.Owns, d.how.untilStarted, d.how.noReserve
	if ctx.Err() != nil {
		f.interrupted = interruption(ctx)
	} else if f.failure == nil && d.folder.StopRequested() {
		f.stop = d.stopReason()
	}
	if d.machine != nil {
		f.machineErr, f.machineOwned = d.machine.Err(), d.machine.Owned()
	}
	return f
}

// interruption is sandbox.ContextError in the words of the context's cause alone.
func interruption(ctx context.Context) error {
	return errs.OfKind(sandbox.ContextError(ctx), "%s", context.Cause(ctx).Error())
}

// stopCause is why a command is stopped before its end.
type stopCause struct{ cause error }

func (c stopCause) Error() string { return c.cause.Error() }
func (c stopCause) Unwrap() error { return c.cause }

var (
	errStopped      = errs.OfKind(errs.ErrCancelled, "the run was stopped")
	errStoppedEarly = errors.New("its sweep stopped it early")
)

func (d *driver) stopReason() error {
	if d.folder.StopIsEarly() {
		return errStoppedEarly
	}
	return errStopped
}

// attempt takes a step that any process can end with Stop, and finds out why it failed.
func (d *driver) attempt(caller context.Context, step func(context.Context) error) facts {
	ctx, cancel := context.WithCancelCause(caller)
	defer cancel(nil)
	checkStop := func() {
		if d.folder.StopRequested() || d.lock.Lost() {
			cancel(stopCause{d.stopReason()})
		}
	}
	checkStop()
	defer wait.Alongside(ctx, func(ctx context.Context) {
		d.folder.Watch(ctx, checkStop)
		if d.how.Owns && caller.Err() != nil {
			// Its outcome is saved later. If the process quits before that, this tells Reap to stop it.
			_ = d.folder.RequestStop()
		}
	})()

	err := step(ctx)
	if err == nil {
		return facts{}
	}
	if again, ok := errors.AsType[tryAgain](err); ok {
		return facts{again: again.cause}
	}
	f := facts{failure: err}
	if lost, ok := errors.AsType[noExitStatus](err); ok {
		f.failure, f.commandOver = lost.cause, true
	}
	if d.machine != nil && ctx.Err() == nil && !errors.As(err, new(stopCause)) {
		f.failure = cmp.Or(EndOf(ctx, d.machine), f.failure) // a machine that goes down fails in many ways
	}
	if stop, stopped := errors.AsType[stopCause](errors.Join(context.Cause(ctx), err)); stopped {
		f.stop = stop.cause
	}
	return f
}

// EndOf asks the provider whether a machine has ended.
func EndOf(ctx context.Context, machine Machine) error {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	_ = machine.Refresh(ctx) // without an answer, it is not known to have
	return machine.Err()
}

// persist repeats a step that is safe to repeat, for as long as a lost link may come back.
func persist(ctx context.Context, step func(context.Context) error) error {
	var lostAt time.Time
	for {
		err := step(ctx)
		if lostAt.IsZero() {
			lostAt = time.Now()
		}
		if !errors.Is(err, errs.ErrConnectionLost) || time.Since(lostAt) > linkTimeout || !wait.Sleep(ctx, wait.Backoff(lostAt, 2*time.Second), nil) {
			return err
		}
	}
}
