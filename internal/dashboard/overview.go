package dashboard

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/limits"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/runner/gpuuse"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

const recentRuns = 10

func (r request) overview() (Overview, error) {
	now := time.Now()
	// The journal comes first, so that a run which has just got its machine is not taken for a sandbox.
	entries, journalErr := journal.Open(r.client.Sandboxes.StateDir()).Live()
	runs, runsErr := r.client.Runs.Stored(false)
	status, limitsErr := r.client.Sandboxes.Limits().Status()
	usageErr := r.client.Usage.Complete(r.ctx, &status)
	reply := Overview{
		Now: now, Hourly: status.Hourly.Dollars(), Machines: status.Machines, GPUs: status.GPUs, GPULimit: status.GPULimit,
		Day: newPeriod(status.Day, status.LeftToday()), Month: newPeriod(status.Month, status.Month.Left()),
		Billing:     r.billing(entries, runs, status, now),
		FailedStops: []string{}, Recent: []RunRow{}, Problems: r.problems(journalErr, runsErr, limitsErr, usageErr),
	}
	for _, run := range slices.Backward(runs[max(len(runs)-recentRuns, 0):]) {
		info, _ := r.info(run, false)
		reply.Recent = append(reply.Recent, r.runRow(&info))
	}
	for target, stop := range r.stops.all() {
		if stop.err != nil && !slices.ContainsFunc(reply.Billing, func(b Billing) bool { return b.Target == target }) {
			reply.FailedStops = append(reply.FailedStops, "Stopping "+string(target.Kind)+" "+target.ID+": "+r.failure(nil, stop.err))
		}
	}
	slices.Sort(reply.FailedStops)
	return reply, nil
}

func newPeriod(p limits.Period, left money.Micros) Period {
	return Period{Limit: p.Limit.Dollars(), Spent: p.Spent.Dollars(), Held: p.Held.Dollars(), Left: left.Dollars(), ResetsAt: p.End}
}

// billing gives each machine to what would only ask for another if it alone were ended.
func (r request) billing(entries []journal.Entry, runs []*runner.Run, status limits.Status, now time.Time) []Billing {
	groups, owners := map[Target]*Billing{}, map[string]Target{}
	group := func(target Target, name string) *Billing {
		if groups[target] == nil {
			groups[target] = &Billing{Target: target, Stop: r.stopOf(target), Name: name, Machines: []Machine{}}
		}
		return groups[target]
	}
	sandboxGroup := func(entry journal.Entry) *Billing {
		return group(Target{KindSandbox, entry.ID}, cmp.Or(r.text(nil, entry.Name), human.ShortID(entry.ID)))
	}
	sweepGroup := func(key string) *Billing {
		if r.isUnnamed(key) {
			return group(Target{KindSweep, key}, "")
		}
		return group(Target{KindSweep, key}, key)
	}
	for _, run := range runs {
		record := run.Record()
		if record.Ended() {
			continue
		}
		var owner *Billing
		switch lent := lentBySandbox(&record, entries); {
		case lent != nil:
			owner = sandboxGroup(*lent)
		case record.SweepKey() != "":
			owner = sweepGroup(record.SweepKey())
		default:
			owner = group(Target{KindRun, record.ID}, r.name(&record))
		}
		owner.Runs++
		owner.Waiting = cmp.Or(owner.Waiting, waitingFor(run, entries, status))
		owner.IdleSeconds = max(owner.IdleSeconds, idleFor(run, now).Seconds())
		for _, id := range sandboxesOf(&record) {
			owners[id] = owner.Target
		}
	}
	for _, entry := range entries {
		owner := cmp.Or(groups[owners[entry.ID]], groups[Target{KindRun, entry.Run}])
		if owner == nil && entry.Sweep != "" {
			owner = sweepGroup(entry.Sweep)
		} else if owner == nil {
			owner = sandboxGroup(entry)
		}
		owner.add(newMachine(entry, now))
	}

	all := make([]Billing, 0, len(groups))
	for target, billing := range groups {
		billing.Spent = max(billing.Spent, r.spentBy(target, runs).Dollars())
		all = append(all, *billing)
	}
	slices.SortFunc(all, func(a, b Billing) int {
		return cmp.Or(cmp.Compare(b.Hourly, a.Hourly), strings.Compare(string(a.Kind), string(b.Kind)), strings.Compare(a.ID, b.ID))
	})
	return all
}

// spentBy is the cost of a run or a sweep as its own view gives it, which includes the machines that have ended.
func (s *Server) spentBy(target Target, runs []*runner.Run) (spent money.Micros) {
	switch target.Kind {
	case KindRun:
		return runs[slices.IndexFunc(runs, func(run *runner.Run) bool { return run.ID() == target.ID })].Info().Spent
	case KindSweep:
		if named, err := s.client.Sweeps.Get(target.ID); err == nil {
			return named.Spent
		}
		for _, run := range trialsOf(target.ID, runs) {
			spent += run.Info().Spent
		}
	}
	return spent
}

// lentBySandbox returns the live sandbox that a caller has put the run on, or nil.
func lentBySandbox(record *runstore.Record, entries []journal.Entry) *journal.Entry {
	attempt := record.Current()
	if attempt == nil || record.Plan.LentBy != runstore.ByCaller {
		return nil
	}
	if i := slices.IndexFunc(entries, func(entry journal.Entry) bool { return entry.ID == attempt.Sandbox }); i >= 0 {
		return &entries[i]
	}
	return nil
}

func idleFor(run *runner.Run, now time.Time) time.Duration {
	if record := run.Record(); record.Outcome != nil || record.Current() == nil {
		return 0
	}
	files := run.MetricFiles()
	return gpuuse.IdleFor(files.Files, files.Attempts, now)
}

func (b *Billing) add(m Machine) {
	b.Machines = append(b.Machines, m)
	b.Hourly, b.Spent, b.Held = b.Hourly+m.Hourly, b.Spent+m.Spent, b.Held+m.Held
	if m.Deadline.After(b.Deadline) {
		b.Deadline = m.Deadline
	}
}

func newMachine(entry journal.Entry, now time.Time) Machine {
	state := "active"
	if entry.End != nil || entry.Overdue(now) {
		state = "ending"
	} else if entry.StartedAt.IsZero() || !entry.ReadyBy.IsZero() {
		state = "starting"
	}
	return Machine{
		ID: entry.ID, State: state, Provider: entry.Provider, GPU: entry.GPU, GPUCount: entry.GPUCount, Disk: entry.Disk,
		Hourly: hourly(entry).Dollars(), Spent: entry.Billed(now).Dollars(), Held: entry.Held(now).Dollars(),
		Since: cmp.Or(entry.StartedAt, entry.CreatedAt), Deadline: entry.Deadline(), CutBy: entry.CutBy(),
	}
}

// hourly is 0 before the bill starts, and once it has stopped.
func hourly(entry journal.Entry) money.Micros {
	if entry.StartedAt.IsZero() || !entry.EndedAt.IsZero() {
		return 0
	}
	return entry.Rate.Hourly
}
