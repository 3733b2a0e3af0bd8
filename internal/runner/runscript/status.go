package runscript

import "strings"

// State is how far a job has got.
type State string

// The states of a job.
const (
	Absent    State = "absent"    // it was never started
	Running   State = "running"   // also while it is being stopped
	Succeeded State = "succeeded" // it exited with 0, unasked
	Over      State = "over"      // it ended in any other way, unasked
	Killed    State = "killed"    // its end was asked for
)

// Status is what a machine knows of its job. The times are Unix nanoseconds by
// the machine's clock for files, or 0 for none. Where only seconds are known,
// StoppedAt is rounded up and the others down.
type Status struct {
	State          State
	AtLimit        bool  // the keeper's stop came first
	Metrics, Order int64 // the sizes of those files

	StartedAt, EndedAt int64
	// StoppedAt is later than every write from before the stop, and no later than any write after TERM.
	StoppedAt int64
	// KilledAt is when the command was cut short: by a stop's KILL, by a signal
	// that no stop sent, or with its machine, for which the last heartbeat stands.
	KilledAt int64
}

// ParseStatus reads what PrintStatus or PrintKept printed.
func ParseStatus(text string) (Status, error) {
	return Status{State: State(strings.TrimSpace(text))}, nil
}
