package gpudev

import (
	"errors"
	"fmt"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// Match these with [errors.Is]. What a provider cannot do is
// [errors.ErrUnsupported], and a missing file is [io/fs.ErrNotExist].
var (
	// ErrInvalid means that a request was refused as written, before anything was done.
	ErrInvalid = errs.ErrInvalid
	// ErrAuth means that an API key, a credential or an SSH key is missing or was refused.
	ErrAuth = errs.ErrAuth
	// ErrNotFound means that there is no such sandbox, disk, job or run.
	ErrNotFound = errs.ErrNotFound
	// ErrNoCapacity means that the provider has no such machine, and no queue for one.
	ErrNoCapacity = errs.ErrNoCapacity
	// ErrNoCredit means that the account's balance is too low.
	ErrNoCredit = errs.ErrNoCredit
	// ErrTimeout means that Spec.ReadyTimeout passed. The request has been cancelled.
	ErrTimeout = errs.ErrTimeout
	// ErrFailed means that the machine did not start, or broke down.
	ErrFailed = errs.ErrFailed
	// ErrUnconfirmed means that a machine may still be running. [Client.Reap] tries again.
	ErrUnconfirmed = errs.ErrUnconfirmed
	// ErrDiskExists means that a clone's target name is taken.
	ErrDiskExists = errs.ErrDiskExists
	// ErrDiskInUse means that a sandbox, or a clone, needs the disk.
	ErrDiskInUse = errs.ErrDiskInUse
	// ErrConnectionLost means that the link broke, and the outcome is unknown.
	ErrConnectionLost = errs.ErrConnectionLost
	// ErrCancelled means that the sandbox or run was ended on request, or for want of an owner.
	ErrCancelled = errs.ErrCancelled
	// ErrExpired means that the sandbox's duration ran out.
	ErrExpired = errs.ErrExpired
	// ErrPreempted means that the provider took the machine back.
	ErrPreempted = errs.ErrPreempted
	// ErrSpendLimit means that a MaxSpend was reached, or would be.
	ErrSpendLimit = errs.ErrSpendLimit
)

var errClosed = fmt.Errorf("%w: the client is closed; make a new one with New", ErrInvalid)

// shortID is the part of an id that messages show, and that Get accepts.
func shortID(id string) string { return id[:min(len(id), 8)] }

// named says which sandbox an error is about, unless it is the reason for its end, which does.
func (s *Sandbox) named(err error) error {
	if err == nil || isOutcome(err) {
		return err
	}
	return &namedError{s.label(), err}
}

// isOutcome reports whether err tells what befell some sandbox. An errgroup
// makes one task's error the cause of the others' context, where it must be
// text alone: their commands did not exit so, nor were their machines preempted.
func isOutcome(err error) bool {
	return errors.As(err, new(*namedError)) || errors.As(err, new(journal.Failure))
}

type namedError struct {
	label string
	err   error
}

func (e *namedError) Error() string { return e.label + ": " + e.err.Error() }

func (e *namedError) Unwrap() error { return e.err }

func (e *namedError) Text() errs.Text { return errs.Sprintf("%s: %v", e.label, e.err) }
