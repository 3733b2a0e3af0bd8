package osdc

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
)

// waitPerRequest is the CLI's guess at what each queued request adds.
const waitPerRequest = 15 * time.Minute

// offer prices a placement. stock is its availability row, which may be nil.
func (d *driver) offer(p placement, stock row) provider.Offer {
	offer := provider.Offer{
		Key: p.kind.name, GPU: p.kind.catalogue, GPUCount: p.count, Location: p.region, Spot: p.spot(),
		Rate:      money.Rate{Lag: d.pace.ExpiryLag},
		Available: stock.count("available_gpus"), Total: stock.count("total_gpus"),
		Largest: min(stock.count("max_reservable"), p.kind.perNode), // the server's figure may span nodes
	}
	if stock.flag("maintenance") {
		offer.Available, offer.Largest = 0, 0
	}
	if stock != nil {
		offer.Waits = offer.Available == 0 || offer.Largest < p.count
	}
	units := money.Micros(max(p.count, 1))
	if perNode := stock.nested("spot_info").number("spot_price"); offer.Spot && perNode > 0 && money.Valid(perNode) {
		offer.Rate.Hourly, offer.Priced = money.FromDollars(perNode)*units/money.Micros(max(p.kind.perNode, 1)), true
	} else if price, given := d.prices[p.kind.name]; given {
		offer.Rate.Hourly, offer.Priced = price*units, true
	}
	if eta := stock.nested("size_etas").time(fmt.Sprint(units)); !eta.IsZero() && offer.Largest < p.count {
		offer.Wait = max(time.Until(eta).Round(time.Minute), 0)
	}
	return offer
}

// offerFor is offer for a request, which may be one that no warm pod can serve.
func (d *driver) offerFor(want provider.Want, p placement, stock row) provider.Offer {
	offer := d.offer(p, stock)
	offer.Waits = offer.Waits || !p.warmFor(want) && p.behindWarmPods(offer)
	return offer
}

// behindWarmPods reports whether a new pod may need GPUs that warm pods hold.
func (p placement) behindWarmPods(offer provider.Offer) bool {
	return p.count > 0 && offer.Available >= p.count && offer.Available-p.warmPods() < p.count
}

// hasNodes is true of every spot type, whose first request starts a node. Nothing else scales by itself.
func (p placement) hasNodes(stock map[string]row) bool {
	return p.spot() || stock[p.kind.name].count("total_gpus") > 0
}

// replaceDefault is for a placement without nodes. A type that was asked for by name is refused.
func (d *driver) replaceDefault(want provider.Want, empty placement, stock map[string]row) (placement, error) {
	if want.GPU == "" {
		for _, want.GPU = range defaultTypes {
			if p, err := d.place(want); err == nil && p.hasNodes(stock) {
				return p, nil
			}
		}
	}
	var present []string
	for _, kind := range gpuTypes {
		if kind.in(empty.region) != absent && stock[kind.name].count("total_gpus") > 0 {
			present = append(present, kind.name)
		}
	}
	err := errs.Errorf("%w: OSDC has no %s nodes in %s, where it has %s", errs.ErrNoCapacity, empty.kind.name, empty.region, cmp.Or(strings.Join(present, ", "), "none at all"))
	if empty.kind.spot == spotOnly && slices.Contains(d.regions(), spotRegion) {
		return empty, err.Hint("choose another {Spec.GPU}, or set {Spec.Spot}")
	}
	return empty, err.Hint("choose another {Spec.GPU}")
}

// stock reads a region's availability, by the server's name for a type.
func (r *region) stock(ctx context.Context) (map[string]row, error) {
	rows, err := r.scan(ctx, availabilityTable)
	stock := map[string]row{}
	for _, found := range rows {
		stock[found.text("gpu_type")] = found
	}
	return stock, err
}

// waiting counts everybody's requests that have no pod yet, by type.
func (r *region) waiting(ctx context.Context) (map[string]int, error) {
	counts := map[string]int{}
	for _, status := range []string{"queued", "pending"} {
		rows, err := r.query(ctx, reservationsTable, "StatusIndex", is("status", status))
		if err != nil {
			return nil, err
		}
		for _, found := range rows {
			counts[catalogueName(found.text("gpu_type"))]++
		}
	}
	return counts, nil
}

func (d *driver) Offers(ctx context.Context) ([]provider.Offer, error) {
	return everywhere(ctx, d, func(r *region) ([]provider.Offer, error) {
		stock, err := r.stock(ctx)
		if err != nil {
			return nil, err
		}
		waiting, err := r.waiting(ctx)
		var offers []provider.Offer
		for _, kind := range gpuTypes {
			if stock[kind.name] == nil || kind.in(r.name) == absent {
				continue
			}
			offer := d.offer(placement{r.name, kind, min(kind.perNode, 1)}, stock[kind.name])
			if offer.Queued = waiting[kind.catalogue]; offer.Wait == 0 {
				offer.Wait = time.Duration(offer.Queued) * waitPerRequest
			}
			offers = append(offers, offer)
		}
		return offers, err
	})
}

func (d *driver) Quote(ctx context.Context, want provider.Want) ([]provider.Offer, error) {
	if want.AnyGPU {
		return d.quoteAny(ctx, want)
	}
	p, err := d.place(want)
	if err != nil {
		return nil, err
	}
	r, err := d.region(ctx, p.region)
	if err != nil {
		return nil, err
	}
	// What Create will need is looked up meanwhile; a failure shows there.
	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() { _, _ = r.findQueue(ctx) })
	if p.warmFor(want) {
		group.Go(func() { _, _ = r.findFunction(ctx) })
	}
	// There is a queue, so a request can do without the stock, unless that holds the price.
	stock, err := r.stock(ctx)
	if err == nil && len(stock) > 0 && !p.hasNodes(stock) {
		if p, err = d.replaceDefault(want, p, stock); err != nil {
			return nil, err
		}
	}
	offer := d.offerFor(want, p, stock[p.kind.name])
	if err != nil && want.Limited && offer.Spot && !offer.Priced {
		return nil, err
	}
	return []provider.Offer{offer}, nil
}

func (d *driver) quoteAny(ctx context.Context, want provider.Want) ([]provider.Offer, error) {
	var places []placement
	for _, kind := range gpuTypes {
		want.GPU = kind.catalogue
		if p, err := d.place(want); err == nil && p.count > 0 {
			places = append(places, p)
		}
	}
	var offers []provider.Offer
	if len(places) > 0 {
		r, err := d.region(ctx, places[0].region)
		if err != nil {
			return nil, err
		}
		stock, err := r.stock(ctx)
		if err != nil {
			return nil, err
		}
		for _, p := range places {
			offers = append(offers, d.offerFor(want, p, stock[p.kind.name]))
		}
	}
	offers = slices.DeleteFunc(offers, func(o provider.Offer) bool { return o.Largest < o.GPUCount })
	if len(offers) == 0 {
		return nil, errs.Errorf("%w: OSDC has no such GPUs free", errs.ErrNoCapacity).Hint("name a type to wait in its queue")
	}
	return offers, nil
}
