package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

const (
	exitFailure = 1
	exitUsage   = 2
	// Where a program's status is passed on, gpudev's own are those of timeout(1).
	exitLimit      = 124
	exitOwnFailure = 125
	exitBrokenPipe = 141
)

// usageError is a mistake on the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// programError is the failure of a command that exits as the user's program does.
type programError struct{ error }

func (e programError) Unwrap() error { return e.error }

func fromProgram(err error) error {
	return eachPart(err, func(part error) error { return programError{part} })
}

// startedError is the failure of a run or sweep that has started, and so no mistake in the arguments.
type startedError struct{ error }

func (e startedError) Unwrap() error { return e.error }

// afterStart is the command's error for a run's.
func afterStart(result gpudev.RunResult, err error) error {
	err = brief(result.ID, err)
	if result.Attempts == 0 {
		return err
	}
	return eachPart(err, func(part error) error { return startedError{part} })
}

// briefExit leaves out the end of a program's stderr, which its log shows better.
type briefExit struct {
	subject string
	exit    *gpudev.ExitError
	hint    string
}

func (e briefExit) Unwrap() error { return e.exit }

func (e briefExit) Error() string {
	text := fmt.Sprintf("%s: exit status %d", e.subject, e.exit.Code)
	if e.exit.Signal != "" {
		text = e.subject + ": killed by SIG" + e.exit.Signal
	}
	if e.hint != "" {
		text += "; " + e.hint
	}
	return text
}

// brief makes each exit in err a briefExit.
func brief(subject string, err error) error {
	return eachPart(err, func(part error) error {
		if exit, exited := errors.AsType[*gpudev.ExitError](part); exited {
			short := briefExit{subject: subject, exit: exit}
			if described, ok := errors.AsType[*gpudev.Error](part); ok {
				short.hint = described.Hint
			}
			return short
		}
		return part
	})
}

// partsOf undoes errors.Join, at any depth.
func partsOf(err error) (parts []error) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, part := range joined.Unwrap() {
			parts = append(parts, partsOf(part)...)
		}
	} else if err != nil {
		parts = []error{err}
	}
	return parts
}

// eachPart changes each of the errors that are joined in err.
func eachPart(err error, change func(error) error) error {
	parts := partsOf(err)
	for i, part := range parts {
		parts[i] = change(part)
	}
	return errors.Join(parts...)
}

// silentExit is a status that needs no message.
type silentExit int

func (silentExit) Error() string { return "" }

// report prints what went wrong, and returns the exit status.
func (a *app) report(ctx context.Context, cmd *cobra.Command, err error) int {
	if err == nil {
		return 0
	}
	cause, interrupted := errors.AsType[interruption](context.Cause(ctx))
	for _, part := range partsOf(err) {
		lines := strings.FieldsFunc(part.Error(), func(r rune) bool { return r == '\n' })
		// An error of several lines holds several failures.
		expected := len(lines) == 1 && (errors.Is(part, context.Canceled) || isBrokenPipe(part))
		if interrupted && expected && !errors.Is(part, gpudev.ErrUnconfirmed) {
			continue
		}
		for _, line := range lines {
			fmt.Fprintln(os.Stderr, "gpudev:", human.Line(line))
		}
	}
	if interrupted {
		return cause.exitCode
	}
	if _, misused := errors.AsType[usageError](err); misused {
		fmt.Fprintf(os.Stderr, "See `%s --help`.\n", cmd.CommandPath())
		return exitUsage
	}
	return exitCode(err)
}

func exitCode(err error) int {
	if code, silent := errors.AsType[silentExit](err); silent {
		return int(code)
	}
	_, passedOn := errors.AsType[programError](err)
	exit, exited := errors.AsType[*gpudev.ExitError](err)
	switch {
	case passedOn && exited:
		return exit.Code
	case errors.Is(err, gpudev.ErrInvalid) && !errors.As(err, new(startedError)):
		return exitUsage
	case !passedOn:
		return exitFailure
	case errors.Is(err, gpudev.ErrSpendLimit), errors.Is(err, gpudev.ErrExpired):
		return exitLimit
	}
	return exitOwnFailure
}
