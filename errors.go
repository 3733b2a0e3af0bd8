package gpudev

import (
	"errors"
	"fmt"

	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// Match these with [errors.Is]. What a provider cannot do is
// [errors.ErrUnsupported], and a missing file is [io/fs.ErrNotExist].
var (
	// ErrInvalid means that a request was refused as written, before anything was done.
	ErrInvalid = provider.ErrInvalid
	// ErrAuth means that an API key, a credential or an SSH key is missing or was refused.
	ErrAuth = provider.ErrAuth
	// ErrNotFound means that there is no such sandbox, disk, job or run.
	ErrNotFound = provider.ErrNotFound
	// ErrNoCapacity means that the provider has no such machine, and no queue for one.
	ErrNoCapacity = provider.ErrNoCapacity
	// ErrNoCredit means that the account's balance is too low.
	ErrNoCredit = provider.ErrNoCredit
	// ErrTimeout means that Spec.ReadyTimeout passed. The request has been cancelled.
	ErrTimeout = provider.ErrTimeout
	// ErrFailed means that the machine did not start, or broke down.
	ErrFailed = provider.ErrFailed
	// ErrUnconfirmed means that a machine may still be running. [Client.Reap] tries again.
	ErrUnconfirmed = provider.ErrUnconfirmed
	// ErrDiskExists means that a clone's target name is taken.
	ErrDiskExists = provider.ErrDiskExists
	// ErrDiskInUse means that a sandbox, or a clone, needs the disk.
	ErrDiskInUse = provider.ErrDiskInUse
	// ErrConnectionLost means that the link broke, and the outcome is unknown.
	ErrConnectionLost = provider.ErrConnectionLost
	// ErrCancelled means that the sandbox or run was ended on request, or for want of an owner.
	ErrCancelled = provider.ErrCancelled
	// ErrExpired means that the sandbox's duration ran out.
	ErrExpired = provider.ErrExpired
	// ErrPreempted means that the provider took the machine back.
	ErrPreempted = provider.ErrPreempted
	// ErrSpendLimit means that a MaxSpend was reached, or would be.
	ErrSpendLimit = provider.ErrSpendLimit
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
