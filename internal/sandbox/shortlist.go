package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
)

// candidate is an offer that fits a request.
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

// price ranks an unknown price after every known one.
func (c candidate) price() float64 {
	if !c.offer.Priced {
		return math.Inf(1)
	}
	return c.offer.Rate.Hourly.Dollars()
}

// strategy scores a card by its hourly price and its speed. The lowest wins.
type strategy func(price, speed float64) float64

var strategies = map[string]strategy{
	"cheapest": func(price, speed float64) float64 { return price / speed },
	"fastest":  func(_, speed float64) float64 { return 1 / speed },
	"auto":     func(price, speed float64) float64 { return price / speed / speed }, // cost times time
}

// shortlist returns the offers to try, best first: at least one, or an error.
func (m *Manager) shortlist(ctx context.Context, r request) ([]candidate, error) {
	outages := make([]error, len(r.backends))
	found, failures := wait.Gather(r.backends, func(b *backend) ([]candidate, error) {
		candidates, err := m.candidatesOn(ctx, b, r)
		if !errors.Is(err, errs.ErrNoCapacity) {
			outages[slices.Index(r.backends, b)] = err
		}
		return candidates, err
	})
	if r.strategy != nil {
		slices.SortStableFunc(found, func(x, y candidate) int {
			return cmp.Or(cmp.Compare(r.score(x), r.score(y)), cmp.Compare(x.price(), y.price()), cmp.Compare(y.speed, x.speed))
		})
	}
	var affordable []candidate
	var firstRefusal error
	for _, candidate := range found {
		if err := r.affords(candidate); err == nil {
			affordable = append(affordable, candidate)
		} else if firstRefusal == nil {
			firstRefusal = candidate.backend.wrap(err)
		}
	}
	if len(affordable) == 0 {
		return nil, errors.Join(firstRefusal, failures)
	}
	if outage := errors.Join(outages...); outage != nil {
		m.group.Post(event.New(event.Notice, "Choosing without %v", outage), r.spec.OnEvent)
	}
	return affordable, nil
}

// candidatesOn returns a provider's offers that can do the work: at least one, or an error.
func (m *Manager) candidatesOn(ctx context.Context, b *backend, r request) ([]candidate, error) {
	if err := m.checkDiskPlace(ctx, b, r); err != nil {
		return nil, err
	}
	offers, err := b.driver.Quote(ctx, r.want)
	// Beside real providers, a rehearsal would be a substitute.
	anything := r.want.GPU != "" || b.rehearses && len(r.backends) == 1
	var candidates []candidate
	for _, offer := range offers {
		gpu, _ := catalog.Lookup(offer.GPU)
		if anything || r.suits(gpu) == nil && (r.strategy == nil || gpu.Speed() > 0) {
			candidates = append(candidates, candidate{b, offer, gpu.Speed()})
		}
	}
	if err == nil && len(candidates) == 0 {
		err = errs.Errorf("%w: nothing in stock fits {Spec.GPU} %q%s", errs.ErrNoCapacity, r.spec.GPU, r.conditions()).
			Hint("{Client.Availability} lists what there is")
	}
	return candidates, b.wrap(err)
}

func (r *request) conditions() (text string) {
	if r.spec.MinGPUMemoryGB > 0 {
		text += fmt.Sprintf(" with %d GB of GPU memory", r.spec.MinGPUMemoryGB)
	}
	if catalog.ImageVendor(r.spec.Image) != catalog.NoVendor {
		text += " for the image " + r.spec.Image
	}
	return text
}

func (r *request) score(c candidate) float64 {
	if c.speed == 0 {
		return math.Inf(1)
	}
	return r.strategy(c.price(), c.speed)
}

// affords says why an offer does not fit the limits on money, if it does not.
func (r *request) affords(c candidate) error {
	spec, offer := r.spec, c.offer
	switch {
	case (spec.MaxSpend > 0 || spec.MaxHourlyPrice > 0) && !offer.Priced:
		err := errs.Invalid("%w: the price of %s is unknown, so no dollar limit can hold", errors.ErrUnsupported, offer.GPU)
		if field := c.backend.traits.PriceField; field != "" {
			return err.Hint("give it with %s", field)
		}
		return err
	case spec.MaxHourlyPrice > 0 && offer.Rate.Hourly > spec.MaxHourlyPrice:
		return errs.Errorf("%w: %s costs %v/h, above {Spec.MaxHourlyPrice} of %v", errs.ErrNoCapacity, offer.GPU, offer.Rate.Hourly, spec.MaxHourlyPrice).
			Hint("raise it or try later")
	case spec.MaxSpend > 0 && offer.Rate.Affords(spec.MaxSpend) < MinLifetime:
		return errs.Invalid("%w: {Spec.MaxSpend} of %v is below the minimum charge for %s", errs.ErrSpendLimit, spec.MaxSpend, offer.GPU).
			Hint("allow more than %v", offer.Rate.Worst(MinLifetime))
	}
	return nil
}
