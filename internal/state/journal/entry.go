package journal

import (
	"time"

	"github.com/gpudev-go/gpudev/internal/base/money"
)

// Entry is all that the state folder knows of one reservation. Its JSON is
// part of the state format.
type Entry struct {
	ID       string            `json:"id"`
	Provider string            `json:"provider"`
	Notes    map[string]string `json:"notes,omitempty"`
	HostKey  string            `json:"host_key,omitempty"` // pinned at first contact

	Owner  string   `json:"owner,omitempty"` // "": detached
	Spared bool     `json:"spared,omitzero"` // the owner's death ends nothing
	Jobs   []string `json:"jobs,omitempty"`  // those that nobody has waited for

	// Grace is the OrphanTimeout that was asked for, if any: an attendant lets the sandbox outlive its owner by so long.
	Grace time.Duration `json:"grace,omitzero"`
	// ReadyBy is when it is given up unless it has started. It is zero once it has been ready.
	ReadyBy time.Time `json:"ready_by,omitzero"`

	Name     string `json:"name,omitempty"`
	GPU      string `json:"gpu,omitempty"`
	GPUCount int    `json:"gpu_count,omitzero"`
	Disk     string `json:"disk,omitempty"`
	Home     string `json:"home,omitempty"` // the name under which the provider keeps the home folder after the end
	Image    string `json:"image,omitempty"`
	Spot     bool   `json:"spot,omitzero"`
	// AskedImage and Ref are as the request had them. Image is the provider's word, where it gives one.
	AskedImage string `json:"asked_image,omitempty"`
	Ref        string `json:"ref,omitempty"`
	// Run and Sweep say whose machine it is. A sweep without a name has an id.
	Run   string `json:"run,omitempty"`
	Sweep string `json:"sweep,omitempty"`

	Rate        money.Rate    `json:"rate,omitzero"`
	MaxSpend    money.Micros  `json:"max_spend,omitzero"`
	Duration    time.Duration `json:"duration,omitzero"`
	MaxDuration time.Duration `json:"max_duration,omitzero"` // what MaxSpend affords; 0: no limit
	Traffic     Traffic       `json:"traffic,omitzero"`
	Unpriced    bool          `json:"unpriced,omitzero"` // Rate is unknown, not free
	Free        bool          `json:"free,omitzero"`     // Rate is known to be 0; with neither, the offer was not recorded
	Hold        Hold          `json:"hold,omitzero"`

	CreatedAt time.Time `json:"created_at"`
	StartedAt time.Time `json:"started_at,omitzero"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	EndedAt   time.Time `json:"ended_at,omitzero"` // when the bill stopped
	// MeteredTo is StartedAt plus the most time that is known to have passed.
	// It is ahead of a wall clock that has been set back.
	MeteredTo time.Time `json:"metered_to,omitzero"`
	// Uptime is how long the computer had been up at MeteredTo, since the start that Boot names.
	Uptime time.Duration `json:"uptime,omitzero"`
	Boot   string        `json:"boot,omitempty"`

	// Requested says that the provider has answered the create call.
	Requested bool `json:"requested,omitzero"`

	Steps []Step `json:"steps,omitempty"`
	// End is set as soon as the sandbox is meant to end.
	End *End `json:"end,omitempty"`
	// FlushingAt is when a flush before the release last got further.
	FlushingAt time.Time `json:"flushing_at,omitzero"`
	// Released says that the provider has confirmed the end.
	Released bool `json:"released,omitzero"`
}

// Step is one line of the set-up history.
type Step struct {
	Time    time.Time `json:"time"`
	Message string    `json:"message"`
}

// End is when and why a sandbox came to its end.
type End struct {
	Time time.Time `json:"time"`
	Failure
}

// Clock turns a reading of the wall clock into the time that compares with StartedAt and ExpiresAt.
func (e Entry) Clock(now time.Time) time.Time {
	if e.MeteredTo.After(now) {
		return e.MeteredTo
	}
	return now
}

// Elapsed is the billed time by now, or in all once the bill has stopped.
func (e Entry) Elapsed(now time.Time) time.Duration {
	if e.StartedAt.IsZero() {
		return 0
	}
	until := e.EndedAt
	if until.IsZero() {
		until = e.Clock(now)
	}
	return max(until.Sub(e.StartedAt), 0)
}

// Left is the time until the deadline: 0 once that has come, and money.Forever while it is not settled.
func (e Entry) Left(now time.Time) time.Duration { return e.Until(e.Deadline(), now) }

// Until is Left for any deadline.
func (e Entry) Until(deadline, now time.Time) time.Duration {
	if deadline.IsZero() {
		return money.Forever
	}
	return max(deadline.Sub(e.Clock(now)), 0)
}

// Overdue reports whether the deadline, if it is settled, has come by then.
func (e Entry) Overdue(at time.Time) bool { return e.Left(at) == 0 }

// EndsAtSpendLimit reports whether MaxSpend, not the duration that was asked for, sets the deadline.
func (e Entry) EndsAtSpendLimit() bool { return e.MaxDuration > 0 && e.Duration >= e.MaxDuration }

// Spent is what the reservation has cost by now.
func (e Entry) Spent(now time.Time) money.Micros {
	if e.StartedAt.IsZero() {
		return 0
	}
	spent := e.Rate.Upfront + e.Rate.Cost(e.Elapsed(now)) + e.Traffic.Cost
	if e.trafficUnknown() {
		return max(spent, e.MaxSpend)
	}
	return spent
}

// Worst is the most that the reservation can cost, unless it is extended.
func (e Entry) Worst() money.Micros {
	if e.LimitsTraffic() {
		return e.MaxSpend
	}
	return e.Rate.Worst(e.Duration) + e.Traffic.Cost
}
