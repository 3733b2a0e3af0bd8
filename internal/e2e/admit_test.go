package e2e

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider"
)

func (r *rig) setLimits(limits gpudev.Limits) {
	r.t.Helper()
	require.NoError(r.t, r.SetLimits(r.t.Context(), limits))
}

func (r *rig) limits() gpudev.LimitStatus {
	r.t.Helper()
	status, err := r.Limits(r.t.Context())
	require.NoError(r.t, err)
	return status
}

func lifetimeOf(sb *gpudev.Sandbox) time.Duration {
	return sb.Info().ExpiresAt.Sub(sb.Info().StartedAt).Round(time.Minute)
}

func TestASandboxGetsWhatTheDaysLimitHasLeft(t *testing.T) {
	r := newRig(t)
	r.setLimits(gpudev.Limits{Day: 10})
	first := r.reserve(gpudev.Spec{})
	second := r.reserve(gpudev.Spec{})
	assert.Equal(t, 8*time.Hour, lifetimeOf(first))
	assert.Equal(t, 2*time.Hour, lifetimeOf(second))
	r.awaitEvent(gpudev.EventWarning, "The limits pay for only")

	created := r.count(callCreate)
	_, err := r.client(gpudev.Config{}).Reserve(t.Context(), gpudev.Spec{Duration: time.Hour})
	require.ErrorIs(t, err, gpudev.ErrSpendLimit)
	assert.Regexp(t, `\$\S+ is spent, \$\S+ is held by 2 live machines .* resets on`, err.Error())
	assert.Equal(t, created, r.count(callCreate))
	assert.ErrorIs(t, second.Extend(t.Context(), time.Hour), gpudev.ErrSpendLimit)
	assert.Equal(t, 2*time.Hour, lifetimeOf(second))

	require.NoError(t, first.Cancel())
	require.NoError(t, second.Extend(t.Context(), time.Hour))
	assert.Equal(t, 3*time.Hour, lifetimeOf(second))
	assert.InDelta(t, 3, float64(r.limits().Day.Held), 0.1)
}

func TestASandboxThatTheLimitEndsSaysSo(t *testing.T) {
	r := newRig(t, &script{offers: []provider.Offer{scriptedOffer("H100-SXM", 3600)}})
	r.setLimits(gpudev.Limits{Month: 2})
	sb, err := r.Reserve(t.Context(), gpudev.Spec{NoWait: true})
	if err == nil { // else it was over even sooner
		r.awaitEnd(sb, gpudev.ErrSpendLimit)
		err = sb.Err()
	}
	assert.ErrorContains(t, err, "month's limit")
}

func TestALimitBindsASandboxFromBeforeIt(t *testing.T) {
	r := newRig(t)
	sb := r.reserve(gpudev.Spec{Duration: 4 * time.Hour})
	r.setLimits(gpudev.Limits{Day: 5.5})
	assert.ErrorIs(t, sb.Extend(t.Context(), 2*time.Hour), gpudev.ErrSpendLimit)
	require.NoError(t, sb.Extend(t.Context(), time.Hour))
	r.setLimits(gpudev.Limits{})
	require.NoError(t, sb.Extend(t.Context(), 2*time.Hour))
	assert.Equal(t, 7*time.Hour, lifetimeOf(sb))
}

func TestAnExtensionThatIsRefusedHoldsNothing(t *testing.T) {
	r := newRig(t)
	r.setLimits(gpudev.Limits{Day: 10})
	sb := r.reserve(gpudev.Spec{Duration: time.Hour})
	r.fail(callExtend, provider.Refused(errScripted))
	require.ErrorIs(t, sb.Extend(t.Context(), 4*time.Hour), errScripted)
	assert.InDelta(t, 1, float64(r.limits().Day.Held), 0.1)
	r.fail(callExtend, errScripted) // it may yet happen
	require.ErrorIs(t, sb.Extend(t.Context(), 4*time.Hour), errScripted)
	assert.InDelta(t, 5, float64(r.limits().Day.Held), 0.1)
}

func TestWhatNoDollarLimitCanBindIsRefused(t *testing.T) {
	unpriced := provider.Offer{Key: "x", GPU: "H100-SXM", GPUCount: 1, Available: 1}
	for name, s := range map[string]*script{
		"an unknown price":                 {offers: []provider.Offer{unpriced}},
		"a machine that cannot end itself": {traits: func(traits *provider.Traits) { traits.Expiry = provider.ExpiryByClient }},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, s)
			r.setLimits(gpudev.Limits{Month: 100})
			_, err := r.Reserve(t.Context(), gpudev.Spec{})
			require.ErrorIs(t, err, errors.ErrUnsupported)
			assert.Zero(t, r.count(callCreate))
			r.setLimits(gpudev.Limits{GPUs: 1})
			r.reserve(gpudev.Spec{})
		})
	}
}

