package journal_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

func TestTimeThatWasAddedElsewhereIsBilledAndHeld(t *testing.T) {
	now := time.Now()
	e := journal.Entry{Rate: money.Rate{Hourly: money.FromDollars(1)}, Duration: time.Hour, StartedAt: now.Add(-2 * time.Hour), ExpiresAt: now.Add(3 * time.Hour)}
	assert.Equal(t, money.FromDollars(2), e.Billed(now))
	assert.Equal(t, money.FromDollars(3), e.Held(now))
}

func TestOneMachinesSlowExtensionHoldsUpNoOther(t *testing.T) {
	j := journal.Open(t.TempDir())
	for _, id := range []string{"ab01", "ab02"} {
		unlock, err := j.LockDeadline(t.Context(), id)
		require.NoError(t, err)
		t.Cleanup(unlock)
	}
}
