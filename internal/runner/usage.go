package runner

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// usage is what a run's sandboxes have taken of its limits.
type usage struct {
	spent money.Micros
	// committed counts a sandbox whose end is not confirmed at its worst case.
	committed money.Micros
	time      time.Duration
}

func (r *Run) usage(record *runstore.Record) usage {
	var total usage
	now := time.Now()
	for _, id := range record.Sandboxes {
		// A request that was refused has no entry.
		if entry, err := r.runner.source.Entry(id); err == nil {
			total.add(entry, now)
		}
	}
	// The journal forgets old sandboxes.
	total.spent, total.committed = max(total.spent, record.Spent), max(total.committed, record.Spent)
	return total
}

func (u *usage) add(entry journal.Entry, now time.Time) {
	spent := entry.Spent(now)
	u.spent += spent
	if !entry.Released {
		spent = max(spent, entry.Rate.Worst(entry.Duration))
	}
	u.committed += spent
	if !entry.StartedAt.IsZero() {
		u.time += cmp.Or(entry.EndedAt, now).Sub(entry.StartedAt)
	}
}

// Committed is the most that the run's sandboxes so far can cost.
func (r *Run) Committed() money.Micros {
	record := r.Record()
	return r.usage(&record).committed
}

func (r *Run) hardware(record *runstore.Record) runstore.Hardware {
	if record.Ended() {
		return record.RanOn
	}
	for _, id := range slices.Backward(record.Sandboxes) {
		if entry, err := r.runner.source.Entry(id); err == nil {
			return runstore.Hardware{Sandbox: id, Provider: entry.Provider, GPU: entry.GPU, GPUCount: entry.GPUCount}
		}
	}
	return runstore.Hardware{}
}
