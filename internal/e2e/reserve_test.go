package e2e

import (
	"context"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state"
)

func TestTheContextEndingWhileQueuedCancelsTheRequest(t *testing.T) {
	r := newRig(t)
	r.sellOut()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	wait := r.reserveInBackground(ctx, gpudev.Spec{})
	r.awaitEvent(gpudev.EventStatus, "(position 1)")
	id := r.running()[0]
	cancel()
	err := wait()
	require.ErrorIs(t, err, context.Canceled)
	assert.ErrorContains(t, err, id[:8])
	r.requireNothingLeft()
}

func TestReadyTimeoutWhileQueuedCancelsTheRequest(t *testing.T) {
	r := newRig(t)
	r.sellOut()
	_, err := r.Reserve(t.Context(), gpudev.Spec{ReadyTimeout: 5 * time.Second})
	require.ErrorIs(t, err, gpudev.ErrTimeout)
	r.requireNothingLeft()
	r.awaitEvent(gpudev.EventEnded, "not ready in time")
	assert.Regexp(t, r.events.all()[0].SandboxID[:8]+".*raise Spec.ReadyTimeout", err.Error())
}

func TestAnEndedContextReservesNothing(t *testing.T) {
	r := newRig(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := r.Reserve(ctx, gpudev.Spec{})
	require.ErrorIs(t, err, context.Canceled)
	assert.Empty(t, r.counts())
}

func TestFailedPollsDoNotFailOrRepeatTheRequest(t *testing.T) {
	r := newRig(t)
	r.sellOut()
	r.failFirst(2, callGet, errScripted)
	wait := r.reserveInBackground(t.Context(), gpudev.Spec{})
	r.await("three polls", func() bool { return r.count(callGet) >= 3 })
	require.NoError(t, r.cloud.SetCapacity("H100-SXM", 1))
	require.NoError(t, wait())
	assert.Equal(t, 1, r.count(callCreate))
}

func TestARefusedKeyWhileQueuedFailsAtOnce(t *testing.T) {
	r := newRig(t)
	r.sellOut()
	r.fail(callGet, gpudev.ErrAuth)
	_, err := r.Reserve(t.Context(), gpudev.Spec{})
	require.ErrorIs(t, err, gpudev.ErrAuth)
	r.requireNothingLeft()
}

func TestTheJournalHasTheRequestBeforeTheProviderDoes(t *testing.T) {
	r := newRig(t)
	proceed := r.hold(callCreate)
	wait := r.reserveInBackground(t.Context(), gpudev.Spec{Name: "early"})
	r.await("the create call", func() bool { return r.count(callCreate) == 1 })
	require.Len(t, r.journaled(), 1)
	assert.Equal(t, gpudev.StatusPending, r.find("early").Info().Status)
	assert.Empty(t, r.reap(), "its owner lives")
	proceed()
	require.NoError(t, wait())
}

func TestALostReplyToTheCreateCallLeavesNothing(t *testing.T) {
	r := newRig(t)
	r.fail(callCreated, errScripted)
	_, err := r.Reserve(t.Context(), gpudev.Spec{})
	require.ErrorIs(t, err, errScripted)
	assert.Equal(t, 1, r.count(callCreate))
	r.requireNothingLeft()
}

func TestARefusedRequestNeedsNoRelease(t *testing.T) {
	r := newRig(t)
	r.fail(callCreate, provider.Refused(gpudev.ErrNoCredit))
	_, err := r.Reserve(t.Context(), gpudev.Spec{})
	require.ErrorIs(t, err, gpudev.ErrNoCredit)
	assert.Zero(t, r.count(callEnd))
	r.requireNothingLeft()
}

func TestNothingIsReservedThatTheJournalCannotRecord(t *testing.T) {
	r := newRig(t)
	require.NoError(t, state.WriteFile(filepath.Join(r.stateDir, "journal", "live"), nil))
	_, err := r.Reserve(t.Context(), gpudev.Spec{})
	require.ErrorContains(t, err, "write the journal")
	assert.Zero(t, r.count(callCreate))
}

func TestAMachineThatFailsToBootIsReleased(t *testing.T) {
	r := newRig(t, &script{machine: func(m *provider.Machine) { m.Status, m.Detail = provider.Failed, "no such image" }})
	_, err := r.Reserve(t.Context(), gpudev.Spec{})
	require.ErrorIs(t, err, gpudev.ErrFailed)
	assert.ErrorContains(t, err, "no such image")
	r.requireNothingLeft()
}

func threeOffers() *script {
	return &script{offers: []provider.Offer{scriptedOffer("H100-SXM", 2), scriptedOffer("H100-SXM", 3), scriptedOffer("H100-SXM", 4)}}
}

func TestATakenOfferIsLeftForTheNext(t *testing.T) {
	r := newRig(t, threeOffers())
	r.failFirst(1, callCreate, provider.Refused(gpudev.ErrNoCapacity))
	r.failFirst(1, callCreated, gpudev.ErrNoCapacity)
	sb := r.reserve(gpudev.Spec{GPU: "h100"})
	assert.Equal(t, gpudev.USD(4), sb.Info().HourlyPrice)
	assert.Equal(t, []string{sb.ID()}, r.running())
	r.awaitEvent(gpudev.EventNotice, "Trying the next offer")
}

func TestNoOtherOfferIsTriedWhileOneMayBeBilling(t *testing.T) {
	r := newRig(t, threeOffers())
	r.setConfirmTimeout(100 * time.Millisecond)
	r.fail(callCreated, gpudev.ErrNoCapacity)
	r.fail(callEnd, errScripted)
	_, err := r.Reserve(t.Context(), gpudev.Spec{GPU: "h100"})
	require.ErrorIs(t, err, gpudev.ErrUnconfirmed)
	assert.Equal(t, 1, r.count(callCreate))
}
