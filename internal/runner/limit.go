package runner

import (
	"cmp"
	"context"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

const defaultStopGrace = 30 * time.Second

// awaitLimit returns the limit that is about to end the machine, or nil once ctx has ended.
func awaitLimit(ctx context.Context, machine Machine, record *runstore.Record) error {
	// The deadline can move, so it is read again and again.
	const soonest, latest = 100 * time.Millisecond, time.Second
	var told time.Time // the deadline that the machine is known to go by
	for pause := soonest; wait.Sleep(ctx, pause, nil); {
		entry := machine.Entry()
		left := untilLimit(record, entry)
		if left <= 0 {
			return limitError(record, entry, runscript.Status{})
		}
		// The keeper sees for itself when traffic brings it forward.
		if deadline := entry.WorkDeadline(); deadline.After(told) {
			telling, cancel := context.WithTimeout(ctx, min(left, lookTimeout))
			if machine.Job().StopIn(telling, left) == nil {
				told = deadline
			}
			cancel()
		}
		pause = min(max(untilLimit(record, entry), soonest), latest)
	}
	return nil
}

// margin is such that a longer lifetime cannot bring an attempt's stop nearer.
func margin(record *runstore.Record, entry journal.Entry) time.Duration {
	attempt, full := record.Current(), FetchMargin(entry.Duration, record.Plan.FetchMargin)
	if entry.Hold.Wanted > 0 && record.Plan.LentBy == "" {
		// One that began on the last of a day's money may since have run for hours.
		return max(attempt.Margin, min(full, entry.ExpiresAt.Sub(attempt.ReadyAt)/12))
	}
	return cmp.Or(attempt.Margin, full)
}

// startingMargin is that of the machine's lifetime, or of a tenancy that is shorter. It leaves the command some of the time that is left.
func startingMargin(tenancy runstore.Tenancy, entry journal.Entry, chosen time.Duration) time.Duration {
	lifetime := entry.Duration
	if own := tenancy.Until.Sub(tenancy.Since); own > 0 {
		lifetime = min(own, cmp.Or(lifetime, own))
	}
	margin, left := FetchMargin(lifetime, chosen), workLeft(tenancy, entry)
	if chosen > 0 {
		return min(margin, left-left/10)
	}
	return min(margin, left/2)
}

// untilLimit is how long the current attempt's command may still run.
func untilLimit(record *runstore.Record, entry journal.Entry) time.Duration {
	return workLeft(record.Current().Tenancy, entry) - margin(record, entry)
}

// workLeft is timeLeft, less the time whose money is kept for sending the outputs.
func workLeft(tenancy runstore.Tenancy, entry journal.Entry) time.Duration {
	return min(timeLeft(tenancy, entry), entry.Until(entry.WorkDeadline(), time.Now()))
}

// timeLeft is until the machine's deadline, or until the run's own on a machine that it borrows.
func timeLeft(tenancy runstore.Tenancy, entry journal.Entry) time.Duration {
	left := entry.Left(time.Now())
	if tenancy.Until.IsZero() {
		return left
	}
	return min(left, time.Until(tenancy.Until))
}

// grace leaves half of the time that is left for fetching.
func grace(plan runstore.Plan, left time.Duration) time.Duration {
	return max(min(cmp.Or(plan.StopGrace, defaultStopGrace), left/2), 0)
}

// limitError says which limit stopped a command. status is the keeper's word on that, if it has been asked.
func limitError(record *runstore.Record, entry journal.Entry, status runscript.Status) error {
	early, machine := human.Duration(margin(record, entry)), record.Plan.Machine
	tenancy, atSpendLimit := record.Current().Tenancy, entry.EndsAtSpendLimit() || status.MachineSpent || entry.WorkDeadline().Before(entry.ExpiresAt)
	switch lent := record.Plan.LentBy; {
	case status.OwnSpent:
		atSpendLimit = true
	case lent != "" && !status.MachineSpent && timeLeft(tenancy, entry) < entry.Until(entry.WorkDeadline(), time.Now()):
		atSpendLimit = tenancy.AtSpendLimit
	case entry.CutBy() != "":
		return errs.Errorf("the command was stopped %s before its machine's end, to fetch its outputs: %w", early, sandbox.LimitReached(entry))
	case atSpendLimit && (lent == runstore.BySweep || record.Plan.SpendCeiling > 0):
		return errs.Errorf("%w: the command was stopped %s before its part of the sweep's money ran out, to fetch its outputs", errs.ErrSpendLimit, early).
			Hint("raise {SweepSpec.MaxSpend} to run longer")
	case lent != "":
		machine.MaxSpend, machine.Duration = entry.MaxSpend, entry.Duration
	}
	if atSpendLimit && entry.Rate.BillsTraffic() {
		return errs.Errorf("%w: the command was stopped before %v ran out, to fetch its outputs. The machine's traffic has cost %v", errs.ErrSpendLimit,
			machine.MaxSpend, entry.Rate.Upfront+entry.Traffic.Cost).Hint("raise {Spec.MaxSpend} to run longer")
	}
	if atSpendLimit {
		return errs.Errorf("%w: the command was stopped %s before %v ran out, to fetch its outputs", errs.ErrSpendLimit, early, machine.MaxSpend).
			Hint("raise {Spec.MaxSpend} to run longer")
	}
	return errs.Errorf("%w: the command was stopped %s before its %s ran out, to fetch its outputs", errs.ErrExpired, early, human.Duration(machine.Duration)).
		Hint("set a longer {Spec.Duration}")
}

// Extended tells a run's machine of its later deadline, since the run may have no driver to do that.
func (r *Runner) Extended(ctx context.Context, sandboxID string) {
	runs, _ := r.Stored(true) // a run that cannot be read keeps its earlier stop
	for _, run := range runs {
		record := run.Record()
		if phaseOf(&record) != running || record.Current().Sandbox != sandboxID {
			continue
		}
		machine, err := r.source.Find(sandboxID)
		if err == nil {
			// The deadline has moved already, so a machine that does not answer must not hold the caller up.
			telling, cancel := context.WithTimeout(ctx, lookTimeout)
			err = run.seat(&record, machine).Job().StopIn(telling, untilLimit(&record, machine.Entry()))
			cancel()
		}
		if err != nil {
			run.emit(event.Warning, "%s may still be stopped at its earlier limit, unless somebody is attached: %v", run.title(), err)
		}
	}
}

// FetchMargin is how long before the end of a lifetime a command is stopped. chosen is RunSpec.FetchMargin.
func FetchMargin(lifetime, chosen time.Duration) time.Duration {
	if chosen > 0 {
		return min(chosen, lifetime*9/10)
	}
	return min(max(lifetime/12, min(lifetime/2, 15*time.Second)), 5*time.Minute)
}
