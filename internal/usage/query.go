package usage

import (
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
)

// By is what the rows of a report are.
type By string

// The groupings.
const (
	Day      By = "day"
	Month    By = "month"
	Provider By = "provider"
	GPU      By = "gpu"
	Run      By = "run"
	Sweep    By = "sweep"
)

// Query is a gpudev.UsageQuery, which documents the fields.
type Query struct {
	By           By
	Since, Until time.Time
	Location     *time.Location // of the days; nil: local
}

func (q Query) check() error {
	switch {
	case !slices.Contains([]By{"", Day, Month, Provider, GPU, Run, Sweep}, q.By):
		return errs.Invalid("{UsageQuery.By} is %.40q", string(q.By)).Hint("give day, month, provider, gpu, run or sweep")
	case !q.Until.IsZero() && !q.Until.After(q.Since):
		return errs.Invalid("{UsageQuery.Until} is not after {UsageQuery.Since}")
	}
	return nil
}

// Report has days and months in order, and other rows with the dearest first. A day with no machine has no row.
type Report struct {
	Rows  []Row
	Total Row // the same for every grouping
}

// Row is a gpudev.UsageRow, which documents the fields.
type Row struct {
	// Key is a day as 2006-01-02, a month as 2006-01, a provider, a GPU type, a run's id or a sweep's name; "" for what belongs to none.
	Key    string
	Name   string // of a run
	Pruned bool   // the run is no longer stored
	Amount
	Machines int
}

// Amount is the figures that add up over rows.
type Amount struct {
	Spent         money.Micros
	Time, GPUTime time.Duration
	UnpricedTime  time.Duration // the part of Time whose price is not known, and so not in Spent
}
