package runner

import (
	"context"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// awaitLimit returns the limit that is about to end the machine, or nil once ctx has ended.
func awaitLimit(ctx context.Context, machine Machine, plan runstore.Plan) error {
	// The deadline can move, so it is read again and again.
	const soonest, latest = 100 * time.Millisecond, time.Second
	for pause := soonest; wait.Sleep(ctx, pause, nil); {
		entry := machine.Entry()
		if limit := limitReached(entry, plan, time.Now()); limit != nil {
			return limit
		}
		pause = min(max(time.Until(entry.ExpiresAt)-fetchMargin(entry.Duration, plan.FetchMargin), soonest), latest)
	}
	return nil
}

// limitReached is nil until it is time to stop the command and fetch its outputs.
func limitReached(entry journal.Entry, plan runstore.Plan, now time.Time) error {
	margin := fetchMargin(entry.Duration, plan.FetchMargin)
	switch {
	case !entry.Overdue(now.Add(margin)):
		return nil
	case entry.EndsAtSpendLimit():
		return errs.Errorf("%w: the command was stopped %s before %v ran out, to fetch its outputs", errs.ErrSpendLimit, human.Duration(margin), plan.Machine.MaxSpend).
			Hint("raise {Spec.MaxSpend} to run longer")
	}
	return errs.Errorf("%w: the command was stopped %s before its %s ran out, to fetch its outputs", errs.ErrExpired, human.Duration(margin), human.Duration(plan.Machine.Duration)).
		Hint("set a longer {Spec.Duration}")
}

func fetchMargin(lifetime, chosen time.Duration) time.Duration {
	if chosen > 0 {
		return min(chosen, lifetime*9/10)
	}
	// A command may take five seconds to die.
	return min(max(lifetime/12, min(lifetime/2, 15*time.Second)), 5*time.Minute)
}
