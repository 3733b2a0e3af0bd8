package remote

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
)

// ExitError is a script's failure.
type ExitError struct {
	Code   int    // for a signal, 128 plus its number
	Signal string // without "SIG"
	Stderr string // its last lines
}

func (e *ExitError) Error() string {
	text := "exit status " + strconv.Itoa(e.Code)
	if e.Signal != "" {
		text = "killed by signal " + e.Signal
	}
	if e.Stderr != "" {
		text += ": " + e.Stderr
	}
	return text
}

// signals has Linux's numbers. macOS differs in BUS, USR1 and USR2.
var signals = map[int]string{
	1: "HUP", 2: "INT", 3: "QUIT", 4: "ILL", 5: "TRAP", 6: "ABRT", 7: "BUS", 8: "FPE", 9: "KILL", 10: "USR1",
	11: "SEGV", 12: "USR2", 13: "PIPE", 14: "ALRM", 15: "TERM", 24: "XCPU", 25: "XFSZ", 31: "SYS",
}

// outcomeError reads what supervise.sh found. It is nil for success.
func outcomeError(outcome string, stderr fmt.Stringer) error {
	number, signalled := strings.CutSuffix(outcome, "-signal")
	code, err := strconv.Atoi(number)
	switch {
	case err != nil:
		return errs.Errorf("the sandbox reported the exit status %q, which is no number", outcome)
	case code == 0:
		return nil
	case signalled:
		return &ExitError{Code: code, Signal: signals[code-128], Stderr: stderr.String()}
	}
	return &ExitError{Code: code, Stderr: stderr.String()}
}

// exitError reads what sshd reported. It is nil for success.
func exitError(exit sshconn.Exit, stderr fmt.Stringer) error {
	if exit == (sshconn.Exit{}) {
		return nil
	}
	for number, name := range signals {
		if name == exit.Signal {
			exit.Code = 128 + number
		}
	}
	return &ExitError{Code: exit.Code, Signal: exit.Signal, Stderr: stderr.String()}
}
