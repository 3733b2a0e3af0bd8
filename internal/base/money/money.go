// Package money does the sums of spend limits, in integers.
package money

import (
	"fmt"
	"math"
	"math/bits"
	"time"
)

// Micros is an amount in millionths of a US dollar.
type Micros int64

// MaxDollars is the largest amount that FromDollars is meant for.
const MaxDollars = 1e9

// Forever is what a free rate affords. It leaves room for sums.
const Forever = time.Duration(math.MaxInt64 / 4)

// FromDollars rounds to the nearest millionth.
func FromDollars(dollars float64) Micros { return Micros(math.Round(dollars * 1e6)) }

// Valid reports whether dollars is a number from 0 to MaxDollars.
func Valid(dollars float64) bool { return dollars >= 0 && dollars <= MaxDollars }

// Dollars converts the amount for the public API.
func (m Micros) Dollars() float64 { return float64(m) / 1e6 }

// String gives dollars and cents, or more digits where those would read as nothing.
func (m Micros) String() string {
	if m > 0 && m < 5000 {
		return fmt.Sprintf("$%.4f", max(m, 100).Dollars())
	}
	cents := (m + 5000) / 10000
	return fmt.Sprintf("$%d.%02d", cents/100, cents%100)
}

// Rate is how a provider bills one machine.
type Rate struct {
	Hourly  Micros        `json:"hourly"`
	Step    time.Duration `json:"step,omitzero"`    // time is rounded up to this; 0: a second
	Minimum time.Duration `json:"minimum,omitzero"` // the least time that is charged
	Lag     time.Duration `json:"lag,omitzero"`     // how long the bill may run past a deadline

	// In and Out are the prices of a gigabyte that it receives and sends.
	In  Micros `json:"in,omitzero"`
	Out Micros `json:"out,omitzero"`
	// Upfront is assumed for the traffic from before it can count its own, such as its image's.
	Upfront Micros `json:"upfront,omitzero"`
}

// BillsTraffic reports whether time alone does not settle the bill.
func (r Rate) BillsTraffic() bool { return r.In > 0 || r.Out > 0 }

// Typical is the price by which offers compare: a first hour, with some data fetched and a model sent back.
func (r Rate) Typical() Micros { return r.Hourly + r.Upfront + 10*r.In + 2*r.Out }

// ForOutputs is the part of a limit that a run's command leaves for sending its outputs.
func (r Rate) ForOutputs(limit Micros) Micros { return min(limit/10, 20*r.Out) }

func (r Rate) step() time.Duration {
	if r.Step <= 0 {
		return time.Second
	}
	return r.Step
}

// Cost is the charge for the time of a machine that was billed for d.
func (r Rate) Cost(d time.Duration) Micros {
	step := r.step()
	billed := (min(max(d, r.Minimum, 0), Forever) + step - 1) / step * step
	cost, inexact := mulDiv(int64(r.Hourly), int64(billed), int64(time.Hour))
	if inexact {
		cost++
	}
	return Micros(cost)
}

// Worst is the most that a machine with a deadline after d can cost, beside the traffic that it counts.
func (r Rate) Worst(d time.Duration) Micros { return r.Upfront + r.Cost(min(d, Forever)+r.Lag) }

// Affords is the longest d whose Worst is within limit, or 0 if there is none.
func (r Rate) Affords(limit Micros) time.Duration {
	if r.Hourly <= 0 {
		return Forever
	}
	paid, _ := mulDiv(int64(max(limit-r.Upfront, 0)), int64(time.Hour), int64(r.Hourly))
	billed := time.Duration(paid) / r.step() * r.step()
	if billed < r.Minimum {
		return 0
	}
	return max(billed-r.Lag, 0)
}

// mulDiv gives a*b/c without overflow, capped so that results can be added up.
func mulDiv(a, b, c int64) (quotient int64, inexact bool) {
	hi, lo := bits.Mul64(uint64(a), uint64(b))
	if hi >= uint64(c) {
		return int64(Forever), false
	}
	q, rest := bits.Div64(hi, lo, uint64(c))
	return int64(min(q, uint64(Forever))), rest != 0
}
