package sandbox

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// metered has a limit of $9, an hour to live at $1, and traffic that was last counted at its start.
func metered(start time.Time) journal.Entry {
	return journal.Entry{
		Rate: money.Rate{Hourly: money.FromDollars(1), In: 1}, MaxSpend: money.FromDollars(9), Spared: true,
		StartedAt: start, ExpiresAt: start.Add(time.Hour), Traffic: journal.Traffic{CountedAt: start},
	}
}

func TestABillThatMayStillLagDoesNotSettleAnUnwatchedMachine(t *testing.T) {
	start := time.Now()
	for after, want := range map[time.Duration]float64{time.Minute: 9, billLag + time.Minute: 3} {
		entry := metered(start)
		now := entry.ExpiresAt.Add(after)
		entry.MeteredTo = now // as every write to a running entry has it
		countBill(&entry, money.FromDollars(2), now)
		entry.EndedAt, entry.End, entry.Released = entry.ExpiresAt, &journal.End{Time: now}, true
		assert.Equal(t, money.FromDollars(want), entry.Spent(now), after)
	}
}
