package limits

import (
	"time"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// What a machine that is billed for traffic holds beside its time, in gigabytes. More comes off its time.
const allowedIn, allowedOut = 100, 20

// GrantNew gives an entry that is not in the journal yet as much of this lifetime as is left.
func (s Status) GrantNew(e journal.Entry, lifetime time.Duration) journal.Entry {
	own := e
	e.Duration = 0
	if e.Rate.BillsTraffic() {
		e.MaxSpend = 0
	}
	return s.grant(e, own, 0, lifetime)
}

// Grant is GrantNew for a live entry, which never gets less than it has.
func (s Status) Grant(e journal.Entry, lifetime time.Duration) journal.Entry {
	return s.grant(e, e.Unheld(), e.Worst(), lifetime)
}

func (s Status) grant(e, own journal.Entry, counted money.Micros, lifetime time.Duration) journal.Entry {
	name, period := s.Tightest()
	most := counted + period.Left()
	if name == "" {
		name, most = e.Hold.Limit, money.FromDollars(money.MaxDollars)
	}
	if e.Rate.BillsTraffic() {
		need := e.Rate.Worst(lifetime) + e.Traffic.Cost + allowedIn*e.Rate.In + allowedOut*e.Rate.Out
		if own.MaxSpend > 0 && (lifetime >= own.Duration || need > own.MaxSpend) {
			need = own.MaxSpend
		}
		e.MaxSpend = max(e.MaxSpend, min(need, most))
	}
	affordable := e.Rate.Affords(most - e.Traffic.Cost)
	e.Duration = max(e.Duration, min(lifetime, affordable))
	e.Hold = journal.Hold{
		Wanted: max(own.Duration, e.Duration), OwnMaxSpend: own.MaxSpend, Step: e.Hold.Step, Limit: name, Short: e.Duration < lifetime,
	}
	return e
}
