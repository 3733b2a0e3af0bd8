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
	want    provider.Want // what the offer answers
	speed   float64
	choice  int  // which of the request's
	standIn bool // it is not what was asked for, and would only rehearse it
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
	return c.offer.Rate.Typical().Dollars()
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
	if r.choices == nil {
		r.choices = []choice{{gpu: r.want.GPU, count: r.want.GPUCount, backends: r.backends}}
	}
	folder, err := m.limits.Limits()
	if err != nil {
		return nil, err
	}
	r.want.Limited = r.want.Limited || folder.OnDollars()
	outages := make([]error, len(r.backends))
	found, failures := wait.Gather(r.backends, func(b *backend) ([]candidate, error) {
		candidates, problems := m.candidatesOn(ctx, b, r)
		failure := joinDistinct(problems)
		outages[slices.Index(r.backends, b)] = joinDistinct(slices.DeleteFunc(problems, func(err error) bool { return errors.Is(err, errs.ErrNoCapacity) }))
		return candidates, failure
	})
	if slices.ContainsFunc(found, func(c candidate) bool { return !c.standIn }) {
		found = slices.DeleteFunc(found, func(c candidate) bool { return c.standIn })
	}
	slices.SortStableFunc(found, r.compare)
	var affordable []candidate
	var firstRefusal error
	for _, candidate := range found {
		if err := cmp.Or(r.affords(candidate), r.within(folder, candidate)); err == nil {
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
	return waitingLast(m.badHostsLast(affordable)), nil
}

func waitingLast(candidates []candidate) []candidate {
	waits := func(c candidate) bool { return c.offer.Waits }
	now := slices.DeleteFunc(slices.Clone(candidates), waits)
	return append(now, slices.DeleteFunc(candidates, func(c candidate) bool { return !waits(c) })...)
}

// compare puts the better candidate first. One provider's offers of a named card keep its own order.
func (r *request) compare(x, y candidate) int {
	c, byPrice := r.choices[x.choice], cmp.Compare(x.price(), y.price())
	switch {
	case r.byPrice:
		return cmp.Or(byPrice, cmp.Compare(x.choice, y.choice))
	case x.choice != y.choice:
		return cmp.Compare(x.choice, y.choice)
	case c.strategy != nil:
		return cmp.Or(cmp.Compare(c.strategy.score(x), c.strategy.score(y)), byPrice, cmp.Compare(y.speed, x.speed))
	case len(c.backends) > 1:
		return byPrice
	}
	return 0
}

// candidatesOn returns a provider's offers that can do the work, and why it has none for some choices.
// It asks for one choice at a time, since services limit the rate of requests.
func (m *Manager) candidatesOn(ctx context.Context, b *backend, r request) (candidates []candidate, problems []error) {
	if err := m.checkDiskPlace(ctx, b, r); err != nil {
		return nil, []error{err}
	}
	for i, c := range r.choices {
		if !slices.Contains(c.backends, b) {
			continue
		}
		want, before := r.wantOf(c), len(candidates)
		offers, err := b.driver.Quote(ctx, want)
		for _, offer := range offers {
			gpu := cardOf(offer)
			fits := r.fits(want, offer, gpu) && (!b.rehearses || matches(want, offer))
			// Beside real providers, a rehearsal would be a substitute.
			if fits || b.rehearses && len(r.backends) == 1 {
				candidates = append(candidates, candidate{backend: b, offer: offer, want: want, speed: gpu.Speed(), choice: i, standIn: !fits})
			}
		}
		if err == nil && len(candidates) == before {
			err = errs.Errorf("%w: nothing in stock fits {Spec.GPU} %q%s", errs.ErrNoCapacity, r.spec.GPU, r.conditions()).
				Hint("{Client.Availability} lists what there is")
		}
		problems = append(problems, b.wrap(blameDisk(want, err)))
	}
	return candidates, problems
}

// cardOf knows only the memory of a card that the catalogue lacks.
func cardOf(offer provider.Offer) catalog.GPU {
	if gpu, known := catalog.Lookup(offer.GPU); known {
		return gpu
	}
	return catalog.GPU{Name: offer.GPU, MemoryGB: offer.MemoryGB}
}

// fits checks a card that the provider has chosen. A strategy weighs price against speed, so it takes one of unknown speed only for free.
func (r *request) fits(want provider.Want, offer provider.Offer, gpu catalog.GPU) bool {
	if want.GPU != "" {
		return true
	}
	freeGPU := offer.Priced && offer.Rate.Hourly == 0 && offer.GPUCount > 0 && !catalog.IsCPU(offer.GPU)
	return r.suits(gpu) == nil && (!want.AnyGPU || gpu.Speed() > 0 || freeGPU)
}

// matches reports whether an offer has the card and the count that were asked for.
func matches(want provider.Want, offer provider.Offer) bool {
	return catalog.IsCPU(want.GPU) || offer.GPUCount >= want.GPUCount && (want.GPU == "" || offer.GPU == want.GPU)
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

// score takes an unknown speed for the lowest there can be, which still costs nothing on a free offer.
func (s strategy) score(c candidate) float64 {
	const slowest = 1e-100
	return s(c.price(), max(c.speed, slowest))
}

// affords says why an offer does not fit the limits on money, if it does not.
func (r *request) affords(c candidate) error {
	spec, offer := r.spec, c.offer
	switch {
	case (spec.MaxSpend > 0 || spec.MaxHourlyPrice > 0) && !offer.Priced:
		return c.backend.unknownPrice(offer.GPU, "no dollar limit")
	case spec.MaxHourlyPrice > 0 && offer.Rate.Hourly > spec.MaxHourlyPrice:
		return errs.Errorf("%w: %s costs %v/h, above {Spec.MaxHourlyPrice} of %v", errs.ErrNoCapacity, offer.GPU, offer.Rate.Hourly, spec.MaxHourlyPrice).
			Hint("raise it or try later")
	case spec.MaxSpend > 0 && offer.Rate.Affords(spec.MaxSpend) < MinLifetime:
		return errs.Invalid("%w: {Spec.MaxSpend} of %v is below the minimum charge for %s", errs.ErrSpendLimit, spec.MaxSpend, offer.GPU).
			Hint("allow more than %v", offer.Rate.Worst(MinLifetime))
	}
	return nil
}

func (b *backend) unknownPrice(gpu, noLimit string) error {
	err := errs.Invalid("%w: the price of %s is unknown, so %s can hold", errors.ErrUnsupported, gpu, noLimit)
	if field := b.traits.PriceField; field != "" {
		return err.Hint("give it with %s", field)
	}
	return err
}
