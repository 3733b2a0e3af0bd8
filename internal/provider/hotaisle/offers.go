package hotaisle

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/cloud"
)

// shutdownLag covers the delete, which blocks, and the charges that follow it.
const shutdownLag = time.Minute

type size struct {
	Quantity                  int
	OnDemandPrice             float64 // cents an hour
	MinimumReservationMinutes int
	Specs                     json.RawMessage // goes back unchanged, to ask for this size
}

type specs struct {
	GPUs []struct {
		Count int
		Model string
	}
}

func (s specs) count() (gpus int) {
	for _, gpu := range s.GPUs {
		if strings.EqualFold(gpu.Model, gpuName) {
			gpus += gpu.Count
		}
	}
	return gpus
}

func (d *driver) Offers(ctx context.Context) ([]provider.Offer, error) {
	sizes, err := fetch[[]size](ctx, d, cloud.Call{Method: http.MethodGet, Path: machinesPath + "available/"})
	if err != nil {
		return nil, err
	}
	var offers []provider.Offer
	for _, size := range sizes {
		var has specs
		if json.Unmarshal(size.Specs, &has) != nil || has.count() < 1 {
			continue
		}
		offer := provider.Offer{Key: string(size.Specs), GPU: gpuName, GPUCount: has.count(), Available: size.Quantity * has.count()}
		if offer.Priced = size.OnDemandPrice > 0 && money.Valid(size.OnDemandPrice); offer.Priced {
			offer.Rate = money.Rate{
				Hourly: money.FromDollars(size.OnDemandPrice / 100), Step: time.Minute, Lag: shutdownLag,
				Minimum: time.Duration(size.MinimumReservationMinutes) * time.Minute,
			}
		}
		if size.Quantity > 0 {
			offer.Largest = offer.GPUCount
		}
		offers = append(offers, offer)
	}
	if len(offers) == 0 {
		offers = []provider.Offer{{GPU: gpuName, GPUCount: 1}}
	}
	cloud.ByPrice(offers)
	return offers, nil
}

func (d *driver) Quote(ctx context.Context, want provider.Want) ([]provider.Offer, error) {
	want.GPU, want.GPUCount = gpuName, max(want.GPUCount, 1)
	offers, err := d.Offers(ctx)
	if err != nil {
		return nil, err
	}
	offers = slices.DeleteFunc(offers, func(o provider.Offer) bool { return o.GPUCount != want.GPUCount || o.Available < 1 || !o.Priced })
	if len(offers) == 0 {
		return nil, d.SoldOut(want, "")
	}
	return offers, nil
}
