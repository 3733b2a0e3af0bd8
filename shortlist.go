package gpudev

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
)

// candidate is an offer that fits a wish.
type candidate struct {
	backend *backend
	offer   provider.Offer
	speed   float64
}

// lifetime shortens wanted to what limit affords. most is 0 where the limit sets no bound.
func (c candidate) lifetime(wanted time.Duration, limit money.Micros) (duration, most time.Duration) {
	if limit == 0 || c.offer.Rate.Hourly == 0 {
		return wanted, 0
	}
	most = min(c.offer.Rate.Affords(limit), maxDuration)
	return min(wanted, most), most
}

// strategy scores a card by its hourly price and its speed. The lowest wins.
type strategy func(price, speed float64) float64

var strategies = map[string]strategy{
	"cheapest": func(price, speed float64) float64 { return price / speed },
	"fastest":  func(_, speed float64) float64 { return 1 / speed },
	"auto":     func(price, speed float64) float64 { return price / speed / speed }, // cost times time
}

// shortlist returns the offers to try, best first: at least one, or an error.
func (c *Client) shortlist(ctx context.Context, w wish) ([]candidate, error) {
	troubles := make([]error, len(w.backends))
	found, failures := gather(w.backends, func(b *backend) ([]candidate, error) {
		candidates, err := c.candidatesOn(ctx, b, w)
		if !errors.Is(err, ErrNoCapacity) {
			troubles[slices.Index(w.backends, b)] = err
		}
		return candidates, err
	})
	if w.strategy != nil {
		slices.SortStableFunc(found, func(x, y candidate) int {
			return cmp.Or(cmp.Compare(w.score(x), w.score(y)), cmp.Compare(x.price(), y.price()), cmp.Compare(y.speed, x.speed))
		})
	}
	var affordable []candidate
	var firstRefusal error
	for _, candidate := range found {
		if err := w.affords(candidate.offer); err == nil {
			affordable = append(affordable, candidate)
		} else if firstRefusal == nil {
			firstRefusal = candidate.backend.wrap(err)
		}
	}
	if len(affordable) == 0 {
		return nil, errors.Join(firstRefusal, failures)
	}
	if trouble := errors.Join(troubles...); trouble != nil {
		c.events.post(Event{Kind: EventNotice, Message: "Choosing without " + trouble.Error()}, w.spec.OnEvent)
	}
	return affordable, nil
}

// candidatesOn returns a provider's offers that can do the work: at least one, or an error.
func (c *Client) candidatesOn(ctx context.Context, b *backend, w wish) ([]candidate, error) {
	if err := c.checkDiskPlace(ctx, b, w); err != nil {
		return nil, err
	}
	offers, err := b.driver.Quote(ctx, w.want)
	// Beside real providers, a rehearsal would be a substitute.
	anything := w.want.GPU != "" || b.rehearses && len(w.backends) == 1
	var candidates []candidate
	for _, offer := range offers {
		gpu, _ := catalog.Lookup(offer.GPU)
		if anything || w.suits(gpu) == nil && (w.strategy == nil || gpu.Speed() > 0) {
			candidates = append(candidates, candidate{b, offer, gpu.Speed()})
		}
	}
	if err == nil && len(candidates) == 0 {
		err = fmt.Errorf("%w: nothing in stock fits %s; Availability lists what there is", ErrNoCapacity, w.demands())
	}
	return candidates, b.wrap(err)
}

func (w wish) demands() string {
	text := fmt.Sprintf("Spec.GPU %q", w.spec.GPU)
	if w.spec.MinGPUMemoryGB > 0 {
		text += fmt.Sprintf(" with %d GB of GPU memory", w.spec.MinGPUMemoryGB)
	}
	if catalog.ImageVendor(w.spec.Image) != catalog.NoVendor {
		text += " for the image " + w.spec.Image
	}
	return text
}

// price ranks an unknown price after every known one.
func (c candidate) price() float64 {
	if !c.offer.Priced {
		return math.Inf(1)
	}
	return c.offer.Rate.Hourly.Dollars()
}

func (w wish) score(c candidate) float64 {
	if c.speed == 0 {
		return math.Inf(1)
	}
	return w.strategy(c.price(), c.speed)
}

// affords says why an offer does not fit the limits on money, if it does not.
func (w wish) affords(offer provider.Offer) error {
	spec := w.spec
	if (spec.MaxSpend > 0 || spec.MaxHourlyPrice > 0) && !offer.Priced {
		return fmt.Errorf("%w: %w: the price of %s is unknown, so no dollar limit can hold; set Prices in the provider's config",
			ErrInvalid, errors.ErrUnsupported, offer.GPU)
	}
	if spec.MaxHourlyPrice > 0 && offer.Rate.Hourly > spec.MaxHourlyPrice.micros() {
		return fmt.Errorf("%w: %s costs %v/h, above Spec.MaxHourlyPrice of %v; raise it or try later",
			ErrNoCapacity, offer.GPU, offer.Rate.Hourly, spec.MaxHourlyPrice)
	}
	if spec.MaxSpend > 0 && offer.Rate.Affords(spec.MaxSpend.micros()) < leastLifetime {
		return fmt.Errorf("%w: %w: MaxSpend of %v is below the minimum charge for %s; allow more than %v",
			ErrInvalid, ErrSpendLimit, spec.MaxSpend, offer.GPU, offer.Rate.Worst(leastLifetime))
	}
	return nil
}

// leastLifetime is the least that a limit must pay for.
const leastLifetime = time.Second
