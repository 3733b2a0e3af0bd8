package gpudev

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/limits"
	"github.com/gpudev-go/gpudev/internal/state"
)

// USD is an amount in US dollars, so that MaxSpend: 5 means $5.
type USD float64

// String gives dollars and cents, such as "$1.05".
func (u USD) String() string {
	if !money.Valid(float64(u)) {
		return fmt.Sprintf("$%g", float64(u))
	}
	return u.micros().String()
}

func (u USD) micros() money.Micros { return money.FromDollars(float64(u)) }

func usd(m money.Micros) USD { return USD(m.Dollars()) }

// checkLimit also refuses an amount that would round to "no limit".
func (u USD) checkLimit(field errs.Name) error {
	if u == 0 || money.Valid(float64(u)) && u.micros() > 0 {
		return nil
	}
	return errs.Invalid("%s is %g", field, float64(u)).Hint("give dollars, such as 5, or 0 for no limit")
}

// Limits bind the sandboxes, runs and sweeps of every client of a state folder. 0 means no limit.
//
// A machine holds what it could cost until its deadline, so the dollar limits hold even if
// every client dies. If less is left, it gets an earlier deadline and a warning. If nothing is,
// that is [ErrSpendLimit]. An unknown price is refused.
type Limits struct {
	Day, Month USD // each ends at local midnight
	GPUs       int // at once; work past it waits
}

// SetLimits replaces the state folder's limits. What the day and the month have
// cost so far counts against them. Live machines keep their deadlines.
func (c *Client) SetLimits(ctx context.Context, to Limits) error {
	_, err := call(ctx, c, func(ctx context.Context) (none struct{}, _ error) {
		if to.GPUs < 0 {
			return none, errs.Invalid("{Limits.GPUs} is %d", to.GPUs).Hint("give a number of GPUs")
		}
		if err := cmp.Or(to.Day.checkLimit("Limits.Day"), to.Month.checkLimit("Limits.Month"), state.CheckFormat(c.sandboxes.StateDir())); err != nil {
			return none, err
		}
		return none, c.sandboxes.Limits().Set(ctx, limits.Limits{Day: to.Day.micros(), Month: to.Month.micros(), GPUs: to.GPUs})
	})
	return err
}

// LimitStatus is the state folder's limits, and what is in use of them.
type LimitStatus struct {
	Limits     Limits
	Day, Month Spending
	// GPUs, Machines and HourlyPrice are those of the live machines.
	GPUs, Machines int
	HourlyPrice    USD
}

// Spending is the money of the present day or month.
type Spending struct {
	Spent    USD
	Held     USD // what the live machines may yet cost, until their deadlines
	Left     USD // of the limit, if there is one
	ResetsAt time.Time
}

// Limits reads the state folder, and asks no provider.
func (c *Client) Limits(ctx context.Context) (LimitStatus, error) {
	s, err := call(ctx, c, func(context.Context) (limits.Status, error) { return c.sandboxes.Limits().Status() })
	spending := func(p limits.Period) Spending {
		return Spending{Spent: usd(p.Spent), Held: usd(p.Held), Left: usd(p.Left()), ResetsAt: p.End}
	}
	return LimitStatus{
		Limits: Limits{Day: usd(s.Day.Limit), Month: usd(s.Month.Limit), GPUs: s.GPULimit},
		Day:    spending(s.Day), Month: spending(s.Month), GPUs: s.GPUs, Machines: s.Machines, HourlyPrice: usd(s.Hourly),
	}, err
}
