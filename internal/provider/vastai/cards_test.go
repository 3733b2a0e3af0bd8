package vastai_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/vastai/vastaitest"
)

func TestCardsWithSimilarNamesAreKeptApart(t *testing.T) {
	wanted := map[string]vastaitest.Offer{
		"L40": {GPUName: "L40"}, "L40S": {GPUName: "L40S"}, "A10": {GPUName: "A10"}, "A10G": {GPUName: "A10g"},
		"V100": {GPUName: "Tesla V100", MemoryMB: 16384}, "V100-32GB": {GPUName: "Tesla V100", MemoryMB: 32768},
		"A6000": {GPUName: "RTX A6000"}, "RTX-6000-ADA": {GPUName: "RTX 6000Ada"},
		"RTX-PRO-6000": {GPUName: "RTX PRO 6000 S"}, "RTX-PRO-6000-WS": {GPUName: "RTX PRO 6000 WS"},
		"4080": {GPUName: "RTX 4080"}, "4080-SUPER": {GPUName: "RTX 4080S"},
	}
	prices := map[string]float64{}
	_, u := start(t, func(b *behaviour) {
		b.Offers = []vastaitest.Offer{{ID: 1, GPUName: "RTX 4090D", GPUs: 1, OnDemand: 0.1}}
		for name, offer := range wanted {
			offer.ID, offer.GPUs, offer.OnDemand = int64(len(b.Offers)+1), 1, float64(len(b.Offers))
			b.Offers, prices[name] = append(b.Offers, offer), offer.OnDemand
		}
	})
	for name, price := range prices {
		quote, err := u.Quote(t.Context(), gpudev.Spec{GPU: name})
		require.NoError(t, err, name)
		assert.InDelta(t, price+storage, float64(quote.HourlyPrice), 1e-5, name)
		assert.Empty(t, quote.RunnersUp, name)
	}
	assert.ErrorIs(t, u.Refusal(gpudev.Spec{GPU: "4090"}), gpudev.ErrNoCapacity)
}
