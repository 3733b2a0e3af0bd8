package journal

import (
	"time"

	"github.com/gpudev-go/gpudev/internal/base/money"
)

// staleCount is how long before a machine's end its traffic must have been known.
const staleCount = 2 * time.Minute

// Traffic is what a machine's traffic has cost, beside Rate.Upfront. It comes off the time that MaxSpend affords.
type Traffic struct {
	Cost money.Micros `json:"cost,omitzero"`
	// Recent is the cost of about the last ten seconds.
	Recent    money.Micros `json:"recent,omitzero"`
	CountedAt time.Time    `json:"counted_at,omitzero"`
}

// LimitsTraffic reports whether traffic can bring the deadline forward.
func (e Entry) LimitsTraffic() bool { return e.MaxSpend > 0 && e.Rate.BillsTraffic() }

// Count takes in the machine's or the provider's figure. The higher of them holds.
func (e *Entry) Count(traffic Traffic) {
	traffic.Cost = max(traffic.Cost, e.Traffic.Cost)
	e.Traffic = traffic
	if own := e.Unheld(); own.LimitsTraffic() {
		e.MaxDuration = min(e.MaxDuration, max(e.Duration, e.Rate.Affords(own.MaxSpend-e.Traffic.Cost)))
	}
}

// Affordable is how much could be added to Duration within MaxSpend, if there is no more traffic.
func (e Entry) Affordable() time.Duration {
	return max(e.Rate.Affords(e.MaxSpend-e.Traffic.Cost)-e.Duration, 0)
}

// PaidUntil is when all but kept of MaxSpend is used up, if there is no more traffic. It is zero unless LimitsTraffic.
func (e Entry) PaidUntil(kept money.Micros) time.Time {
	if !e.LimitsTraffic() || e.StartedAt.IsZero() {
		return time.Time{}
	}
	return e.StartedAt.Add(e.Rate.Affords(e.MaxSpend - e.Traffic.Cost - kept))
}

// Deadline is when the machine ends itself: ExpiresAt, unless traffic has taken the money for that.
func (e Entry) Deadline() time.Time { return e.deadlineKeeping(0) }

// WorkDeadline is Deadline for a run's command, which leaves money for sending its outputs.
func (e Entry) WorkDeadline() time.Time { return e.deadlineKeeping(e.Rate.ForOutputs(e.MaxSpend)) }

func (e Entry) deadlineKeeping(kept money.Micros) time.Time {
	if paid := e.PaidUntil(kept); !paid.IsZero() && paid.Before(e.ExpiresAt) {
		return paid
	}
	return e.ExpiresAt
}

// trafficUnknown holds for a machine that went while neither it nor its provider could be asked.
func (e Entry) trafficUnknown() bool {
	return e.Released && e.End != nil && !e.Traffic.CountedAt.IsZero() && e.End.Time.Sub(e.Traffic.CountedAt) > staleCount
}
