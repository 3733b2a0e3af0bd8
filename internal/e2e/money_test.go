package e2e

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider"
)

func TestMaxSpendLeavesRoomForTheBillingStepAndTheShutdown(t *testing.T) {
	offer := scriptedOffer("H100-SXM", 6)
	offer.Rate.Step, offer.Rate.Lag = time.Minute, 30*time.Second
	r := newRig(t, &script{offers: []provider.Offer{offer}})
	spec := gpudev.Spec{MaxSpend: 1.05} // ten and a half minutes
	quote, err := r.Quote(t.Context(), spec)
	require.NoError(t, err)
	assert.Equal(t, 9*time.Minute+30*time.Second, quote.Duration)
	assert.Equal(t, gpudev.USD(1), quote.MaxCost)

	info := r.reserve(spec).Info()
	assert.Equal(t, quote.Duration, info.ExpiresAt.Sub(info.StartedAt))
	assert.Equal(t, gpudev.USD(1.05), info.MaxSpend)
	assert.Equal(t, gpudev.USD(0.1), info.Spent, "the first minute")
}

func TestASpendLimitHoldsWithoutTheClient(t *testing.T) {
	r := newRig(t, &script{offers: []provider.Offer{scriptedOffer("H100-SXM", 3600)}})
	sb := r.reserve(gpudev.Spec{MaxSpend: 2, Detach: true, NoWait: true})
	require.NoError(t, r.Close())
	r.awaitNothingRunning()
	later := r.find(sb.ID())
	r.awaitEnd(later, gpudev.ErrSpendLimit)
	assert.Equal(t, gpudev.StatusExpired, later.Info().Status)
	assert.Equal(t, gpudev.USD(2), later.Info().Spent)
}

func TestALimitIsRefusedWhereItCannotHold(t *testing.T) {
	unpriced, hourly := scriptedOffer("H200", 0), scriptedOffer("MI300X", 2)
	unpriced.Priced, hourly.Rate.Minimum = false, time.Hour
	r := newRig(t, &script{offers: []provider.Offer{unpriced, hourly}})
	for _, spec := range []gpudev.Spec{{GPU: "h200", MaxSpend: 5}, {GPU: "h200", MaxHourlyPrice: 5}} {
		_, err := r.Reserve(t.Context(), spec)
		require.ErrorIs(t, err, errors.ErrUnsupported)
		assert.ErrorContains(t, err, "price of H200 is unknown")
	}
	_, err := r.Reserve(t.Context(), gpudev.Spec{GPU: "mi300x", MaxSpend: 1.5})
	require.ErrorIs(t, err, gpudev.ErrSpendLimit)
	assert.ErrorContains(t, err, "$2.00")
	assert.Zero(t, r.count(callCreate))
}

func TestWhatAFailedAttemptCostCountsAgainstTheLimit(t *testing.T) {
	offer := scriptedOffer("H100-SXM", 2)
	offer.Rate.Minimum = time.Hour
	r := newRig(t, &script{offers: []provider.Offer{offer, offer, offer}})
	r.failFirst(1, callCreated, gpudev.ErrNoCapacity)
	assert.Equal(t, gpudev.USD(3), r.reserve(gpudev.Spec{MaxSpend: 5}).Info().MaxSpend)

	r.failFirst(1, callCreated, gpudev.ErrNoCapacity)
	_, err := r.Reserve(t.Context(), gpudev.Spec{MaxSpend: 3})
	require.ErrorIs(t, err, gpudev.ErrNoCapacity)
	assert.Equal(t, 3, r.count(callCreate))
}

func TestExtendCannotPassMaxSpendFromAnyProcess(t *testing.T) {
	r := newRig(t, &script{rented: true, offers: []provider.Offer{scriptedOffer("H100-SXM", 1)}})
	sb := r.reserve(gpudev.Spec{Duration: time.Hour, MaxSpend: 3.5})
	var granted atomic.Int32
	var asking sync.WaitGroup
	for _, handle := range []*gpudev.Sandbox{sb, sb, r.find(sb.ID()), r.find(sb.ID())} {
		asking.Go(func() {
			if err := handle.Extend(t.Context(), time.Hour); err == nil {
				granted.Add(1)
			} else {
				assert.ErrorIs(t, err, gpudev.ErrSpendLimit)
				assert.ErrorContains(t, err, "only 30m 0s more")
			}
		})
	}
	asking.Wait()
	assert.EqualValues(t, 2, granted.Load())
	info, err := sb.Refresh(t.Context())
	require.NoError(t, err)
	assert.Equal(t, 3*time.Hour, info.ExpiresAt.Sub(info.StartedAt))
}

func TestOnlyAnExtensionThatMayHaveHappenedUsesUpTheLimit(t *testing.T) {
	r := newRig(t, &script{offers: []provider.Offer{scriptedOffer("H100-SXM", 1)}})
	ctx := t.Context()
	sb := r.reserve(gpudev.Spec{Duration: time.Hour, MaxSpend: 2})
	require.ErrorIs(t, sb.Extend(ctx, -time.Hour), gpudev.ErrInvalid)
	ended, cancel := context.WithCancel(ctx)
	cancel()
	require.ErrorIs(t, sb.Extend(ended, time.Hour), context.Canceled)
	r.fail(callExtend, provider.Refused(errScripted))
	require.ErrorIs(t, sb.Extend(ctx, time.Hour), errScripted)

	r.fail(callExtend, errScripted)
	require.ErrorIs(t, sb.Extend(ctx, time.Hour), errScripted)
	require.ErrorIs(t, sb.Extend(ctx, time.Hour), gpudev.ErrSpendLimit)
}

func TestDollarsPrintWithCents(t *testing.T) {
	t.Parallel()
	assert.Equal(t, "$5.00 $1.05 $0.0014 $NaN", fmt.Sprint(gpudev.USD(5), gpudev.USD(1.049), gpudev.USD(0.0014), gpudev.USD(math.NaN())))
}
