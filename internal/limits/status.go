package limits

import (
	"fmt"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// Status is what is in use of the limits.
type Status struct {
	Day, Month Period
	GPULimit   int
	// GPUs, Machines and Hourly are those of the live machines.
	GPUs, Machines int
	Hourly         money.Micros
}

// Period is the present day or month. Spent is counted only under a dollar limit.
type Period struct {
	Limit, Spent, Held money.Micros
	Start, End         time.Time
}

// Left is what is neither spent nor held.
func (p Period) Left() money.Micros { return max(p.Limit-p.Spent-p.Held, 0) }

func (s *Status) addLive(e journal.Entry, now time.Time) {
	if e.Overdue(now) && e.Clock(now).Sub(e.Deadline()) > goneAfter {
		return
	}
	s.GPUs, s.Machines = s.GPUs+e.GPUCount, s.Machines+1
	if !e.StartedAt.IsZero() && e.EndedAt.IsZero() && !e.Overdue(now) {
		s.Hourly += e.Rate.Hourly
	}
}

// Limits returns those that are set.
func (s Status) Limits() Limits {
	return Limits{Day: s.Day.Limit, Month: s.Month.Limit, GPUs: s.GPULimit}
}

// Tightest returns the dollar limit that has less left, and its name; "" if there is none.
func (s Status) Tightest() (name string, _ Period) {
	switch {
	case s.Month.Limit > 0 && (s.Day.Limit == 0 || s.Month.Left() <= s.Day.Left()):
		return "month", s.Month
	case s.Day.Limit > 0:
		return "day", s.Day
	}
	return "", Period{}
}

// LeftToday is what the day's limit has left, but no more than the month's has.
func (s Status) LeftToday() money.Micros {
	if s.Month.Limit > 0 {
		return min(s.Day.Left(), s.Month.Left())
	}
	return s.Day.Left()
}

// Describe says what is spent and held of the tightest limit, and when it resets.
func (s Status) Describe() string {
	name, p := s.Tightest()
	held := ""
	if p.Held > 0 {
		held = fmt.Sprintf(", %v is held by %s", p.Held, human.Count(s.Machines, "live machine"))
	}
	return fmt.Sprintf("of the %s's limit of %v, %v is spent%s and %v is left; it resets on %s",
		name, p.Limit, p.Spent, held, p.Left(), p.End.Format("2 Jan at 15:04 MST"))
}

// Unheld is the status if every live machine ended now.
func (s Status) Unheld() Status {
	s.Day.Held, s.Month.Held = 0, 0
	return s
}

// Share is how long one of so many machines can run on its part of what is left.
func (s Status) Share(rate money.Rate, machines int) time.Duration {
	_, p := s.Tightest()
	return rate.Affords(p.Left() / money.Micros(machines))
}

// Refuse is the error for work that what is left does not pay for.
func (s Status) Refuse(work string) error {
	err := errs.OfKind(errs.ErrFolderLimit, "%w: too little is left for %s: %s", errs.ErrSpendLimit, work, s.Describe())
	if s.Day.Held > 0 {
		return err.Hint("end other work, or raise the limit with {Client.SetLimits}")
	}
	return err.Hint("raise the limit with {Client.SetLimits}")
}
