package usage

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// The JSON of these types is part of the state format.

// span is money that was spent evenly over a time.
type span struct {
	Start time.Time     `json:"start,omitzero"`
	Time  time.Duration `json:"time,omitzero"`
	Spent money.Micros  `json:"spent,omitzero"`
}

func (s span) end() time.Time { return s.Start.Add(s.Time) }

type hardware struct {
	Provider string `json:"provider,omitempty"`
	GPU      string `json:"gpu,omitempty"`
	GPUCount int    `json:"gpu_count,omitzero"`
}

// machine is what the history keeps of a journal entry.
type machine struct {
	ID    string `json:"id"`
	Run   string `json:"run,omitempty"`
	Sweep string `json:"sweep,omitempty"`
	hardware
	span
	Unpriced bool `json:"unpriced,omitzero"`
}

func (m machine) key() string { return m.ID }

func machineOf(entry journal.Entry, now time.Time) machine {
	m := machine{
		ID: entry.ID, Run: entry.Run, Sweep: entry.Sweep,
		hardware: hardware{entry.Provider, entry.GPU, entry.GPUCount},
		span:     span{entry.StartedAt, entry.Elapsed(now), entry.Billed(now)},
		Unpriced: entry.Unpriced || entry.Rate.Hourly == 0 && !isOwn(entry.Provider),
	}
	if deadline := entry.Deadline(); entry.EndedAt.IsZero() && !deadline.IsZero() {
		m.Time = max(min(m.Time, deadline.Sub(m.Start)+entry.Rate.Lag), 0)
	}
	return m
}

// isOwn is true of the providers that are free unless they are given a price. On others, an older entry has 0 for an unknown price.
func isOwn(provider string) bool { return provider == "local" || provider == "hosts" }

// run is what the history keeps of a run's record.
type run struct {
	ID        string    `json:"id"`
	Name      string    `json:"name,omitempty"`
	Sweep     string    `json:"sweep,omitempty"`
	CreatedAt time.Time `json:"created_at"`
	EndedAt   time.Time `json:"ended_at,omitzero"`
	hardware
	Spent   money.Micros `json:"spent,omitzero"`   // in all, once it has ended
	Storage money.Micros `json:"storage,omitzero"` // of its clone, while no machine paid for that
	Bills   []bill       `json:"bills,omitempty"`
	Shares  []share      `json:"shares,omitempty"`
	// Record is the version of the file that this was read from.
	Record runstore.Stamp `json:"record,omitzero"`
}

// key has the time too, since the id of a pruned run is given out again.
func (r run) key() string {
	if r.ID == "" {
		return ""
	}
	return r.ID + " " + r.CreatedAt.UTC().Format(time.RFC3339Nano)
}

// bill is a machine of the run's own, by the run's record.
type bill struct {
	Machine string        `json:"machine"`
	Time    time.Duration `json:"time,omitzero"`
	Spent   money.Micros  `json:"spent,omitzero"`
	Used    bool          `json:"used,omitzero"` // by an attempt, so it did start
}

// share is an attempt on a borrowed machine.
type share struct {
	Machine string  `json:"machine"`
	Part    float64 `json:"part"`
	BySweep bool    `json:"by_sweep,omitzero"`
	span
}

// runOf gives a run that is under way the figures that it has by now. live has the machines whose end is not confirmed.
func runOf(record *runstore.Record, live map[string]journal.Entry, machines map[string]machine, now time.Time) run {
	r := run{
		ID: record.ID, Name: record.Name, Sweep: record.SweepKey(), CreatedAt: record.CreatedAt, EndedAt: record.EndedAt, Spent: record.Spent,
		hardware: hardware{record.RanOn.Provider, record.RanOn.GPU, record.RanOn.GPUCount},
	}
	var withClone time.Duration
	for _, id := range record.Sandboxes {
		var stored runstore.Bill
		if i := slices.IndexFunc(record.Bills, func(b runstore.Bill) bool { return b.Sandbox == id }); i >= 0 {
			stored = record.Bills[i]
		}
		if entry, found := live[id]; found && !record.Ended() {
			stored.Time, stored.HasClone = max(stored.Time, entry.Elapsed(now)), record.Storage.InRateOf(entry)
		}
		if stored.HasClone {
			withClone += max(stored.Time, machines[id].Time)
		}
		used := slices.ContainsFunc(record.Attempts, func(a runstore.Attempt) bool { return a.Sandbox == id })
		r.Bills = append(r.Bills, bill{id, stored.Time, stored.Spent, used})
	}
	r.Storage = record.Storage.Cost(cmp.Or(record.EndedAt, now), withClone)
	for _, attempt := range record.Attempts {
		tenancy := attempt.Tenancy
		if tenancy.Since.IsZero() {
			continue
		}
		if tenancy.LeftAt.IsZero() {
			tenancy.LeftAt = cmp.Or(record.EndedAt, now)
			if entry, found := live[attempt.Sandbox]; found {
				tenancy.LeftAt, tenancy.Traffic = machineOf(entry, now).end(), tenancy.TrafficOn(entry)
			} else if ended, found := machines[attempt.Sandbox]; found {
				tenancy.LeftAt = ended.end()
			}
			tenancy.Spent = tenancy.Worth(now)
		}
		r.Shares = append(r.Shares, share{attempt.Sandbox, tenancy.Share, record.Plan.LentBy == runstore.BySweep, span{tenancy.Since, tenancy.Time(now), tenancy.Spent}})
	}
	return r
}
