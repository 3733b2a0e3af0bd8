package runner

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// usage is what a run's sandboxes have taken of its limits.
type usage struct {
	spent money.Micros
	// committed counts a sandbox whose end is not confirmed at its worst case.
	committed money.Micros
	time      time.Duration
}

// usage is by the journal, and the driver's used also by its own handles.
func (r *Run) usage(record *runstore.Record) usage {
	if record.Ended() && record.Format < 2 && r.releasedAtEnd() {
		return usage{spent: record.Spent, committed: record.Spent} // it has no bills, and the journal would only repeat this
	}
	sum := total(record, r.bills(record, r.runner.source.Entry), r.tenancyEnd(record))
	if attempt := record.Current(); attempt != nil && record.Plan.LentBy != "" && attempt.Tenancy.LeftAt.IsZero() {
		entry, _ := r.runner.source.Entry(attempt.Sandbox) // without it, none is known
		traffic := attempt.Tenancy.TrafficOn(entry)
		sum.spent, sum.committed = sum.spent+traffic, sum.committed+traffic
	}
	return sum
}

// releasedAtEnd asks the stored record, since Record hides a failed release that has been confirmed later.
func (r *Run) releasedAtEnd() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.record.Unconfirmed == nil
}

// tenancyEnd is now, unless the borrowed machine of the current attempt has ended or is overdue.
func (r *Run) tenancyEnd(record *runstore.Record) time.Time {
	now := time.Now()
	if attempt := record.Current(); attempt != nil && record.Plan.LentBy != "" && attempt.Tenancy.LeftAt.IsZero() {
		if entry, err := r.runner.source.Entry(attempt.Sandbox); err == nil && (entry.Released || entry.Overdue(now)) {
			return cmp.Or(entry.EndedAt, entry.Deadline(), now)
		}
	}
	return now
}

func (d *driver) used() usage { return total(&d.record, d.bills(&d.record, d.entry), time.Now()) }

func (d *driver) entry(id string) (journal.Entry, error) {
	entry, err := d.runner.source.Entry(id)
	if machine := d.handles[id]; machine != nil && (err != nil || !entry.Released) {
		return machine.Entry(), nil
	}
	return entry, err
}

func total(record *runstore.Record, bills []runstore.Bill, tenancyEnd time.Time) (sum usage) {
	var withClone time.Duration
	for _, bill := range bills {
		if bill.HasClone {
			withClone += bill.Time
		}
		sum.spent += bill.Spent
		sum.committed += bill.Spent
		sum.time += bill.Time
		if !bill.Final {
			sum.committed += max(bill.Worst-bill.Spent, 0)
		}
	}
	storage := record.Storage.Cost(time.Now(), withClone)
	sum.spent, sum.committed = sum.spent+storage, sum.committed+storage+record.Storage.Allowance()
	for _, attempt := range record.Attempts {
		share := attempt.Tenancy.Spent
		if attempt.Tenancy.LeftAt.IsZero() {
			share = attempt.Tenancy.Worth(tenancyEnd)
		}
		sum.spent, sum.committed = sum.spent+share, sum.committed+share
	}
	sum.spent, sum.committed = max(sum.spent, record.Spent), max(sum.committed, record.Spent)
	return sum
}

func storedBill(record *runstore.Record, id string) (_ runstore.Bill, found bool) {
	if i := slices.IndexFunc(record.Bills, func(bill runstore.Bill) bool { return bill.Sandbox == id }); i >= 0 {
		return record.Bills[i], true
	}
	return runstore.Bill{Sandbox: id}, false
}

// bills brings the record's up to date. A sandbox whose entry is lost counts at its worst case.
func (r *Run) bills(record *runstore.Record, entryOf func(id string) (journal.Entry, error)) []runstore.Bill {
	bills, now := make([]runstore.Bill, len(record.Sandboxes)), time.Now()
	for i, id := range record.Sandboxes {
		bill, found := storedBill(record, id)
		if bills[i] = bill; bill.Final {
			continue
		}
		switch entry, err := entryOf(id); {
		case err == nil:
			bill.Spent, bill.Time = max(bill.Spent, entry.Spent(now)), max(bill.Time, entry.Elapsed(now))
			bill.Worst, bill.Lifetime, bill.Final = entry.Worst(), entry.Duration, entry.Released
			bill.HasClone = record.Storage.InRateOf(entry)
		case record.Ended(): // record.Spent has it
		case !found && slices.ContainsFunc(record.Attempts, func(a runstore.Attempt) bool { return a.Sandbox == id }):
			bill.Spent, bill.Time = record.Plan.Machine.MaxSpend, record.Plan.Machine.Duration
		default:
			bill.Spent, bill.Time = max(bill.Spent, bill.Worst), max(bill.Time, bill.Lifetime)
		}
		bills[i] = bill
	}
	return bills
}

// Spent is what the run has cost so far.
func (r *Run) Spent() money.Micros { return r.usage(new(r.Record())).spent }

// Committed is the most that the run's sandboxes so far can cost.
func (r *Run) Committed() money.Micros {
	record := r.Record()
	return r.usage(&record).committed
}

func (r *Run) hardware(record *runstore.Record) runstore.Hardware {
	if record.Ended() {
		return record.RanOn
	}
	ids := record.Sandboxes
	if n := len(record.Attempts); n > 0 && (record.Current() != nil || record.Plan.LentBy != "") {
		attempt := record.Attempts[n-1]
		ids = []string{attempt.Sandbox} // not one that only fetches its files
	}
	for _, id := range slices.Backward(ids) {
		if entry, err := r.runner.source.Entry(id); err == nil {
			return runstore.Hardware{Sandbox: id, Provider: entry.Provider, GPU: entry.GPU, GPUCount: entry.GPUCount}
		}
	}
	if providers := record.Plan.Providers; len(providers) == 1 {
		return runstore.Hardware{Provider: providers[0]}
	}
	return runstore.Hardware{}
}

// LatestMachine returns the run's own machine, if it has one that may be billing, and how much of Spec.Duration its deadline leaves.
func (r *Run) LatestMachine() (entry journal.Entry, room time.Duration, found bool) {
	record := r.Record()
	if len(record.Sandboxes) == 0 {
		return entry, 0, false
	}
	entry, err := r.runner.source.Entry(record.Sandboxes[len(record.Sandboxes)-1])
	if err != nil || entry.End != nil || entry.Released {
		return entry, 0, false
	}
	return entry, record.Plan.Machine.Duration - r.usage(&record).time - entry.Until(entry.ExpiresAt, time.Now()), true
}
