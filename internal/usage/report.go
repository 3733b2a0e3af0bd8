package usage

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/human"
)

func (b books) report(query Query) Report {
	var report Report
	table, pools := table{}, map[pool]Row{}
	for _, c := range b.charges {
		amount, within := c.between(query.Since, query.Until)
		if !within {
			continue
		}
		report.Total.add(amount, c.machines())
		switch {
		case query.By.isTime():
			table.addPeriods(c, query)
		case query.By == Provider:
			table.row(payer{key: c.Provider}).add(amount, c.machines())
		case query.By == GPU:
			table.row(payer{key: c.GPU}).add(amount, c.machines())
		case query.By == Sweep:
			table.row(payer{key: c.sweep}).add(amount, c.machines())
		case c.run != nil:
			table.row(*c.run).add(amount, c.machines())
		default:
			sum := pools[c.pool]
			sum.add(amount, c.machines())
			pools[c.pool] = sum
		}
	}
	table.addShares(b.shares, pools, query)

	for _, row := range table {
		report.Rows = append(report.Rows, *row)
	}
	slices.SortFunc(report.Rows, func(x, y Row) int {
		if query.By.isTime() {
			return cmp.Compare(x.Key, y.Key)
		}
		return cmp.Or(cmp.Compare(y.Spent, x.Spent), cmp.Compare(y.Time, x.Time), cmp.Compare(x.Key, y.Key))
	})
	return report
}

type table map[string]*Row

func (t table) row(who payer) *Row {
	if t[who.key] == nil {
		t[who.key] = &Row{Key: who.key, Name: who.name, Pruned: who.pruned}
	}
	return t[who.key]
}

func (t table) addPeriods(c charge, query Query) {
	from := c.Start
	if from.Before(query.Since) {
		from = query.Since
	}
	for {
		from = from.In(query.Location)
		key, until := query.By.periodOf(from)
		if !query.Until.IsZero() && query.Until.Before(until) {
			until = query.Until
		}
		amount, within := c.between(from, until)
		if !within || !until.After(from) {
			return
		}
		t.row(payer{key: key}).add(amount, c.machines())
		from = until
	}
}

func (by By) isTime() bool { return by == Day || by == Month }

// periodOf gives the day or the month that t is in.
func (by By) periodOf(t time.Time) (key string, end time.Time) {
	year, month, day := t.Date()
	if by == Month {
		return t.Format("2006-01"), human.Midnight(year, month+1, 1, t.Location())
	}
	return t.Format(time.DateOnly), human.Midnight(year, month, day+1, t.Location())
}

// addShares parts each pool among its runs, and gives the rest to no run.
// Runs that were each charged for all of one sandbox at the same time get less, since it was paid for once.
func (t table) addShares(shares []charge, pools map[pool]Row, query Query) {
	claims := map[pool]Amount{}
	for _, s := range shares {
		amount, _ := s.between(query.Since, query.Until)
		claims[s.pool] = claims[s.pool].plus(amount)
	}
	for _, s := range shares {
		claim, within := s.between(query.Since, query.Until)
		left, found := pools[s.pool]
		if !within || !found {
			continue
		}
		all := claims[s.pool]
		given := Amount{
			portion(left.Spent, claim.Spent, all.Spent), portion(left.Time, claim.Time, all.Time),
			portion(left.GPUTime, claim.GPUTime, all.GPUTime), portion(left.UnpricedTime, claim.UnpricedTime, all.UnpricedTime),
		}
		t.row(*s.run).add(given, 1)
		left.Amount = left.minus(given)
		pools[s.pool], claims[s.pool] = left, all.minus(claim)
	}
	for _, left := range pools {
		if left.Amount != (Amount{}) {
			t.row(payer{}).add(left.Amount, left.Machines)
		}
	}
}

// portion is the claim, or its part of what there is if that is less than all the claims.
func portion[N ~int64](there, claim, all N) N {
	if all <= there {
		return claim
	}
	return scale(there, claim, all)
}

// scale is n×part/whole, for a part that is cut to lie between 0 and the whole.
func scale[N, M ~int64](n N, part, whole M) N {
	switch {
	case part <= 0 || n <= 0:
		return 0
	case part >= whole:
		return n
	}
	hi, lo := bits.Mul64(uint64(n), uint64(part))
	quotient, _ := bits.Div64(hi, lo, uint64(whole))
	return N(quotient)
}

func (c charge) machines() int { return int(math.Ceil(min(c.part, 1))) }

// between is a difference of running sums, so that adjoining periods add up exactly. A zero time leaves that end open.
func (c charge) between(since, until time.Time) (_ Amount, within bool) {
	length := max(c.Time, 1)
	from, to := time.Duration(0), length
	if since.After(c.Start) {
		from = since.Sub(c.Start)
	}
	if !until.IsZero() {
		to = min(until.Sub(c.Start), length)
	}
	if from >= to {
		return Amount{}, false
	}
	used := time.Duration(float64(c.Time) * c.part)
	amount := Amount{
		Spent: scale(c.Spent, to, length) - scale(c.Spent, from, length),
		Time:  scale(used, to, length) - scale(used, from, length),
	}
	amount.GPUTime = amount.Time * time.Duration(c.GPUCount)
	if c.unpriced {
		amount.UnpricedTime = amount.Time
	}
	return amount, true
}

func (r *Row) add(amount Amount, machines int) {
	r.Amount, r.Machines = r.plus(amount), r.Machines+machines
}

func (a Amount) plus(b Amount) Amount {
	return Amount{a.Spent + b.Spent, a.Time + b.Time, a.GPUTime + b.GPUTime, a.UnpricedTime + b.UnpricedTime}
}

func (a Amount) minus(b Amount) Amount {
	return a.plus(Amount{-b.Spent, -b.Time, -b.GPUTime, -b.UnpricedTime})
}
