// Package pyentry reads a run's Python entry without running it: the machine
// that it declares, and its parameters. It refuses only what is certainly
// wrong, and leaves the rest to the wrapper on the machine.
package pyentry

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

const identifier = `[\pL_][\pL\pN\pM_]*`

var (
	entryForm = regexp.MustCompile(`^(.*[^:\s])::(` + identifier + `)$`)
	// A file and a function with the wrong mark between them, or with a call's brackets.
	fileMiss = regexp.MustCompile(`^(.+\.py)\s*(?::+|[#@./])\s*(` + identifier + `)(?:\(.*\))?$`)
	// A module and a function, as uvicorn and pyproject.toml have them.
	moduleMiss = regexp.MustCompile(`^([\pL_][\pL\pN_./-]*):+(` + identifier + `)(?:\(.*\))?$`)
	fileAlone  = regexp.MustCompile(`^(.+\.py):*$`)
	plainWord  = regexp.MustCompile(`^[\pL\pN_./:#@-]+(?:\(\))?$`)
)

// Split parses "train.py::run". The error for a near miss shows how to write it.
func Split(entry string) (file, function string, err error) {
	if parts := entryForm.FindStringSubmatch(entry); parts != nil {
		return parts[1], parts[2], nil
	}
	example := "train.py::run"
	if parts := fileAlone.FindStringSubmatch(entry); parts != nil {
		example = parts[1] + "::FUNCTION"
	}
	return "", "", errs.Invalid("{RunSpec.Entry} is %.80q", entry).
		Hint("write a file and a function, as in %.80q", cmp.Or(meant(strings.TrimSpace(entry)), example))
}

// Mistyped reports the entry that a one-word shell command such as "train.py:run" was meant to be, or "".
func Mistyped(command string) string {
	command = strings.TrimSpace(command)
	// Without a colon it may be the path of a program.
	if !plainWord.MatchString(command) || !strings.ContainsAny(command, ":#") {
		return ""
	}
	return meant(command)
}

func meant(text string) string {
	if parts := fileMiss.FindStringSubmatch(text); parts != nil {
		return parts[1] + "::" + parts[2]
	}
	if parts := moduleMiss.FindStringSubmatch(text); parts != nil {
		return strings.ReplaceAll(parts[1], ".", "/") + ".py::" + parts[2]
	}
	return ""
}
