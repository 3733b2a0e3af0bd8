package filesync

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/remote"
)

// reworded is an error with a better message, or a cause that it only described.
type reworded struct {
	message string
	causes  []error
}

func (e *reworded) Error() string   { return e.message }
func (e *reworded) Unwrap() []error { return e.causes }

// renamed names a file in an error's message by the name that the user knows.
func renamed(err error, temp, final string) error {
	_, from := split(temp)
	_, to := split(final)
	if err == nil || !strings.Contains(err.Error(), from) {
		return err
	}
	return &reworded{strings.ReplaceAll(err.Error(), from, to), []error{err}}
}

// diagnose finds the cause of a script's failure in what its tools printed.
func diagnose(err error) error {
	if err == nil || errors.Is(err, errs.ErrConnectionLost) {
		return err
	}
	message := err.Error()
	if exit, ok := errors.AsType[*remote.ExitError](err); ok && (exit.Signal != "" || exit.Code > 128) {
		// Its machine is probably going down, which the next attempt will show.
		return fmt.Errorf("%w: %s", errs.ErrConnectionLost, message)
	}
	for _, known := range []struct {
		text  string
		cause error
	}{
		{": No space left on device", syscall.ENOSPC},
		{": Wrote only ", syscall.ENOSPC},
		{": Permission denied", fs.ErrPermission},
		{": Operation not permitted", fs.ErrPermission},
		{": No such file or directory", fs.ErrNotExist},
	} {
		if strings.Contains(message, known.text) {
			if errors.Is(known.cause, syscall.ENOSPC) {
				message = "the sandbox's disk is full; free some space and call again: " + message
			}
			return &reworded{message, []error{known.cause}}
		}
	}
	return err
}

// vanished makes the loss of something that was just listed a reason to list again.
func vanished(err error) error {
	if errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errMoved) {
		return fmt.Errorf("something %w: %w", errMoved, err)
	}
	return err
}
