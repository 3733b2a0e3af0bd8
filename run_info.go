package gpudev

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// RunStatus is a run's state.
type RunStatus string

// The statuses of a run. The last three are final, except that a run that has
// failed only by [ErrUnconfirmed] succeeds once the release is confirmed.
const (
	RunStarting    RunStatus = "starting"    // waiting for its machine, or uploading
	RunActive      RunStatus = "active"      // running, or having its outputs fetched
	RunInterrupted RunStatus = "interrupted" // not running and not over, with nobody attached; Wait starts it again
	RunUncollected RunStatus = "uncollected" // over, with nobody attached; Wait or Reap collects it
	RunSucceeded   RunStatus = "succeeded"
	RunFailed      RunStatus = "failed"
	RunStopped     RunStatus = "stopped" // on request, or at a limit
)

var runStatuses = []RunStatus{RunStarting, RunActive, RunInterrupted, RunUncollected, RunSucceeded, RunFailed, RunStopped}

func (s RunStatus) ended() bool { return s == RunSucceeded || s == RunFailed || s == RunStopped }

// RunInfo describes a run.
type RunInfo struct {
	ID, Name  string
	Sweep     string // SweepSpec.Name, for a trial
	Status    RunStatus
	Command   string // RunSpec.Command or Entry
	OutputDir string

	SandboxID     string // the latest
	Provider, GPU string
	GPUCount      int
	Attempts      int

	CreatedAt, EndedAt time.Time
	Spent, MaxSpend    USD
}

// Info returns what was last seen of the run.
func (r *Run) Info() RunInfo {
	r.mu.Lock()
	record, seen := r.record, r.seen
	r.mu.Unlock()
	record = r.upToDate(record)
	plan := record.Plan
	info := RunInfo{
		ID: record.ID, Name: record.Name, Sweep: record.Sweep, Status: cmp.Or(seen, statusOf(&record)),
		Command: cmp.Or(plan.Entry, plan.Command), OutputDir: plan.OutputDir, Attempts: len(record.Attempts),
		CreatedAt: record.CreatedAt, EndedAt: record.EndedAt, Spent: usd(r.spent(&record)), MaxSpend: usd(plan.Machine.MaxSpend),
	}
	on := r.hardware(&record)
	info.SandboxID, info.Provider, info.GPU, info.GPUCount = on.Sandbox, on.Provider, on.GPU, on.GPUCount
	return info
}

func (r *Run) hardware(record *runstore.Record) runstore.Hardware {
	if record.Ended() {
		return record.RanOn
	}
	for _, id := range slices.Backward(record.Sandboxes) {
		if entry, err := r.client.journal.Read(id); err == nil {
			return runstore.Hardware{Sandbox: id, Provider: entry.Provider, GPU: entry.GPU, GPUCount: entry.GPUCount}
		}
	}
	return runstore.Hardware{}
}

func statusOf(record *runstore.Record) RunStatus {
	if !record.Ended() {
		if attempt := record.Current(); record.Outcome == nil && (attempt == nil || !attempt.Started) {
			return RunStarting
		}
		return RunActive
	}
	switch cause := outcomeError(record); {
	case cause == nil && problemOf(record) == nil:
		return RunSucceeded
	case errors.Is(cause, ErrCancelled), errors.Is(cause, ErrSpendLimit), errors.Is(cause, ErrExpired):
		return RunStopped
	}
	return RunFailed
}

const lookTimeout = 20 * time.Second

// look finds out what has become of a run that nobody is driving, if it can.
func (r *Run) look(ctx context.Context) {
	if r.ended() || r.folder.Driven() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	status := r.newDriver(attachment{}, nil).unattendedStatus(ctx)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.seen = status
}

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
		if entry, err := r.client.journal.Read(id); err == nil {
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

func (r *Run) spent(record *runstore.Record) money.Micros { return r.usage(record).spent }
