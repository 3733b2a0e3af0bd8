package gpudev

import (
	"errors"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/store"
)

// Match these with [errors.Is]. What a provider cannot do is
// [errors.ErrUnsupported], and a missing file is [io/fs.ErrNotExist].
var (
	// ErrInvalid means that a request was refused as written, before anything was done.
	ErrInvalid = errs.ErrInvalid
	// ErrAuth means that an API key, a credential or an SSH key is missing or was refused.
	ErrAuth = errs.ErrAuth
	// ErrNotFound means that there is no such sandbox, disk, job, run, model or stored file.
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
	// ErrDiskExists means that a new disk's name is taken.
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
	// ErrDamaged means that something stored is missing, or no longer matches its hash.
	ErrDamaged = store.ErrDamaged
)

// Error is a failure of a [Client], or of a handle from one. A call that fails
// in several ways returns several, joined as by [errors.Join].
type Error struct {
	// Field is the setting at fault, or the one to change, such as "Spec.GPU". "" means none.
	Field string
	// Hint says what to do, and is part of the message too. "" means no advice.
	Hint string

	message string
	cause   error
	exit    *ExitError
}

// Error returns the whole message, whose wording may change.
func (e *Error) Error() string { return e.message }

// Unwrap lets [errors.Is] and [errors.As] find the kind of failure, and an [*ExitError].
func (e *Error) Unwrap() error {
	if e.exit != nil {
		return errors.Join(e.exit, e.cause)
	}
	return e.cause
}

// Is reports whether target, such as that of [Sandbox.Err], tells of the same failure.
func (e *Error) Is(target error) bool {
	other, ok := target.(*Error)
	return ok && other != nil && errors.Is(e.cause, other.cause)
}

// names is Config.Names.
type names map[string]string

// public converts an engine's error. Nil stays nil.
func (n names) public(err error) error {
	parts := convertAll(errs.Split(err), func(err error) error {
		text := errs.TextOf(err)
		converted := &Error{Field: string(text.Field()), Hint: text.Hint().Render(n), message: text.Render(n), cause: err}
		if exit, exited := errors.AsType[*sandbox.ExitError](err); exited {
			converted.exit = &ExitError{Code: exit.Code, Signal: exit.Signal, stderr: exit.Stderr}
		}
		return converted
	})
	if len(parts) == 1 {
		return parts[0]
	}
	return errors.Join(parts...)
}

// ExitError reports a command or job that ended with a status other than 0.
type ExitError struct {
	// Code is the exit status. For a signal it is 128 plus the signal's number, as in a shell.
	Code int
	// Signal names the signal that ended the script or its last command, without
	// "SIG": "KILL". It is empty for an ordinary exit.
	Signal string

	stderr string
}

// Error ends with the last lines of stderr.
func (e *ExitError) Error() string {
	return (&sandbox.ExitError{Code: e.Code, Signal: e.Signal, Stderr: e.stderr}).Error()
}
