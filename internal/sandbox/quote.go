package sandbox

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/limits"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// Offer is something that a provider rents.
type Offer struct {
	provider.Offer
	Provider string
}

// Quote is an offer that fits a spec.
type Quote struct {
	Offer
	Duration time.Duration // what the spec's Duration and MaxSpend allow
	PaidFor  time.Duration // how much of that the state folder's limits have left
	Speed    float64
	StandIn  bool // it is not what was asked for, and would only rehearse it
}

// Offers asks all enabled providers at once. It may return some beside an error.
func (m *Manager) Offers(ctx context.Context) ([]Offer, error) {
	return wait.Gather(m.backends.enabled, func(b *backend) ([]Offer, error) {
		found, err := b.driver.Offers(ctx)
		offers := make([]Offer, len(found))
		for i, offer := range found {
			offers[i] = Offer{offer, b.name}
		}
		slices.SortStableFunc(offers, func(x, y Offer) int {
			return cmp.Or(cmp.Compare(x.GPU, y.GPU), cmp.Compare(x.UnitPrice(), y.UnitPrice()))
		})
		return offers, b.wrap(err)
	})
}

// UnitPrice is the hourly price of one GPU, or of one machine of a CPU type.
func (o Offer) UnitPrice() money.Micros { return o.Rate.Hourly / money.Micros(max(o.GPUCount, 1)) }

// Quotes returns what Reserve would try, in order: at least one, or an error.
func (m *Manager) Quotes(ctx context.Context, spec Spec) ([]Quote, error) {
	r, err := m.backends.resolve(spec)
	if err != nil {
		return nil, err
	}
	r.want.Limited = true // the price is the question
	candidates, err := m.shortlist(ctx, r)
	if err != nil {
		return nil, err
	}
	var status limits.Status
	if folder, _ := m.limits.Limits(); folder.OnDollars() { // shortlist has read them
		if status, err = m.limits.Status(); err != nil {
			return nil, err
		}
	}
	var quotes []Quote
	for _, c := range candidates {
		if slices.ContainsFunc(quotes, c.repeats) {
			continue
		}
		asked := Admission{Entry: journal.Entry{GPU: c.offer.GPU, GPUCount: c.offer.GPUCount, Rate: c.offer.Rate, MaxSpend: r.spec.MaxSpend}}
		asked.Entry.Duration, _ = c.lifetime(r.spec.Duration, r.spec.MaxSpend)
		// What other machines hold may yet be freed, and some work waits for that.
		if _, refusal := asked.Decide(status.Unheld()); refusal != nil && !MustWait(refusal) {
			err = cmp.Or(err, refusal)
			continue
		}
		granted, _ := asked.Decide(status)
		quotes = append(quotes, Quote{Offer{c.offer, c.backend.name}, asked.Entry.Duration, granted.Duration, c.speed, c.standIn})
	}
	if len(quotes) == 0 {
		return nil, err
	}
	return quotes, nil
}

// repeats is true of an offer that two entries of a list have led to, and of the queue for a machine that is quoted as free.
func (c candidate) repeats(q Quote) bool {
	queuesFor := c.offer.Waits && !q.Waits && c.offer.GPU == q.GPU && c.offer.GPUCount == q.GPUCount &&
		c.offer.Rate == q.Rate && (c.offer.Location == "" || c.offer.Location == q.Location)
	return c.backend.name == q.Provider && (c.offer == q.Offer.Offer || queuesFor)
}

// Check refuses what Reserve would before it asks for a machine. It returns
// the providers that could serve the spec, and the best offer's rate.
func (m *Manager) Check(ctx context.Context, spec Spec) (providers []string, best money.Rate, _ error) {
	r, err := m.backends.resolve(spec)
	if err != nil {
		return nil, best, err
	}
	if err := state.CheckFormat(m.stateDir); err != nil {
		return nil, best, err
	}
	candidates, err := m.shortlist(ctx, r)
	if err != nil {
		return nil, best, err
	}
	for _, b := range r.backends {
		providers = append(providers, b.name)
	}
	return providers, candidates[0].offer.Rate, nil
}
