//go:build linux || darwin

package local

import (
	"cmp"
	"context"
	"math"
	"path/filepath"
	"slices"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
	"github.com/gpudev-go/gpudev/internal/state"
)

const defaultCloudGPU = "H100-SXM"

func (c *Cloud) pool() pool { return pool(filepath.Join(c.Dir, "pool")) }

// SetCapacity sets how many GPUs of a catalogue type there are, or machines of
// a CPU type. It ends no sandbox.
func (c *Cloud) SetCapacity(gpu string, n int) error {
	return state.WriteJSON(c.pool().capacityFile(gpu), n)
}

func (c *Cloud) offers(ctx context.Context) ([]provider.Offer, error) {
	return c.offersOf(ctx, catalog.All(), provider.Want{GPUCount: 1})
}

func (c *Cloud) quote(ctx context.Context, want provider.Want) ([]provider.Offer, error) {
	if !want.AnyGPU {
		return c.offersOf(ctx, []catalog.GPU{{Name: cmp.Or(want.GPU, defaultCloudGPU)}}, want)
	}
	gpus := slices.DeleteFunc(catalog.All(), func(gpu catalog.GPU) bool { return gpu.Vendor == catalog.NoVendor })
	offers, err := c.offersOf(ctx, gpus, want)
	offers = slices.DeleteFunc(offers, func(o provider.Offer) bool { return o.Available < o.GPUCount })
	if err == nil && len(offers) == 0 {
		err = errs.ErrNoCapacity
	}
	slices.SortStableFunc(offers, func(a, b provider.Offer) int { return cmp.Compare(a.Rate.Hourly, b.Rate.Hourly) })
	return offers, err
}

func (c *Cloud) offersOf(ctx context.Context, gpus []catalog.GPU, want provider.Want) (offers []provider.Offer, err error) {
	err = c.pool().with(ctx, func(claims []numbered) error {
		for _, gpu := range gpus {
			s := c.pool().standing(claim{Kind: gpu.Name}, claims, math.MaxInt)
			offer := provider.Offer{
				Key: gpu.Name, GPU: gpu.Name, Spot: want.Spot, Rate: c.Rate(gpu.Name), Priced: true,
				Available: s.free, Largest: s.free, Queued: s.waiting,
			}
			offer.Total, _ = c.pool().capacity(gpu.Name)
			offer.Rate.Lag = lag
			if !catalog.IsCPU(gpu.Name) {
				offer.GPUCount = max(want.GPUCount, 1)
				offer.Rate.Hourly *= money.Micros(offer.GPUCount)
			}
			offer.Waits = s.waits(max(offer.GPUCount, 1))
			offers = append(offers, offer)
		}
		return nil
	})
	return offers, err
}

func (c *Cloud) claim(_ context.Context, offer provider.Offer) (pool, claim, error) {
	return c.pool(), claim{Kind: offer.Key, Count: max(offer.GPUCount, 1)}, nil
}
