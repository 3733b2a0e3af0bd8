package e2e

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider"
)

func TestEveryNameAndAliasInTheCatalogCanBeAskedFor(t *testing.T) {
	r := newRig(t)
	for _, gpu := range gpudev.Catalog() {
		for _, name := range append(gpu.Aliases, gpu.Name, strings.ToLower(gpu.Name), " Scripted/"+strings.ToUpper(gpu.Name)) {
			quote, err := r.Quote(t.Context(), gpudev.Spec{GPU: name})
			require.NoError(t, err)
			assert.Equal(t, gpu.Name, quote.Offer.GPU)
			assert.Equal(t, gpu.MemoryGB, quote.Offer.MemoryGB)
		}
	}
}

func stocking(name string, offers ...provider.Offer) *script {
	return &script{name: name, offers: offers, traits: func(traits *provider.Traits) {
		for _, offer := range offers {
			traits.GPUs = append(traits.GPUs, offer.GPU)
		}
	}}
}

// twoMarkets has a different winner for each way of choosing.
func twoMarkets() []*script {
	return []*script{
		stocking("east", scriptedOffer("RTX-4090", 0.3), scriptedOffer("H100-SXM", 2), scriptedOffer("L4", 0.25)),
		stocking("west", scriptedOffer("H100-SXM", 1.5), scriptedOffer("B200", 12), scriptedOffer("MI300X", 2)),
	}
}

func TestABareNameMustFitExactlyOneProvider(t *testing.T) {
	r := newRig(t, twoMarkets()...)
	_, err := r.Reserve(t.Context(), gpudev.Spec{GPU: "h100"})
	require.ErrorIs(t, err, gpudev.ErrInvalid)
	assert.ErrorContains(t, err, "write east/H100-SXM or west/H100-SXM")
	_, err = r.Reserve(t.Context(), gpudev.Spec{GPU: "t4"})
	require.ErrorIs(t, err, errors.ErrUnsupported)
	assert.Empty(t, r.counts())

	for gpu, from := range map[string]string{"4090": "east", "b200": "west", "west/h100": "west", "": "east"} {
		quote, err := r.Quote(t.Context(), gpudev.Spec{GPU: gpu})
		require.NoError(t, err)
		assert.Equal(t, from, quote.Offer.Provider, gpu)
	}
}

func TestAvailabilityAsksAllAtOnceAndOneFailureHidesNoOther(t *testing.T) {
	pair := scriptedOffer("H200", 7)
	pair.GPUCount, pair.Available, pair.Spot = 2, 6, true
	failing, working := &script{name: "east"}, stocking("west", scriptedOffer("L4", 0.4), pair)
	r := newRig(t, failing, working)
	proceed := failing.hold(callOffers)
	working.on(callOffers, func(context.Context) error { proceed(); return nil })
	_, err := r.Availability(t.Context())
	require.NoError(t, err)

	working.on(callOffers, nil)
	failing.fail(callOffers, gpudev.ErrAuth)
	offers, err := r.Availability(t.Context())
	require.ErrorIs(t, err, gpudev.ErrAuth)
	assert.ErrorContains(t, err, "east:")
	assert.Equal(t, []gpudev.Offer{
		{Provider: "west", GPU: "H200", MemoryGB: 141, Spot: true, HourlyPrice: 3.5, PriceKnown: true, Available: 6},
		{Provider: "west", GPU: "L4", MemoryGB: 24, HourlyPrice: 0.4, PriceKnown: true, Available: 1},
	}, offers)
}
