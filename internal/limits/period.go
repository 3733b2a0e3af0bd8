package limits

import (
	"time"

	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/base/money"
)

// calendar is days or months.
type calendar struct {
	months, days      int
	shortest, longest time.Duration
}

var (
	days   = calendar{days: 1, shortest: 23 * time.Hour, longest: 25 * time.Hour}
	months = calendar{months: 1, shortest: 27 * 24 * time.Hour, longest: 32 * 24 * time.Hour}
)

// start is the first moment, in t's zone, of the period that comes so many after t's.
func (c calendar) start(t time.Time, after int) time.Time {
	year, month, day := t.Date()
	if c.months > 0 {
		day = 1
	}
	return human.Midnight(year, month+time.Month(after*c.months), day+after*c.days, t.Location())
}

// period is the day or the month that is being counted. It is stored, so that
// clients in different zones agree on it, and a clock that is set back opens no other.
type period struct {
	Start time.Time `json:"start"`
	End   time.Time `json:"end"`
	// BehindSince is the clock's reading when it was found to be before Start.
	BehindSince time.Time `json:"behind_since,omitzero"`

	Closed money.Micros            `json:"closed,omitzero"`  // what the released machines have cost in it
	Before map[string]money.Micros `json:"before,omitempty"` // what the others had cost at Start
}

// advance begins a new period if this one is over, and reports whether it has.
func (p *period) advance(c calendar, now time.Time) bool {
	switch {
	case !now.Before(p.End):
		*p = p.next(c, now)
		return true
	case !now.Before(p.Start):
		p.BehindSince = time.Time{}
	case p.BehindSince.IsZero() || now.Before(p.BehindSince):
		p.BehindSince = now
	case now.Sub(p.BehindSince) > c.longest: // the period has passed, by whichever clock was right
		*p = period{}.next(c, now)
		return true
	}
	return false
}

func (p period) next(c calendar, now time.Time) period {
	next := period{Start: c.start(now, 0), End: c.start(now, 1)}
	if next.Start.Before(p.End) { // it ended in another zone
		next.Start = p.End
		if next.End.Sub(next.Start) < c.shortest {
			next.End = c.start(now, 2)
		}
	}
	return next
}

// resets is when advance will begin the next, if the clock goes on as it is.
func (p period) resets(c calendar) time.Time {
	if early := p.BehindSince.Add(c.longest); !p.BehindSince.IsZero() && early.Before(p.Start) {
		return early
	}
	return p.End
}
