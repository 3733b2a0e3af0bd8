package filesync

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/remote"
)

// toolError is the failure of a script, with the cause that its tools named, if they did.
type toolError struct {
	exit  remote.ExitError
	cause error
}

func (e *toolError) Error() string { return e.Text().String() }
func (e *toolError) Unwrap() error { return errors.Join(&e.exit, e.cause) }

func (e *toolError) Text() errs.Text {
	if errors.Is(e.cause, syscall.ENOSPC) {
		return errs.Errorf("the sandbox's disk is full (%v)", &e.exit).Hint("free some space and call again").Text()
	}
	return errs.TextOf(&e.exit)
}

// diagnose finds the cause of a script's failure in what its tools printed.
func diagnose(err error) error {
	exit, exited := errors.AsType[*remote.ExitError](err)
	switch {
	case !exited || errors.Is(err, errs.ErrConnectionLost):
		return err
	case exit.Signal != "" || exit.Code > 128:
		// Its machine is probably going down, which the next attempt will show.
		return errs.Errorf("%w: %v", errs.ErrConnectionLost, err)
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
		if strings.Contains(exit.Stderr, known.text) {
			return &toolError{*exit, known.cause}
		}
	}
	return &toolError{exit: *exit}
}

// renamed gives the system's or a tool's error about a temporary file the name that the user knows.
func renamed(err error, temp, final string) error {
	_, from := split(temp)
	_, to := split(final)
	switch e := err.(type) { //nolint:errorlint // a wrapper has made its message already
	case *fs.PathError:
		return &fs.PathError{Op: e.Op, Path: strings.ReplaceAll(e.Path, from, to), Err: e.Err}
	case *os.LinkError:
		return &fs.PathError{Op: e.Op, Path: e.New, Err: e.Err}
	case *toolError:
		named := *e
		named.exit.Stderr = strings.ReplaceAll(e.exit.Stderr, from, to)
		return &named
	}
	return err
}

// vanished makes the loss of something that was just listed a reason to list again.
func vanished(err error) error {
	if errors.Is(err, fs.ErrNotExist) && !errors.Is(err, ErrChanged) {
		return errs.Errorf("something %w: %w", ErrChanged, err)
	}
	return err
}
