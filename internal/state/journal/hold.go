package journal

import (
	"time"

	"github.com/gpudev-go/gpudev/internal/base/money"
)

// Hold is how the state folder's dollar limits bear on a reservation. The entry's Duration
// and MaxSpend are what they have granted. It is zero if they never have.
type Hold struct {
	// Wanted and OwnMaxSpend are the Duration and MaxSpend that it would have without them.
	Wanted      time.Duration `json:"wanted,omitzero"`
	OwnMaxSpend money.Micros  `json:"own_max_spend,omitzero"`
	// Step is how far ahead the client that works on it keeps its deadline; 0: it is not renewed.
	Step time.Duration `json:"step,omitzero"`
	// Limit, "day" or "month", had less left at the last grant, and Short says that this was too little.
	Limit string `json:"limit,omitempty"`
	Short bool   `json:"short,omitzero"`
}

// Unheld returns the entry as it would be without the state folder's limits.
func (e Entry) Unheld() Entry {
	if e.Hold.Wanted == 0 {
		return e
	}
	if !e.ExpiresAt.IsZero() {
		e.ExpiresAt = e.ExpiresAt.Add(e.Hold.Wanted - e.Duration)
	}
	e.Duration, e.MaxSpend, e.Hold = e.Hold.Wanted, e.Hold.OwnMaxSpend, Hold{}
	return e
}

// CutBy names the state folder's limit if that ends the work sooner than its own limits would. Deadlines move by whole seconds.
func (e Entry) CutBy() string {
	if own := e.Unheld(); max(own.Duration-e.Duration, own.WorkDeadline().Sub(e.WorkDeadline())) >= time.Second {
		return e.Hold.Limit
	}
	return ""
}

// Committed is Worst, with any time that the provider has added unasked, or that was asked for elsewhere.
func (e Entry) Committed() money.Micros {
	if granted := e.ExpiresAt.Sub(e.StartedAt); !e.StartedAt.IsZero() && granted > e.Duration+time.Second {
		e.Duration = granted
	}
	return e.Worst()
}

// Billed is Spent, except that a machine which nobody has seen go counts only until its deadline.
func (e Entry) Billed(now time.Time) money.Micros {
	if e.Released || e.Duration == 0 {
		return e.Spent(now)
	}
	return min(e.Spent(now), max(e.Committed(), e.Rate.Upfront+e.Traffic.Cost))
}

// Held is what it may yet cost, beside Billed.
func (e Entry) Held(now time.Time) money.Micros {
	if e.Released {
		return 0
	}
	return max(e.Committed()-e.Billed(now), 0)
}