func TestAnotherStateFoldersSandboxIsNotExtendedUnderADollarLimit(t *testing.T) {
	r := newRig(t)
	id := r.reserve(gpudev.Spec{}).ID()
	stranger := r.stranger()
	require.NoError(t, stranger.SetLimits(t.Context(), gpudev.Limits{Day: 100}))
	sb, err := stranger.Get(t.Context(), id)
	require.NoError(t, err)
	assert.ErrorIs(t, sb.Extend(t.Context(), time.Hour), errors.ErrUnsupported)
}

func TestASandboxPastTheGPULimitWaits(t *testing.T) {
	r := newRig(t)
	r.setLimits(gpudev.Limits{GPUs: 2})
	_, err := r.Reserve(t.Context(), gpudev.Spec{GPUCount: 4})
	require.ErrorIs(t, err, gpudev.ErrInvalid)

	first := r.reserve(gpudev.Spec{GPUCount: 2})
	_, err = r.client(gpudev.Config{}).Reserve(t.Context(), gpudev.Spec{ReadyTimeout: 200 * time.Millisecond})
	require.ErrorIs(t, err, gpudev.ErrTimeout)

	ctx, cancel := context.WithCancel(t.Context())
	given := r.reserveInBackground(ctx, gpudev.Spec{})
	r.awaitEvent(gpudev.EventNotice, "Waiting for 1 GPU: the limit is 2, with 2 in use")
	second := r.reserveInBackground(t.Context(), gpudev.Spec{GPUCount: 2})
	r.awaitEvent(gpudev.EventNotice, "Waiting for 2 GPUs")
	cancel()
	require.ErrorIs(t, given(), context.Canceled)
	assert.Equal(t, 1, r.count(callCreate))

	require.NoError(t, first.Cancel())
	require.NoError(t, second())
	assert.Equal(t, 2, r.limits().GPUs)
}

func TestBadLimitsChangeNothing(t *testing.T) {
	r := newRig(t)
	r.setLimits(gpudev.Limits{Day: 5})
	for _, bad := range []gpudev.Limits{{Day: -1}, {Month: 1e-9}, {Month: 1e12}, {GPUs: -1}} {
		assert.ErrorIs(t, r.SetLimits(t.Context(), bad), gpudev.ErrInvalid)
	}
	assert.Equal(t, gpudev.Limits{Day: 5}, r.limits().Limits)
}

func TestAMachineThatWentUnseenHoldsNothingBack(t *testing.T) {
	r := newRig(t)
	r.setLimits(gpudev.Limits{Day: 10})
	sb := r.reserve(gpudev.Spec{Duration: time.Hour}) // and so its client has only just reaped
	goUnseen := func() {
		other := r.client(gpudev.Config{})
		left, err := other.Reserve(t.Context(), gpudev.Spec{Detach: true, Spot: true, Duration: 7 * time.Hour})
		require.NoError(t, err)
		require.NoError(t, other.Close())
		require.NoError(t, r.cloud.Preempt(left.ID()))
	}
	goUnseen()
	next := r.reserve(gpudev.Spec{})
	assert.Equal(t, 8*time.Hour, lifetimeOf(next))
	require.NoError(t, next.Cancel())
	goUnseen()
	assert.NoError(t, sb.Extend(t.Context(), 8*time.Hour))
}

func TestAQuoteSaysWhatTheLimitsPayFor(t *testing.T) {
	r := newRig(t)
	paidFor := func() time.Duration {
		quote, err := r.Quote(t.Context(), gpudev.Spec{})
		require.NoError(t, err)
		assert.Equal(t, 8*time.Hour, quote.Duration)
		return quote.PaidFor.Round(time.Minute)
	}
	assert.Equal(t, 8*time.Hour, paidFor())
	r.setLimits(gpudev.Limits{Day: 3})
	assert.Equal(t, 3*time.Hour, paidFor())
	r.reserve(gpudev.Spec{})
	assert.Zero(t, paidFor())
	r.setLimits(gpudev.Limits{Day: 1e-6})
	_, err := r.Quote(t.Context(), gpudev.Spec{})
	assert.ErrorIs(t, err, gpudev.ErrSpendLimit)
}
