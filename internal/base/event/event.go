// Package event holds the news that the engines post, and prints it for people.
package event

import (
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// Kind has the values of gpudev.EventKind, which documents them.
type Kind string

// The kinds of event.
const (
	Status   Kind = "status"
	Ready    Kind = "ready"
	Ended    Kind = "ended"
	Transfer Kind = "transfer"
	Disk     Kind = "disk"
	Run      Kind = "run"
	Notice   Kind = "notice"
	Warning  Kind = "warning"
)

// Event is a gpudev.Event whose message is still in parts.
type Event struct {
	Time    time.Time
	Kind    Kind
	Message errs.Text

	SandboxID, SandboxName, RunID string
	Elapsed, Took                 time.Duration
	Machine                       string

	Path              string
	Bytes, TotalBytes int64
	Done              bool
}

// Listener hears events. Nil hears none.
type Listener func(Event)

// New makes an event whose message has the format of errs.Sprintf.
func New(kind Kind, format string, args ...any) Event {
	return Event{Kind: kind, Message: errs.Sprintf(format, args...)}
}

// Supersedes reports whether e is later news of the same unfinished transfer.
func (e Event) Supersedes(last Event) bool {
	return last.Kind == Transfer && !last.Done && e.Kind == Transfer && e.SandboxID == last.SandboxID && e.Path == last.Path
}
