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
	"github.com/gpudev-go/gpudev/internal/usage"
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
// that is [ErrSpendLimit]. An unknown price is refused, and so is a machine that cannot end itself.
//
// A sandbox holds its whole Duration, and so does a run that is left going or has a MaxSpend or Duration of its own. An
// attached run with neither holds an hour at a time. The machines of a detached sweep with no limit for each trial begin with
// equal parts of what is unspent, and then do the same. RunPod and OSDC cannot move a deadline, so there all is held at once.
//
// A machine that is billed for traffic and has no MaxSpend also holds the price of 100 GB in and 20 GB out, and more traffic
// shortens its life. A request whose answer was lost counts as a machine that ran.
type Limits struct {
	Day, Month USD // each ends at local midnight; a clock that is set back opens no new one
	// GPUs is the most at once. A sandbox waits for room up to its ReadyTimeout, and a run until it is stopped,
	// each client's in order. A machine with more is refused. Copying a RunPod disk takes two.
	GPUs int
}

// SetLimits replaces the state folder's limits. What the day and the month have
// cost so far counts against them. Live machines keep their deadlines.
func (c *Client) SetLimits(ctx context.Context, to Limits) error {
	return c.UpdateLimits(ctx, func(l *Limits) { *l = to })
}

// UpdateLimits is SetLimits for changing some of them. Other clients wait while change runs, so it must not use a client.
func (c *Client) UpdateLimits(ctx context.Context, change func(*Limits)) error {
	_, err := call(ctx, c, func(ctx context.Context) (none struct{}, _ error) {
		return none, c.sandboxes.Limits().Update(ctx, func(stored *limits.Limits) error {
			to := newLimits(*stored)
			change(&to)
			if to.GPUs < 0 {
				return errs.Invalid("{Limits.GPUs} is %d", to.GPUs).Hint("give a number of GPUs")
			}
			*stored = limits.Limits{Day: to.Day.micros(), Month: to.Month.micros(), GPUs: to.GPUs}
			return cmp.Or(to.Day.checkLimit("Limits.Day"), to.Month.checkLimit("Limits.Month"), state.CheckFormat(c.sandboxes.StateDir()))
		})
	})
	return err
}

func newLimits(l limits.Limits) Limits {
	return Limits{Day: usd(l.Day), Month: usd(l.Month), GPUs: l.GPUs}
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
	Left     USD // of the limit, if there is one; a day never has more left than its month
	ResetsAt time.Time
}

// Limits reads the state folder, and asks no provider. With an error for a damaged file, it still has all else.
func (c *Client) Limits(ctx context.Context) (LimitStatus, error) {
	return call(ctx, c, func(ctx context.Context) (LimitStatus, error) {
		status, err := c.sandboxes.Limits().Status()
		spentErr := c.usage.Complete(ctx, &status)
		return newLimitStatus(status), cmp.Or(err, spentErr)
	})
}

func newLimitStatus(s limits.Status) LimitStatus {
	spending := func(p limits.Period, left money.Micros) Spending {
		return Spending{Spent: usd(p.Spent), Held: usd(p.Held), Left: usd(left), ResetsAt: p.End}
	}
	return LimitStatus{
		Limits: newLimits(s.Limits()), Day: spending(s.Day, s.LeftToday()), Month: spending(s.Month, s.Month.Left()),
		GPUs: s.GPUs, Machines: s.Machines, HourlyPrice: usd(s.Hourly),
	}
}

// UsageBy is what the rows of a [Usage] are.
type UsageBy string

// The groupings.
const (
	ByDay      UsageBy = "day"
	ByMonth    UsageBy = "month"
	ByProvider UsageBy = "provider"
	ByGPU      UsageBy = "gpu"
	ByRun      UsageBy = "run"
	BySweep    UsageBy = "sweep"
)

// UsageQuery chooses a [Usage]. The zero value is all days.
type UsageQuery struct {
	By           UsageBy
	Since, Until time.Time // a machine that runs across either counts in part
}

// Usage is what a state folder's machines have cost. A machine's cost is spread evenly over its
// time. A live one counts until now or its deadline, though [Client.Reap] may find that it ended sooner.
// Runs that share a machine split its cost.
type Usage struct {
	Rows  []UsageRow // days or months in order, and others with the dearest first
	Total UsageRow   // the same for every grouping
}

// UsageRow is the spend of one day, month, provider, GPU type, run or sweep.
type UsageRow struct {
	// Key is a local day as "2026-12-24", a month as "2026-12", a provider, a GPU type, a run's id or a sweep's name.
	// It is "" for what belongs to no run or sweep, such as a sandbox.
	Key    string
	Name   string // of a run
	Pruned bool   // the run is no longer stored

	Spent         USD
	Machines      int           // one that several rows share counts in each
	Time, GPUTime time.Duration // of machines, and of all their GPUs; a run has its share
	UnpricedTime  time.Duration // the part of Time whose price is unknown, and so not in Spent
}

// Usage adds up the spend of the state folder, live machines included, and asks no provider.
// [Client.PruneRuns] never lowers it. With an error for a damaged file, it still has all else.
func (c *Client) Usage(ctx context.Context, query UsageQuery) (Usage, error) {
	return call(ctx, c, func(ctx context.Context) (Usage, error) {
		report, err := c.usage.Report(ctx, usage.Query{By: usage.By(query.By), Since: query.Since, Until: query.Until})
		return Usage{Rows: convertAll(report.Rows, newUsageRow), Total: newUsageRow(report.Total)}, err
	})
}

func newUsageRow(r usage.Row) UsageRow {
	return UsageRow{Key: r.Key, Name: r.Name, Pruned: r.Pruned, Spent: usd(r.Spent), Machines: r.Machines, Time: r.Time, GPUTime: r.GPUTime, UnpricedTime: r.UnpricedTime}
}
