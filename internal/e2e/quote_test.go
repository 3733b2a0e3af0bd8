package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider"
)

func ranking(quote gpudev.Quote) (names []string) {
	for _, q := range append([]gpudev.Quote{quote}, quote.RunnersUp...) {
		names = append(names, q.Offer.Provider+"/"+q.Offer.GPU)
	}
	return names
}

func TestAStrategyChoosesAmongTheOffersThatFit(t *testing.T) {
	r := newRig(t, twoMarkets()...)
	for _, test := range []struct {
		spec gpudev.Spec
		want string
	}{
		{gpudev.Spec{GPU: "cheapest", Image: gpudev.ImageCUDAPyTorch}, "east/RTX-4090"}, // the L4 costs less an hour, and more in all
		{gpudev.Spec{GPU: "Cheapest", MinGPUMemoryGB: 40}, "west/MI300X"},
		{gpudev.Spec{GPU: "cheapest", MinGPUMemoryGB: 40, Image: gpudev.ImageCUDAPyTorch}, "west/H100-SXM"},
		{gpudev.Spec{GPU: "east/cheapest", MinGPUMemoryGB: 40}, "east/H100-SXM"},
		{gpudev.Spec{GPU: "fastest"}, "west/B200"},
		{gpudev.Spec{GPU: "fastest", MinGPUMemoryGB: 190}, "west/MI300X"},
		{gpudev.Spec{GPU: "fastest", Image: "rocm/pytorch"}, "west/MI300X"},
		{gpudev.Spec{GPU: "fastest", MaxHourlyPrice: 1.99}, "west/H100-SXM"},
		{gpudev.Spec{GPU: "auto"}, "west/MI300X"},
		{gpudev.Spec{GPU: "auto", Image: gpudev.ImageCUDAPyTorch}, "west/H100-SXM"},
	} {
		quote, err := r.Quote(t.Context(), test.spec)
		require.NoError(t, err)
		assert.Equal(t, test.want, ranking(quote)[0], "%+v", test.spec)
	}
}

func TestAQuoteShowsTheRunnersUpAndSpendsNothing(t *testing.T) {
	r := newRig(t, twoMarkets()...)
	spec := gpudev.Spec{GPU: "fastest", Duration: 2 * time.Hour}
	quote, err := r.Quote(t.Context(), spec)
	require.NoError(t, err)
	assert.Equal(t, []string{"west/B200", "west/MI300X", "west/H100-SXM", "east/H100-SXM", "east/RTX-4090"}, ranking(quote))
	assert.Equal(t, gpudev.USD(24), quote.MaxCost)
	assert.InDelta(t, 1, quote.RunnersUp[1].Speed, 1e-9)
	r.requireNothingLeft()

	info := r.reserve(spec).Info()
	assert.Equal(t, "west/B200", info.Provider+"/"+info.GPU)
	assert.Equal(t, quote.HourlyPrice, info.HourlyPrice)
}

func TestNoFittingOfferNamesWhatWasAskedFor(t *testing.T) {
	r := newRig(t, twoMarkets()...)
	for says, spec := range map[string]gpudev.Spec{
		"with 400 GB of GPU memory":  {GPU: "auto", MinGPUMemoryGB: 400},
		"for the image rocm-pytorch": {GPU: "east/auto", Image: gpudev.ImageROCmPyTorch},
		"above Spec.MaxHourlyPrice":  {GPU: "cheapest", MinGPUMemoryGB: 40, MaxHourlyPrice: 1},
	} {
		_, err := r.Quote(t.Context(), spec)
		require.ErrorIs(t, err, gpudev.ErrNoCapacity)
		assert.ErrorContains(t, err, says)
	}
}

func TestAFreeOfferIsCheapestAndAnUnpricedOneIsNot(t *testing.T) {
	unpriced := scriptedOffer("B200", 0)
	unpriced.Priced = false
	r := newRig(t, stocking("lab", unpriced, scriptedOffer("T4", 0), scriptedOffer("H200", 3), scriptedOffer("L4", 0), scriptedOffer("Unheard-Of", 0)))
	quote, err := r.Quote(t.Context(), gpudev.Spec{GPU: "cheapest"})
	require.NoError(t, err)
	assert.Equal(t, []string{"lab/L4", "lab/T4", "lab/Unheard-Of", "lab/H200", "lab/B200"}, ranking(quote))
}

func TestChoosingWithoutAProviderThatFailedSaysSo(t *testing.T) {
	locked, soldOut := &script{name: "locked"}, &script{name: "sold-out"}
	r := newRig(t, locked, soldOut, stocking("open", scriptedOffer("L4", 0.4)))
	locked.fail(callQuote, gpudev.ErrAuth)
	soldOut.fail(callQuote, gpudev.ErrNoCapacity)
	quote, err := r.Quote(t.Context(), gpudev.Spec{GPU: "cheapest"})
	require.NoError(t, err)
	assert.Equal(t, []string{"open/L4"}, ranking(quote))
	require.NoError(t, r.Close())
	assert.Equal(t, "Choosing without locked: not authorised\n", r.events.text(gpudev.EventNotice))
}

func TestReserveHeldToAQuoteNeverPaysMore(t *testing.T) {
	r := newRig(t, threeOffers())
	spec := gpudev.Spec{GPU: "h100"}
	quote, err := r.Quote(t.Context(), spec)
	require.NoError(t, err)
	spec.MaxHourlyPrice = quote.HourlyPrice
	assert.Equal(t, quote.HourlyPrice, r.reserve(spec).Info().HourlyPrice)

	r.failFirst(1, callCreate, provider.Refused(gpudev.ErrNoCapacity))
	_, err = r.Reserve(t.Context(), spec)
	require.ErrorIs(t, err, gpudev.ErrNoCapacity)
	assert.Equal(t, 2, r.count(callCreate), "the dearer offers are not tried")
}

func TestATakenOfferIsLeftForAnotherProviders(t *testing.T) {
	r := newRig(t, twoMarkets()...)
	r.fail(callCreate, provider.Refused(gpudev.ErrNoCapacity))
	info := r.reserve(gpudev.Spec{GPU: "cheapest", Image: gpudev.ImageCUDAPyTorch}).Info()
	assert.Equal(t, "west/H100-SXM", info.Provider+"/"+info.GPU)
}

func TestAMachineIsNotItsOwnRunnerUp(t *testing.T) {
	free, line := scriptedOffer("H200", 0), scriptedOffer("H200", 0)
	line.Waits = true
	r := newRig(t, stocking("lab", free, line))
	for _, gpu := range []string{"h200", "h200,fastest"} {
		quote, err := r.Quote(t.Context(), gpudev.Spec{GPU: gpu})
		require.NoError(t, err)
		assert.Equal(t, []string{"lab/H200"}, ranking(quote), gpu)
	}
}
