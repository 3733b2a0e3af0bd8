package conformance

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// A run begins on the last of the day's money, so that its renewal is due as soon as there is more.
func aRunsHoldIsRenewed(t *testing.T, b *bench) {
	run := gpudev.RunSpec{Spec: b.Spec, Command: atTheGate}
	run.Spec.MaxSpend, run.Spec.Duration = 0, 0
	if b.Billing == nil || !b.Extend || b.FixedLimit || !b.Detach || b.price(t, run.Spec) == 0 {
		t.Log("it needs a price, a deadline that moves, and a stand-in on which to spend it")
		return
	}
	brief := run.Spec
	brief.Duration = 5 * time.Minute
	quote, err := b.client.Quote(t.Context(), brief)
	require.NoError(t, err)
	require.NoError(t, b.client.SetLimits(t.Context(), gpudev.Limits{Day: quote.MaxCost}))
	s := b.startSweep(t, gpudev.SweepSpec{Run: run, Trials: numbered(1)})
	defer s.stop()
	s.await("the command runs", func() bool { return len(s.places()) == 1 })

	require.NoError(t, b.client.SetLimits(t.Context(), gpudev.Limits{Day: 1000}))
	id := s.machines()[0].ID()
	var entry journal.Entry
	s.await("it has most of an hour", func() bool {
		entry, err = journal.Open(b.stateDir).Read(id)
		return err == nil && entry.Until(entry.WorkDeadline(), time.Now()) > 45*time.Minute
	})
	assert.Less(t, entry.Left(time.Now()), 2*time.Hour)
	assert.Less(t, entry.Worst(), money.FromDollars(100))
	s.openGates()
	_, err = s.wait()
	require.NoError(t, err)
}
