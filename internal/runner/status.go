package runner

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// Status has the values of gpudev.RunStatus, which documents them.
type Status string

// The statuses of a run.
const (
	Starting    Status = "starting"
	Active      Status = "active"
	Interrupted Status = "interrupted"
	Uncollected Status = "uncollected"
	Succeeded   Status = "succeeded"
	Failed      Status = "failed"
	Stopped     Status = "stopped"
)

var statuses = []Status{Starting, Active, Interrupted, Uncollected, Succeeded, Failed, Stopped}

// Ended reports whether the status is a final one.
func (s Status) Ended() bool { return s == Succeeded || s == Failed || s == Stopped }

// Info is what was last seen of a run.
type Info struct {
	Record   runstore.Record
	Status   Status
	Spent    money.Micros
	Took     time.Duration
	Hardware runstore.Hardware
}

// Info asks no provider: see Look.
func (r *Run) Info() Info {
	record, seen := r.snapshot()
	return Info{Record: record, Status: cmp.Or(seen, statusOf(&record)), Spent: r.usage(&record).spent, Took: r.took(&record), Hardware: r.hardware(&record)}
}

// statusOf is the status of a run that has a driver, or needs none.
func statusOf(record *runstore.Record) Status {
	switch phase, cause := phaseOf(record), outcomeError(record); {
	case phase == needsMachine, phase == needsStart:
		return Starting
	case phase != ended:
		return Active
	case record.Outcome.Early && problemOf(record) == nil:
		return Stopped
	case cause == nil && problemOf(record) == nil:
		return Succeeded
	case errors.Is(cause, errs.ErrCancelled), errors.Is(cause, errs.ErrSpendLimit), errors.Is(cause, errs.ErrExpired):
		return Stopped
	}
	return Failed
}

// Look finds out what has become of a run that nobody is driving, if it can. It needs no lock, and changes nothing.
func (r *Run) Look(ctx context.Context) {
	record := r.Record()
	if record.Ended() || r.folder.Driven() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	status := r.unattendedStatus(ctx, &record)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.seen = status
}

func (r *Run) unattendedStatus(ctx context.Context, record *runstore.Record) Status {
	phase := phaseOf(record)
	switch {
	case phase > running || r.folder.StopRequested():
		return Uncollected
	case phase == needsMachine && record.Submitted && len(record.Attempts) == 0:
		return Starting
	case phase == needsMachine:
		return Interrupted
	}
	machine, err := r.currentMachine(ctx, record)
	switch {
	case errors.Is(err, errForgotten):
		return Uncollected
	case err != nil:
		return Active
	}
	status, _ := machine.Job().Status(ctx)
	state := status.State
	switch end := machine.Err(); {
	case end != nil && r.isStaged(ctx, record):
		return Uncollected
	case replaceable(record, end, machine.Owned()), state == runscript.Absent && phase == needsStart:
		return Interrupted
	case end == nil && (state == "" || state == runscript.Running) && untilLimit(record, machine.Entry()) > 0:
		return Active
	}
	return Uncollected
}
