package limits

import (
	"errors"
	"io/fs"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/state"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// goneAfter is how long past its deadline a machine's GPUs still count, if nobody confirms its end.
const goneAfter = 10 * time.Minute

// totals lets an admission read the live machines alone. Its JSON is part of the state format.
type totals struct {
	Day   period `json:"day"`
	Month period `json:"month"`
	// Open has the machines that are not in Closed yet, with what each had cost at the last count.
	Open map[string]money.Micros `json:"open"`
}

// count brings the totals up to date, in memory.
func (l *Ledger) count(limits Limits) (Status, totals, error) {
	now := l.now()
	var sums totals
	if limits.OnDollars() {
		sums = l.storedTotals()
	}
	machines, err := l.journal.Live()
	status := Status{GPULimit: limits.GPUs}
	for _, e := range machines {
		status.addLive(e, now)
	}
	if limits.OnDollars() {
		var releasedErr error
		machines, releasedErr = l.withReleased(machines, sums)
		err = errors.Join(err, releasedErr)
	} else {
		machines = nil
	}

	status.Day.count(limits.Day, days, &sums.Day, sums.Open, machines, now)
	status.Month.count(limits.Month, months, &sums.Month, sums.Open, machines, now)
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

// count adds the machines to a stored period, and shows the sum.
func (shown *Period) count(limit money.Micros, c calendar, p *period, lastSeen map[string]money.Micros, machines []journal.Entry, now time.Time) {
	begun := p.advance(c, now)
	before, gone := p.Before, map[string]bool{}
	for id := range lastSeen {
		gone[id] = !begun
	}
	p.Before = map[string]money.Micros{}
	for _, e := range machines {
		delete(gone, e.ID)
		earlier := before[e.ID]
		if seen, known := lastSeen[e.ID]; begun || !known {
			earlier = max(seen, costBefore(e, p.Start, now))
		}
		spent := max(cost(e, now)-earlier, 0)
		if e.Released {
			p.Closed += spent
			continue
		}
		shown.Spent += spent
		if earlier > 0 {
			p.Before[e.ID] = earlier
		}
	}
	for id, inPeriod := range gone { // a request that was refused, or an entry that was deleted by hand
		if inPeriod {
			p.Closed += max(lastSeen[id]-before[id], 0)
		}
	}
	shown.Limit, shown.Spent = limit, shown.Spent+p.Closed
	shown.Start, shown.End = p.Start.In(now.Location()), p.resets(c).In(now.Location())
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
