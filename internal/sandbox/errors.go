package sandbox

import (
	"context"
	"errors"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// ExitError is the failure of a user's command. That of one of our own scripts stays a remote.ExitError.
type ExitError remote.ExitError

func (e *ExitError) Error() string { return (*remote.ExitError)(e).Error() }

// Killed reports whether the command may have gone down with its machine.
func (e *ExitError) Killed() bool {
	const byHangUp, byKill, byTerm = 128 + 1, 128 + 9, 128 + 15
	return e.Signal != "" || e.Code == byHangUp || e.Code == byKill || e.Code == byTerm
}

func commandExit(err error) error {
	if exit, ok := errors.AsType[*remote.ExitError](err); ok {
		return (*ExitError)(exit)
	}
	return err
}

// named says which sandbox an error is about, unless it is the reason for its end, which does.
func (s *Sandbox) named(err error) error {
	switch {
	case err == nil || isOutcome(err):
		return err
	case s.external():
		return &namedError{s.id, err}
	}
	return &namedError{"sandbox " + human.ShortID(s.id), err}
}

type namedError struct {
	label string
	err   error
}

func (e *namedError) Error() string   { return e.Text().String() }
func (e *namedError) Text() errs.Text { return errs.Sprintf("%s: %v", e.label, e.err) }
func (e *namedError) Unwrap() error   { return e.err }

// isOutcome reports whether err tells what befell some sandbox. An errgroup
// makes one task's error the cause of the others' context, where it must be
// text alone: their commands did not exit so, nor were their machines preempted.
func isOutcome(err error) bool {
	return errors.As(err, new(*namedError)) || errors.As(err, new(journal.Failure))
}

// ContextError says why ctx ended, and matches ctx.Err() whatever the cause.
func ContextError(ctx context.Context) error {
	cause := context.Cause(ctx)
	switch {
	case isOutcome(cause):
		return errs.Errorf("%w: %v", ctx.Err(), cause)
	case errors.Is(cause, ctx.Err()):
		return cause
	}
	return errs.Errorf("%w: %w", ctx.Err(), cause)
}

// notReadyError is the cause of a context that Spec.ReadyTimeout ended.
type notReadyError time.Duration

func (e notReadyError) Error() string { return e.Text().String() }
func (notReadyError) Unwrap() error   { return errs.ErrTimeout }

func (e notReadyError) Text() errs.Text {
	return errs.Errorf("%w: waited %s", errs.ErrTimeout, human.Duration(time.Duration(e))).Hint("raise {Spec.ReadyTimeout} to wait longer").Text()
}

// interruption is the cause of a sandbox's end, for a context that ended while it was owned.
func interruption(ctx context.Context) error {
	if cause, ours := context.Cause(ctx).(notReadyError); ours { //nolint:errorlint // a wrapped one is another reservation's
		return cause
	}
	return errs.Errorf("%w: %w", errs.ErrCancelled, ContextError(ctx))
}

func spentOnTraffic(entry journal.Entry) error {
	if entry.CutBy() != "" {
		return LimitReached(entry)
	}
	return errs.Errorf("%w: traffic took %v of %v", errs.ErrSpendLimit, entry.Rate.Upfront+entry.Traffic.Cost, entry.MaxSpend).Hint("raise {Spec.MaxSpend} to run longer")
}

// LimitReached is why a machine ends whose deadline the state folder's limits have set.
func LimitReached(entry journal.Entry) error {
	switch limit := entry.Hold.Limit; {
	case entry.Hold.Short:
		return errs.OfKind(errs.ErrFolderLimit, "%w: what was left of the %s's limit paid for %s", errs.ErrSpendLimit, limit, human.Duration(entry.Duration)).
			Hint("{Client.Limits} says when it resets, and {Client.SetLimits} raises it")
	case entry.WorkDeadline().Before(entry.ExpiresAt):
		return errs.OfKind(errs.ErrFolderLimit, "%w: traffic took %v of the %v that it held of the %s's limit", errs.ErrSpendLimit, entry.Rate.Upfront+entry.Traffic.Cost, entry.MaxSpend, limit).
			Hint("set {Spec.MaxSpend} to hold more")
	default:
		return errs.OfKind(errs.ErrFolderLimit, "%w: it held %s of the %s's limit, which was not renewed", errs.ErrSpendLimit, human.Duration(entry.Duration), limit).
			Hint("set {Spec.Duration} to hold more at once")
	}
}

func expiry(entry journal.Entry) error {
	if entry.CutBy() != "" {
		return LimitReached(entry)
	}
	if entry.Deadline().Before(entry.ExpiresAt) {
		return spentOnTraffic(entry)
	}
	if entry.EndsAtSpendLimit() {
		return errs.Errorf("%w: %v paid for %s", errs.ErrSpendLimit, entry.MaxSpend, human.Duration(entry.Duration)).Hint("raise {Spec.MaxSpend} to run longer")
	}
	return errs.Errorf("%w: its time ran out", errs.ErrExpired).Hint("set a longer {Spec.Duration}, or use {Sandbox.Extend} in time")
}

func missingProvider(name string) error {
	return errs.Invalid("it runs on %s, which this client does not have", name).Hint("enable that provider")
}
