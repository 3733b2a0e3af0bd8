package runner

import (
	"errors"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// phase is how far a run has got.
type phase int

const (
	needsMachine    phase = iota // no attempt is under way
	needsStart                   // a machine has the code, and the command is not known to have started
	running                      // the command has started
	needsCollection              // the run has an outcome, and its outputs may be on the machine
	needsRelease                 // the machine holds nothing more
	ended
)

func phaseOf(record *runstore.Record) phase {
	switch attempt := record.Current(); {
	case record.Ended():
		return ended
	case record.Collected:
		return needsRelease
	case record.Outcome != nil:
		return needsCollection
	case attempt == nil:
		return needsMachine
	case !attempt.Started:
		return needsStart
	}
	return running
}

// facts is all that decides the next step, beside the record.
type facts struct {
	owns, untilStarted, noReserve bool // of the Attachment

	failure     error // of the last step
	commandOver bool  // the last step saw the command end, with no exit status
	again       error // why the lender of its machine wants the command run again
	stop        error // why the command is to be stopped: on request, or at a limit
	interrupted error // why the caller's context has ended
	unstaged    bool  // since the failure, the bucket has been asked for what the machine had

	machineErr   error // why the machine has ended
	machineOwned bool  // it would end with this client
}

// action is something that a driver can do.
type action int

const (
	prepare action = iota // reserve a machine, upload, and record an attempt
	start                 // start the command
	follow                // copy logs and checkpoints until the command is over
	collect               // stop the command if need be, and fetch what it left
	unstage               // collect the run from its bucket, if its machine has left it there
	release               // give the machines back, and end the run
	reopen                // reach the files that have outlived their machine
	restart               // give the attempt up, for a new one
	retry                 // the same, for a failure that was not the command's own
	fail                  // give the run an outcome other than an exit
	abandon               // give up outputs that went with their machine
	leave                 // return, and let any caller go on from the record
)

// step is an action, with the cause for one of the last six.
type step struct {
	action action
	cause  error
}

// next decides what the driver does. It has no effects, and reads no clock.
func next(record *runstore.Record, f facts) step {
	switch phase := phaseOf(record); {
	case phase == ended:
		return step{action: leave}
	case phase == needsRelease:
		return step{action: release}
	case f.again != nil:
		return step{retry, f.again}
	case f.failure != nil && worthUnstaging(record, f):
		return step{action: unstage}
	case f.failure != nil && worthReopening(record, f):
		return afterLostMachine(record, f)
	case phase == needsCollection && f.failure != nil:
		return afterFailedCollection(record, f)
	case phase == needsCollection:
		return step{action: collect}
	case f.failure != nil, phase == needsMachine && (f.stop != nil || f.interrupted != nil):
		return afterFailedAttempt(record, f)
	case phase == needsMachine && f.noReserve, phase == running && f.untilStarted:
		return step{leave, errLeft}
	case phase == needsMachine:
		return step{action: prepare}
	case phase == needsStart:
		return step{action: start}
	}
	return step{action: follow}
}

// worthUnstaging holds even if the machine is not known to have ended, since it may be on its way down.
func worthUnstaging(record *runstore.Record, f facts) bool {
	return mayBeStaged(record) && !f.unstaged && (f.machineErr != nil || f.stop == nil && f.interrupted == nil)
}

// worthReopening holds once a machine has ended, if its files are still there and no restart will take them up.
func worthReopening(record *runstore.Record, f facts) bool {
	attempt := record.Current()
	if attempt == nil || attempt.Kept == "" || !attempt.Started && record.Outcome == nil || f.machineErr == nil {
		return false
	}
	if !errors.Is(f.machineErr, errs.ErrPreempted) || attempt.Reopened != "" {
		return true
	}
	// On this computer a preemption is rehearsed, and takes the files as a real one would.
	stopping := f.stop != nil || f.interrupted != nil && f.owns
	return attempt.Kept == runstore.OnDisk && (record.Outcome != nil || stopping || record.Restarts >= record.Plan.Restarts)
}

func afterLostMachine(record *runstore.Record, f facts) step {
	switch {
	case f.interrupted != nil && !f.owns:
		return step{leave, goesOn(record.ID, f.interrupted)}
	case f.noReserve && record.Current().Kept == runstore.OnDisk:
		return step{leave, errLeft}
	}
	return step{reopen, f.machineErr}
}

func afterFailedAttempt(record *runstore.Record, f facts) step {
	switch phase := phaseOf(record); {
	case f.stop != nil:
		return step{fail, f.stop}
	case f.interrupted != nil && !f.owns:
		return step{leave, goesOn(record.ID, f.interrupted)}
	case f.interrupted != nil:
		return step{fail, errs.OfKind(errs.ErrCancelled, "the run was stopped: %w", f.interrupted)}
	case replaceable(record, f.failure, f.machineOwned), sweepReplaces(record, f.machineErr):
		return step{restart, f.failure}
	case errors.Is(f.failure, errs.ErrPreempted) && record.Plan.LentBy != runstore.ByCaller:
		return step{fail, errs.Errorf("%w", f.failure).Hint("no restart is left, which {RunSpec.Restarts} can change")}
	case phase == running && !f.commandOver && f.machineErr == nil:
		// Not being able to follow a command is no reason to end it.
		return step{leave, goesOn(record.ID, f.failure)}
	case phase == needsMachine && !f.owns && (errors.Is(f.failure, errs.ErrInvalid) || errors.Is(f.failure, errs.ErrAuth)):
		// Another client, or this one once it is set up, may be able to.
		return step{leave, beyondClient{errs.Errorf("%s cannot be started here, and stays interrupted until it can or is stopped: %w", record.ID, f.failure)}}
	}
	return step{fail, f.failure}
}

func afterFailedCollection(record *runstore.Record, f facts) step {
	switch {
	case f.machineErr == nil:
		// The machine has the only copy of the outputs.
		return step{leave, f.failure}
	case worthRepeating(record) && (replaceable(record, f.machineErr, f.machineOwned) || sweepReplaces(record, f.machineErr)):
		return step{restart, f.machineErr}
	}
	return step{abandon, f.machineErr}
}

// replaceable reports whether cause lost the machine in a way that RunSpec.Restarts covers.
func replaceable(record *runstore.Record, cause error, owned bool) bool {
	attempt := record.Current()
	if attempt != nil && attempt.Reopened != "" {
		return false // its end has been judged already
	}
	// The watchdog may have ended the machine of a driver that died just as it started the command.
	orphaned := attempt != nil && !attempt.Started && errors.Is(cause, errs.ErrCancelled) && !owned
	return (errors.Is(cause, errs.ErrPreempted) || orphaned) && record.Restarts < record.Plan.Restarts
}

// sweepReplaces holds for any loss of a sweep's machine before its deadline, since another of its runs may be the cause.
func sweepReplaces(record *runstore.Record, machineErr error) bool {
	lost := machineErr != nil && !errors.Is(machineErr, errs.ErrExpired) && !errors.Is(machineErr, errs.ErrSpendLimit)
	return lost && record.Plan.LentBy == runstore.BySweep && record.Restarts < record.Plan.Restarts
}

// worthRepeating holds for a success, whose outputs are still wanted, and for
// a command that may have been killed by its machine going down.
func worthRepeating(record *runstore.Record) bool {
	err := outcomeError(record)
	exit, exited := errors.AsType[*sandbox.ExitError](err)
	return err == nil && !record.Outcome.Early || exited && exit.Killed() || errors.Is(err, errs.ErrFailed)
}
