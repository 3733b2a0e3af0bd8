package runstore

import (
	"math"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// Lender is who holds a machine that a run only borrows.
type Lender string

// Those who lend machines.
const (
	BySweep  Lender = "sweep"
	ByCaller Lender = "caller"
)

// Tenancy is an attempt's place on a borrowed machine. Its JSON is part of the state format.
type Tenancy struct {
	Slot  Slot    `json:"slot,omitzero"`
	Share float64 `json:"share"` // of the machine
	// Template is what its working folder is made from; "": it is uploaded.
	Template string `json:"template,omitempty"`

	Since time.Time `json:"since"`
	// Until is the end of the run's own limits: of its money if AtSpendLimit, else of its time.
	Until        time.Time    `json:"until"`
	AtSpendLimit bool         `json:"at_spend_limit,omitzero"`
	Hourly       money.Micros `json:"hourly,omitzero"` // its part of the machine's rate
	// TrafficBefore is what the machine's traffic had cost at Since, and Traffic the run's part of the rest, once it has left.
	TrafficBefore money.Micros `json:"traffic_before,omitzero"`
	Traffic       money.Micros `json:"traffic,omitzero"`
	// SpentOut says that traffic brought the end of its own money forward, and the command was stopped for that.
	SpentOut bool `json:"spent_out,omitzero"`

	// LeftAt is when it gave the place back, and Spent what it was charged for it.
	LeftAt time.Time    `json:"left_at,omitzero"`
	Spent  money.Micros `json:"spent,omitzero"`
}

// Slot is a part of a machine's GPUs: Count of them from First, of each of which it has Fraction. The zero value is the whole machine.
type Slot struct {
	First    int     `json:"first,omitzero"`
	Count    int     `json:"count,omitzero"`
	Fraction float64 `json:"fraction,omitzero"`
}

// Time is how long the place has been held.
func (t Tenancy) Time(now time.Time) time.Duration {
	switch {
	case t.Since.IsZero():
		return 0
	case !t.LeftAt.IsZero():
		now = t.LeftAt
	}
	return max(now.Sub(t.Since), 0)
}

// Worth is that time at Hourly, and Traffic. It leaves out the machine's boot and idle time.
func (t Tenancy) Worth(now time.Time) money.Micros {
	return money.Rate{Hourly: t.Hourly, Step: time.Millisecond}.Cost(t.Time(now)) + t.Traffic
}

// TrafficOn is the run's part of what the machine's traffic has cost since it came.
func (t Tenancy) TrafficOn(machine journal.Entry) money.Micros {
	return money.Micros(math.Ceil(float64(max(machine.Traffic.Cost-t.TrafficBefore, 0)) * t.Share))
}

// MetOwnLimit reports whether an attempt on a borrowed machine, which was over by end, lasted until the run's own limits stopped it.
func (a Attempt) MetOwnLimit(end time.Time) bool {
	// A machine counts in whole seconds.
	return a.Tenancy.SpentOut || end.Add(a.Margin+time.Second).After(a.Tenancy.Until)
}
