package usage

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

const dollar = money.Micros(1_000_000)

var noon = time.Date(2026, 3, 10, 12, 0, 0, 0, time.UTC)

// folder is a state folder that is written by hand.
type folder struct {
	testing.TB
	dir string
}

func newFolder(t testing.TB) folder { return folder{t, t.TempDir()} }

func (f folder) path(name string) string { return filepath.Join(f.dir, filepath.FromSlash(name)) }

// entry is a machine of two GPUs at $6 an hour.
func entry(id string, start time.Time, lasted time.Duration) journal.Entry {
	return journal.Entry{
		ID: id, Provider: "runpod", GPU: "H100", GPUCount: 2, Rate: money.Rate{Hourly: 6 * dollar}, Duration: 24 * time.Hour,
		CreatedAt: start, StartedAt: start, EndedAt: start.Add(lasted), End: &journal.End{Time: start.Add(lasted)}, Released: true,
	}
}

func (f folder) addMachines(entries ...journal.Entry) {
	j := journal.Open(f.dir)
	for _, e := range entries {
		require.NoError(f, j.Add(e))
	}
	_, err := j.Live() // shelves those that are released
	require.NoError(f, err)
}

func ended(id string, start time.Time, lasted time.Duration, spent money.Micros) runstore.Record {
	return runstore.Record{
		ID: id, CreatedAt: start, EndedAt: start.Add(lasted), Spent: spent, Outcome: &runstore.Outcome{},
		RanOn: runstore.Hardware{Provider: "runpod", GPU: "H100", GPUCount: 2},
	}
}

// runOn is a run that has had one machine to itself.
func runOn(id string, e journal.Entry) runstore.Record {
	r := ended(id, e.StartedAt, e.Elapsed(noon), e.Spent(noon))
	r.Sandboxes, r.Attempts = []string{e.ID}, []runstore.Attempt{{Sandbox: e.ID}}
	r.Bills = []runstore.Bill{{Sandbox: e.ID, Spent: r.Spent, Time: e.Elapsed(noon), Final: true}}
	return r
}

// tenant is a run that has had a share of a machine for its first hour: a trial if it has a sweep.
func tenant(id, sweep string, e journal.Entry, share float64, spent money.Micros) runstore.Record {
	r := ended(id, e.StartedAt, time.Hour, spent)
	r.Sweep, r.Plan.LentBy = sweep, runstore.ByCaller
	if sweep != "" {
		r.Plan.LentBy = runstore.BySweep
	}
	r.Attempts = []runstore.Attempt{{Sandbox: e.ID, Tenancy: runstore.Tenancy{Share: share, Since: e.StartedAt, LeftAt: r.EndedAt, Spent: spent}}}
	return r
}

func (f folder) addRuns(records ...runstore.Record) {
	for _, record := range records {
		run, _ := runstore.Open(f.dir).Folder(record.ID)
		require.NoError(f, run.Save(&record))
	}
}

// deleteSources leaves only the history.
func (f folder) deleteSources() {
	require.NoError(f, os.RemoveAll(f.path("runs")))
	require.NoError(f, os.RemoveAll(f.path("journal")))
}

// open returns the history as a new process has it.
func (f folder) open() *History { return Open(runstore.Open(f.dir)) }

// report is that of a new process.
func (f folder) report(query Query) Report {
	f.Helper()
	if query.Location == nil {
		query.Location = time.UTC
	}
	report, err := f.open().Report(f.Context(), query)
	require.NoError(f, err)
	return report
}

// spent gives each row's dollars.
func (f folder) spent(query Query) map[string]float64 {
	f.Helper()
	rows := map[string]float64{}
	for _, row := range f.report(query).Rows {
		rows[row.Key] = row.Spent.Dollars()
	}
	return rows
}
