package usage

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/money"
)

// charge is a machine's bill, a run's share of one, or money that went on no machine.
type charge struct {
	span
	hardware
	part     float64 // of a machine; 0: none, as for storage
	unpriced bool
	sweep    string
	run      *payer // nil: the charge is its pool's
	pool     pool
}

// pool is what runs have shares of: all of a sweep's shared machines, since its trials also pay for offers that failed, or else one machine.
type pool struct{ sweep, machine string }

// payer is a run as its row shows it.
type payer struct {
	key, name string
	pruned    bool
}

// books has every dollar once in charges. The shares only say who had the use of the pools.
type books struct{ charges, shares []charge }

// newBooks settles who pays for what. A machine's own figures hold over those of a run.
func newBooks(machines map[string]machine, runs []run, stored map[string]bool, now time.Time) books {
	b := books{charges: make([]charge, 0, len(machines))}
	slices.SortFunc(runs, func(x, y run) int { return cmp.Or(y.CreatedAt.Compare(x.CreatedAt), cmp.Compare(x.ID, y.ID)) })
	payers, booked, lentBy := make(map[string]*payer, len(runs)), make(map[string]bool, len(machines)), map[string]string{}
	for _, r := range runs {
		who := &payer{key: r.ID, name: r.Name, pruned: !stored[r.ID]}
		if payers[r.ID] == nil {
			payers[r.ID] = who
		} else { // a later run has its id
			who.key, who.pruned = r.key(), true
		}
		b.addRun(r, who, machines, now)
		for _, own := range r.Bills {
			booked[own.Machine] = true
		}
		for _, s := range r.Shares {
			if s.BySweep {
				lentBy[s.Machine] = r.Sweep
			}
		}
	}
	for i, s := range b.shares {
		b.shares[i].pool = poolOf(machines[s.pool.machine], lentBy)
	}
	for id, m := range machines {
		if booked[id] || m.Start.IsZero() {
			continue
		}
		c := m.charge()
		c.pool, c.sweep = poolOf(m, lentBy), cmp.Or(m.Sweep, lentBy[id])
		if m.Run != "" { // its record has been deleted by hand
			payers[m.Run] = cmp.Or(payers[m.Run], &payer{key: m.Run, pruned: !stored[m.Run]})
			c.run = payers[m.Run]
		}
		b.charges = append(b.charges, c)
	}
	b.addSweepsStorage()
	return b
}

func poolOf(m machine, lentBy map[string]string) pool {
	if sweep := cmp.Or(m.Sweep, lentBy[m.ID]); sweep != "" {
		return pool{sweep: sweep}
	}
	return pool{machine: m.ID}
}

func (m machine) charge() charge {
	return charge{span: m.span, hardware: m.hardware, part: 1, unpriced: m.Unpriced}
}

// addRun falls back on the run's own figures for a machine that left the journal before there was a history.
func (b *books) addRun(r run, who *payer, machines map[string]machine, now time.Time) {
	for _, own := range r.Bills {
		m := machines[own.Machine]
		r.Sweep = cmp.Or(r.Sweep, m.Sweep)
		if r.Provider == "" {
			r.hardware = m.hardware
		}
	}
	add := func(to *[]charge, c charge) {
		c.run, c.sweep = who, r.Sweep
		*to = append(*to, c)
	}
	guess := func(s span, part float64) charge {
		return charge{span: s, hardware: r.hardware, part: part, unpriced: r.Spent+s.Spent == 0 && !isOwn(r.Provider)}
	}
	whole := span{Start: r.CreatedAt, Time: max(cmp.Or(r.EndedAt, now).Sub(r.CreatedAt), 0)}
	rest, next, unbilled := r.Spent, r.CreatedAt, false
	for _, own := range r.Bills {
		switch m, known := machines[own.Machine]; {
		case known && !m.Start.IsZero():
			add(&b.charges, m.charge())
			// The record of a run that ended unconfirmed may count past the machine's deadline.
			rest, next = rest-max(m.Spent, own.Spent), m.end()
		case own.Time > 0 || own.Spent > 0:
			add(&b.charges, guess(span{next, own.Time, own.Spent}, 1))
			rest, next = rest-own.Spent, next.Add(own.Time)
		case !known && own.Used && !r.EndedAt.IsZero(): // format 1 kept only the sum
			unbilled = true
		}
	}
	for _, s := range r.Shares {
		rest -= s.Spent
		if m, known := machines[s.Machine]; known {
			add(&b.shares, charge{span: s.span, hardware: m.hardware, part: s.Part, unpriced: m.Unpriced, pool: pool{machine: m.ID}})
		} else {
			add(&b.charges, guess(s.span, s.Part))
		}
	}
	whole.Spent = max(rest, r.Storage)
	if unbilled {
		add(&b.charges, guess(whole, 1))
	} else if whole.Spent > 0 {
		add(&b.charges, charge{span: whole, hardware: r.hardware})
	}
}

// addSweepsStorage adds what trials have paid beyond their machines' bills, which is for the machines' clones.
func (b *books) addSweepsStorage() {
	beyond, latest := map[pool]money.Micros{}, map[pool]charge{}
	for _, s := range b.shares {
		beyond[s.pool] += s.Spent
		if s.pool.sweep != "" && s.Start.After(latest[s.pool].Start) {
			latest[s.pool] = s
		}
	}
	for _, c := range b.charges {
		if c.run == nil {
			beyond[c.pool] -= c.Spent
		}
	}
	for p, s := range latest {
		if beyond[p] > 0 {
			b.charges = append(b.charges, charge{span: span{s.Start, s.Time, beyond[p]}, hardware: s.hardware, sweep: p.sweep, pool: p})
		}
	}
}
