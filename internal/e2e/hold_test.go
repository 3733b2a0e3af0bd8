package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/lifecycle"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// reserveHeld asks the engine for a machine of up to a day, as an attended run does.
func (r *rig) reserveHeld(maxSpend float64) *sandbox.Sandbox {
	r.t.Helper()
	group := lifecycle.New(nil)
	manager, err := sandbox.NewManager(sandbox.Config{StateDir: r.stateDir, Providers: []provider.Handle{provider.Handle(r.providers[0])}}, group)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { assert.NoError(r.t, group.Shutdown(manager.ReleaseAll, manager.Close)) })
	s, err := manager.Reserve(r.t.Context(), r.t.Context(), sandbox.Spec{
		MachineSpec: journal.MachineSpec{Duration: 24 * time.Hour, MaxSpend: money.FromDollars(maxSpend)}, SpendCeiling: money.FromDollars(100), HoldFor: time.Hour,
	})
	require.NoError(r.t, err)
	return s
}

// age moves a machine's meter on, and has the handle see that.
func (r *rig) age(s *sandbox.Sandbox, to time.Duration) {
	r.t.Helper()
	_, err := journal.Open(r.stateDir).Update(s.ID(), func(e *journal.Entry) error {
		e.MeteredTo, e.Boot = e.StartedAt.Add(to), ""
		return nil
	})
	require.NoError(r.t, err)
	require.NoError(r.t, s.Refresh(r.t.Context()))
	for range 4 { // its own may be asleep for half a minute
		go s.KeepHolding(r.t.Context())
	}
}

func (r *rig) awaitLifetime(s *sandbox.Sandbox, least time.Duration) time.Duration {
	r.t.Helper()
	lifetime := func() time.Duration { return s.State().Entry.ExpiresAt.Sub(s.State().Entry.StartedAt) }
	r.await("the deadline has moved", func() bool { return lifetime() > least-3*time.Second })
	return lifetime().Round(time.Minute)
}

func TestAHoldIsRenewedUntilTheLimitIsUsedUp(t *testing.T) {
	r := newRig(t, &script{rented: true})
	r.setLimits(gpudev.Limits{Month: 2.5})
	s := r.reserveHeld(0)
	assert.Equal(t, time.Hour, s.State().Entry.Duration)

	r.failFirst(2, callExtend, errScripted)
	r.age(s, 55*time.Minute)
	lifetime := r.awaitLifetime(s, 115*time.Minute)
	assert.Less(t, lifetime, 120*time.Minute, "a repeat books and extends nothing twice")
	assert.InDelta(t, lifetime.Seconds(), s.State().Entry.Duration.Seconds(), 60)

	r.age(s, 110*time.Minute)
	assert.InDelta(t, 150, r.awaitLifetime(s, 150*time.Minute).Minutes(), 0.05)
	assert.ErrorContains(t, sandbox.LimitReached(s.State().Entry), "what was left of the month's limit")
}

func TestASandboxThatIsLeftHoldsAllThatItCan(t *testing.T) {
	r := newRig(t)
	r.setLimits(gpudev.Limits{Month: 5})
	s := r.reserveHeld(0)
	r.failFirst(1, callExtend, errScripted)
	require.ErrorIs(t, s.HoldAll(t.Context()), errScripted)
	assert.Equal(t, time.Hour, s.State().Entry.Hold.Step, "it can still be renewed")
	require.NoError(t, s.HoldAll(t.Context()))
	assert.Equal(t, 5*time.Hour, r.awaitLifetime(s, 5*time.Hour))
	assert.Zero(t, s.State().Entry.Hold.Step)
}

func TestProlongingAHeldSandboxRaisesOnlyItsOwnLimit(t *testing.T) {
	r := newRig(t)
	r.setLimits(gpudev.Limits{Month: 5})
	s := r.reserveHeld(2)
	require.NoError(t, s.Prolong(t.Context(), 6*time.Hour))
	entry := s.State().Entry
	assert.Less(t, entry.Duration, 70*time.Minute)
	assert.Equal(t, 8*time.Hour, entry.Unheld().Duration.Round(time.Minute))
	assert.Equal(t, money.FromDollars(8), entry.Unheld().MaxSpend)

	require.NoError(t, s.HoldAll(t.Context()))
	require.NoError(t, s.Prolong(t.Context(), time.Hour))
	assert.Equal(t, 5*time.Hour, r.awaitLifetime(s, 5*time.Hour))
}

func TestAProviderThatExtendsSlowlyHoldsAllAtOnce(t *testing.T) {
	r := newRig(t, &script{traits: func(traits *provider.Traits) { traits.SlowExtend = true }})
	r.setLimits(gpudev.Limits{Month: 50})
	assert.Equal(t, 24*time.Hour, r.reserveHeld(0).State().Entry.Duration)
}
