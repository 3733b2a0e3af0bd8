package limits

import (
	"errors"
	"io/fs"
	"maps"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/state"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// goneAfter is how long past its deadline a machine's GPUs still count, if nobody confirms its end.
const goneAfter = 10 * time.Minute

// totals lets an admission read the live machines alone. Its JSON is part of the state format.
type totals struct {
	Clock clock  `json:"clock"`
	Day   period `json:"day"`
	Month period `json:"month"`
	// Open has the machines that are not in Closed yet, with what each had cost at the last count.
	Open map[string]money.Micros `json:"open"`
}

// count brings the totals up to date, in memory.
func (l *Ledger) count(limits Limits) (Status, totals, error) {
	read := l.read()
	now := read.Now
	var sums totals
	if limits.OnDollars() {
		sums = l.storedTotals()
	}
	machines, err := l.journal.Live()
	status := Status{GPULimit: limits.GPUs}
	var held money.Micros
	for _, e := range machines {
		held += e.Held(now)
		status.addLive(e, now)
	}
	if limits.OnDollars() {
		var releasedErr error
		machines, releasedErr = l.withReleased(machines, sums)
		err = errors.Join(err, releasedErr)
	} else {
		machines = nil
	}

	wasAhead := sums.Clock.AheadSince > 0
	c := census{machines: machines, lastSeen: sums.Open, now: now, ahead: sums.Clock.ahead(read)}
	c.undated = wasAhead || c.ahead > 0
	status.Day, status.Month = c.addTo(&sums.Day, days), c.addTo(&sums.Month, months)
	status.Day.Limit, status.Month.Limit = limits.Day, limits.Month
	status.Day.Held, status.Month.Held = held, held
	sums.Open = map[string]money.Micros{}
	for _, e := range machines {
		if !e.Released {
			sums.Open[e.ID] = cost(e, now)
		}
	}
	return status, sums, err
}

// storedTotals has a nil Open if there are none that can be used.
func (l *Ledger) storedTotals() totals {
	sums, err := state.ReadJSON[totals](l.totalsPath())
	if err != nil || sums.Open == nil || sums.Day.End.IsZero() || sums.Month.End.IsZero() {
		return totals{}
	}
	return sums
}

// withReleased adds the machines that have gone since the last count, or all that have if there was none.
func (l *Ledger) withReleased(machines []journal.Entry, sums totals) (_ []journal.Entry, err error) {
	listed := map[string]bool{}
	for _, e := range machines {
		listed[e.ID] = true
	}
	if sums.Open == nil {
		ended, err := l.journal.Ended("")
		for _, e := range ended {
			if !listed[e.ID] {
				machines = append(machines, e)
			}
		}
		return machines, err
	}
	for id := range sums.Open {
		if listed[id] {
			continue
		}
		if e, readErr := l.journal.Read(id); readErr == nil {
			machines = append(machines, e)
		} else if !errors.Is(readErr, fs.ErrNotExist) {
			err = errors.Join(err, readErr)
		}
	}
	return machines, err
}

// census is the machines at one moment.
type census struct {
	machines []journal.Entry
	lastSeen map[string]money.Micros // totals.Open
	now      time.Time
	ahead    time.Duration // of now, the time by which periods go
	undated  bool          // the clock has been set back, so their times do not tell what they had cost by midnight
}

// addTo brings a stored period up to date, and returns its sum.
func (c census) addTo(p *period, kind calendar) Period {
	begun := p.advance(kind, c.now.Add(c.ahead))
	before, gone := p.Before, maps.Clone(c.lastSeen)
	p.Before = map[string]money.Micros{}
	var open money.Micros
	for _, e := range c.machines {
		delete(gone, e.ID)
		earlier := before[e.ID]
		if seen, known := c.lastSeen[e.ID]; begun || !known {
			earlier = seen
			if !c.undated {
				earlier = max(seen, costBefore(e, p.Start, c.now))
			}
		}
		spent := max(cost(e, c.now)-earlier, 0)
		if e.Released {
			p.Closed += spent
		} else {
			open, p.Before[e.ID] = open+spent, earlier
		}
	}
	for id, seen := range gone { // a request that was refused, or an entry that was deleted by hand
		if !begun {
			p.Closed += max(seen-before[id], 0)
		}
	}
	zone := c.now.Location()
	return Period{Spent: p.Closed + open, Start: p.Start.In(zone), End: p.resets(kind).Add(-c.ahead).In(zone)}
}

// cost takes a request whose answer died with its client for a machine that ran.
func cost(e journal.Entry, now time.Time) money.Micros {
	if e.Released && !e.Requested && e.StartedAt.IsZero() {
		return min(e.Rate.Worst(e.EndedAt.Sub(e.CreatedAt)), e.Worst())
	}
	return e.Billed(now)
}

// costBefore leaves the traffic of a machine that outlived the moment to the time after it.
func costBefore(e journal.Entry, moment, now time.Time) money.Micros {
	switch {
	case !e.EndedAt.IsZero() && !e.EndedAt.After(moment):
		return cost(e, now)
	case e.StartedAt.IsZero() || !e.StartedAt.Before(moment):
		return 0
	}
	return min(e.Rate.Upfront+e.Rate.Cost(moment.Sub(e.StartedAt)), cost(e, now))
}
