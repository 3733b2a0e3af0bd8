package gpudev

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
)

// GPUType is a kind of machine that [Spec.GPU] can name, on any provider that has it.
type GPUType struct {
	Name     string
	Aliases  []string
	Vendor   string // "NVIDIA" or "AMD"; "" for a CPU type
	MemoryGB int
}

// Catalog lists the known GPU types. [Client.Availability] says who has which.
func Catalog() []GPUType {
	var types []GPUType
	for _, gpu := range catalog.All() {
		types = append(types, GPUType{gpu.Name, slices.Clone(gpu.Aliases), string(gpu.Vendor), gpu.MemoryGB})
	}
	return types
}

// Offer is a kind of machine that a provider rents.
type Offer struct {
	Provider, GPU string
	Location      string // a region, where the provider has several
	MemoryGB      int    // of one GPU; 0: unknown
	Spot          bool
	HourlyPrice   USD  // per GPU, or per machine of a CPU type
	PriceKnown    bool // tells a free offer from one without a price

	Available     int           // GPUs, or machines of a CPU type; a hint, not a promise
	Total         int           // 0: unknown
	MaxReservable int           // the most that one sandbox can have now; 0: unknown
	QueueLength   int           // requests that wait for this type
	EstimatedWait time.Duration // 0: none, or unknown
}

// Availability asks all enabled providers at once for their prices and stock.
// If some fail, it returns the others' offers beside an error that names them.
func (c *Client) Availability(ctx context.Context) ([]Offer, error) {
	ctx, exit, err := c.enter(ctx)
	if err != nil {
		return nil, err
	}
	defer exit()
	return gather(c.backends.enabled, func(b *backend) ([]Offer, error) {
		found, err := b.driver.Offers(ctx)
		offers := make([]Offer, len(found))
		for i, offer := range found {
			offers[i] = b.publicOffer(offer)
		}
		slices.SortStableFunc(offers, func(x, y Offer) int {
			return cmp.Or(cmp.Compare(x.GPU, y.GPU), cmp.Compare(x.HourlyPrice, y.HourlyPrice))
		})
		return offers, b.wrap(err)
	})
}

func (b *backend) publicOffer(offer provider.Offer) Offer {
	gpu, _ := catalog.Lookup(offer.GPU)
	return Offer{
		Provider: b.name, GPU: offer.GPU, Location: offer.Location, MemoryGB: gpu.MemoryGB, Spot: offer.Spot,
		HourlyPrice: usd(offer.Rate.Hourly / money.Micros(max(offer.GPUCount, 1))), PriceKnown: offer.Priced,
		Available: offer.Available, Total: offer.Total, MaxReservable: offer.Largest,
		QueueLength: offer.Queued, EstimatedWait: offer.Wait,
	}
}
