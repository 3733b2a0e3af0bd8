package osdc_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/osdc/osdctest"
)

func TestExtendIsSeenOnceAndLeavesTheReservationRunning(t *testing.T) {
	r := start(t, osdctest.Config{})
	sb := r.reserve(gpudev.Spec{Duration: time.Hour})
	before := sb.Info().ExpiresAt
	r.fail("extend_reservation", 1, osdctest.LoseReply)
	require.NoError(t, sb.Extend(t.Context(), 90*time.Minute))
	assert.WithinDuration(t, before.Add(90*time.Minute), sb.Info().ExpiresAt, time.Millisecond)
	assert.Len(t, r.Calls("extend_reservation"), 1)
	assert.Equal(t, "active", r.Item(sb.ID()).Text("status"))

	for range 2 { // the second refusal changes no text
		assert.ErrorContains(t, sb.Extend(t.Context(), 47*time.Hour), "beyond 48 hours total")
	}
	assert.NoError(t, sb.Extend(t.Context(), time.Hour), "an old refusal is not this one's")
}

func TestAddUserIsSeenAndLeavesTheReservationRunning(t *testing.T) {
	r := start(t, osdctest.Config{})
	sb := r.reserve(gpudev.Spec{})
	for range 2 {
		assert.ErrorContains(t, sb.AddUser(t.Context(), osdctest.KeylessUser), "has public SSH keys")
	}
	require.NoError(t, sb.AddUser(t.Context(), "hubot"))
	assert.Equal(t, []any{"hubot"}, r.Item(sb.ID())["secondary_users"])
	assert.Equal(t, "active", r.Item(sb.ID()).Text("status"))
}

func TestAnActionWithoutAnEffectIsNoSuccess(t *testing.T) {
	r := start(t, osdctest.Config{})
	r.Pace.Answer = time.Second
	r.client = r.Client(gpudev.Config{})
	sb := r.reserve(gpudev.Spec{})
	r.fail("extend_reservation", 1, osdctest.LoseRequest)
	assert.ErrorContains(t, sb.Extend(t.Context(), time.Hour), "may still take effect")
	assert.Len(t, r.Calls("extend_reservation"), 1)
}

// limited reserves an hour of a sandbox whose MaxSpend pays for about three.
func (r *rig) limited() (sb *gpudev.Sandbox, limit time.Time) {
	sb = r.reserve(gpudev.Spec{Duration: time.Hour, MaxSpend: 3})
	return sb, sb.Info().StartedAt.Add(3*time.Hour - r.Pace.ExpiryLag)
}

var dollarAnHour = osdctest.Config{Prices: map[string]float64{"h100": 1}}

func TestAnExtendDeliveredTwiceIsTakenBackToTheSpendLimit(t *testing.T) {
	r := start(t, dollarAnHour)
	sb, limit := r.limited()
	require.NoError(t, sb.Extend(t.Context(), 90*time.Minute))
	r.redeliver(r.Calls("extend_reservation")[0])

	other, err := r.Client(gpudev.Config{StateDir: r.stateDir}).Get(t.Context(), sb.ID())
	require.NoError(t, err)
	for _, handle := range []*gpudev.Sandbox{sb, other} {
		info, err := handle.Refresh(t.Context())
		require.NoError(t, err)
		assert.WithinDuration(t, limit, info.ExpiresAt, time.Second)
	}
	r.eventually(func() bool { return r.Item(sb.ID()).Number("duration_hours") < 3 })
	r.Quiesce()
	assert.InDelta(t, 3, r.Item(sb.ID()).Number("duration_hours"), 0.001)
	assert.Len(t, r.Calls("extend_reservation"), 2, "it is shortened once")
}

func TestExtendCountsTheTimeThatADuplicateHasAdded(t *testing.T) {
	r := start(t, dollarAnHour)
	sb, _ := r.limited()
	require.NoError(t, sb.Extend(t.Context(), 45*time.Minute))
	r.redeliver(r.Calls("extend_reservation")[0])
	require.ErrorIs(t, sb.Extend(t.Context(), time.Hour), gpudev.ErrSpendLimit)
	assert.NoError(t, sb.Extend(t.Context(), 20*time.Minute))
}

func TestAPodEndsAtItsSpendLimitWithNoClientThoughTheServerGrantsMore(t *testing.T) {
	r := start(t, osdctest.Config{Prices: map[string]float64{"h100": 3600}})
	id := r.reserve(gpudev.Spec{MaxSpend: 20, Detach: true}).ID()
	require.NoError(t, r.client.Close())
	later := osdctest.Stamp(time.Now().Add(time.Hour))
	r.Put(osdctest.Prod, id, osdctest.Item{"launched_at": later, "expires_at": later})
	r.await(id, "cancelled")
	assert.Empty(t, r.Calls("cancellation"), "no client sent it")
}

func TestExtendMovesTheServersDeadlineWhileSSHIsDown(t *testing.T) {
	r := start(t, osdctest.Config{})
	sb := r.reserve(gpudev.Spec{Duration: time.Hour})
	r.RefuseNewConnections(sb.ID())
	r.DropConnections(sb.ID())
	other, err := r.Client(gpudev.Config{}).Get(t.Context(), sb.ID())
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	require.NoError(t, other.Extend(ctx, time.Hour), "a handle that has never logged in")
	require.NoError(t, sb.Extend(ctx, time.Hour), "one that has lost its connection")
	assert.InDelta(t, 3, r.Item(sb.ID()).Number("duration_hours"), 0.001)
}

func TestExtendWaitsUntilAQueuedRequestIsActive(t *testing.T) {
	r := start(t, noSSH)
	r.SetCapacity(osdctest.Prod, "h100", 0)
	sb := r.request(gpudev.Spec{Duration: time.Hour}, "queued")
	extended := inBackground(func() error { return sb.Extend(t.Context(), time.Hour) })
	r.SetCapacity(osdctest.Prod, "h100", 8)
	require.NoError(t, <-extended)
	assert.InDelta(t, 2, r.Item(sb.ID()).Number("duration_hours"), 0.001)
}
