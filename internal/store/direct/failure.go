package direct

import (
	"regexp"
	"syscall"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// failure is why the script did not get to its end.
type failure struct {
	Kind  failureKind `json:"kind"`
	Text  string      `json:"text"`
	Path  []byte      `json:"path"`
	Piece int         `json:"piece"` // which of that file's is damaged
}

type failureKind string

const (
	unreachable failureKind = "unreachable" // the first request failed
	network     failureKind = "network"
	refused     failureKind = "refused" // as an expired URL is
	damaged     failureKind = "damaged"
	full        failureKind = "full"
	invalid     failureKind = "invalid"
	// The script does not say these two itself.
	noPython failureKind = "no python"
	died     failureKind = "died"
)

func (f *failure) Error() string { return string(f.Kind) }

func (f *failure) mayPass() bool {
	return f.Kind == network || f.Kind == refused || f.Kind == died || f.Kind == damaged
}

// plainWords has no room for a URL, or for a terminal's control codes.
var plainWords = regexp.MustCompile(`^[\w ,.'()-]*(/[a-z ]+)?$`)

func (f *failure) explain(bucket string) error {
	text := f.Text
	if len(text) > 200 || !plainWords.MatchString(text) {
		text = "no cause is known"
	}
	what := errs.Plain("the folder")
	if len(f.Path) > 0 {
		what = errs.Sprintf("%.200q", f.Path)
	}
	switch f.Kind {
	case noPython:
		return &UnusableError{Reason: "has no python3 of version 3.6 or later"}
	case died:
		return &UnusableError{Reason: "keeps ending the python3 that copies them"}
	case unreachable, network, refused, damaged:
		return &UnusableError{Reason: "cannot use " + bucket + " (" + text + ")"}
	case full:
		return errs.OfKind(syscall.ENOSPC, "the sandbox's disk is full (%v: %s)", what, text).Hint("free some space, or ask for a larger disk")
	case invalid:
		return errs.Invalid("%v: %s", what, text)
	}
	return errs.Errorf("%v: %s", what, text)
}
