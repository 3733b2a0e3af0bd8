package usage

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/gpudev-go/gpudev/internal/testkit/history"
)

const machinesFile = "usage/machines.jsonl"

func (f folder) machineLines() []byte {
	text, err := os.ReadFile(f.path(machinesFile))
	require.NoError(f, err)
	return text
}

func (f folder) write(name string, text []byte) {
	require.NoError(f, os.MkdirAll(filepath.Dir(f.path(name)), 0o700))
	require.NoError(f, os.WriteFile(f.path(name), text, 0o600))
}

func total(t *testing.T, h *History) float64 {
	t.Helper()
	report, err := h.Report(t.Context(), Query{})
	require.NoError(t, err)
	return report.Total.Spent.Dollars()
}

func TestClientsAtOnceKeepEachMachineOnce(t *testing.T) {
	f := newFolder(t)
	var clients errgroup.Group
	for i := range 8 {
		f.addMachines(entry(fmt.Sprint("m", i), noon, time.Hour))
		clients.Go(func() error { return f.open().KeepMachines(t.Context()) })
	}
	require.NoError(t, clients.Wait())
	f.deleteSources()
	assert.Equal(t, 48.0, total(t, f.open()))
	assert.Equal(t, 8, bytes.Count(f.machineLines(), []byte("\n")))
}

func TestALongLivedClientSeesWhatOthersKeepPruneAndReplace(t *testing.T) {
	f := newFolder(t)
	h := f.open()
	assert.Zero(t, total(t, h))
	assert.NoDirExists(t, f.path("usage"))
	f.addMachines(entry("a", noon, time.Hour))
	assert.Equal(t, 6.0, total(t, h))
	backup := f.machineLines()

	f.addMachines(entry("b", noon, time.Hour))
	require.NoError(t, f.open().KeepMachines(t.Context()))
	f.deleteSources()
	assert.Equal(t, 12.0, total(t, h))

	f.write(machinesFile, backup)
	assert.Equal(t, 6.0, total(t, h))
	require.NoError(t, os.Remove(f.path(machinesFile)))
	assert.Zero(t, total(t, h))
}

func TestATornLastLineIsWrittenAgain(t *testing.T) {
	f := newFolder(t)
	f.addMachines(entry("a", noon, time.Hour), entry("b", noon, time.Hour))
	require.NoError(t, f.open().KeepMachines(t.Context()))
	whole := f.machineLines()
	for _, torn := range [][]byte{whole[:len(whole)-1], whole[:len(whole)-40], whole[:10], append(whole[:10:10], make([]byte, 4096)...)} {
		f.write(machinesFile, torn)
		require.NoError(t, f.open().KeepMachines(t.Context()))
		assert.ElementsMatch(t, bytes.Fields(whole), bytes.Fields(f.machineLines()))
	}
}

func TestDamageIsNamedAndHidesNothingElse(t *testing.T) {
	f := newFolder(t)
	f.addMachines(entry("a", noon, time.Hour))
	f.write(machinesFile, []byte("\x00\x00\n"))
	f.write("journal/ended/bad.json", []byte("{"))
	f.write("runs/run-broken/run.json", []byte("{"))
	report, err := f.open().Report(t.Context(), Query{})
	for _, named := range []string{"line 1 of " + f.path(machinesFile), "bad.json is damaged", "run.json is damaged"} {
		require.ErrorContains(t, err, named)
	}
	assert.Equal(t, 6*dollar, report.Total.Spent)
	assert.NoError(t, f.open().KeepMachines(t.Context()))
}

func TestARunKeepsItsSpendWhenItsIDIsGivenOutAgain(t *testing.T) {
	f := newFolder(t)
	h := f.open()
	f.addRuns(ended("run-keyed", noon, time.Hour, 5*dollar))
	assert.Equal(t, 5.0, total(t, h))
	f.deleteSources()
	f.addRuns(ended("run-keyed", noon.Add(time.Hour), time.Hour, 20*dollar))
	assert.Equal(t, 25.0, total(t, h))
	assert.Equal(t, dollars{"run-keyed": 20, "run-keyed 2026-03-10T12:00:00Z": 5}, f.spent(Query{By: Run}))
}

func TestARecordThatIsCopiedCountsOnce(t *testing.T) {
	f := newFolder(t)
	f.addRuns(ended("run-train", noon, time.Hour, 5*dollar))
	assert.Equal(t, 5.0, total(t, f.open()))
	require.NoError(t, os.Chtimes(f.path("runs/run-train/run.json"), time.Time{}, noon))
	assert.Equal(t, 5.0, total(t, f.open()))
}

// Later versions must go on reading these, since nothing else has the figures.
func TestTheLinesOfFormatTwoAreRead(t *testing.T) {
	f := newFolder(t)
	f.write(machinesFile, []byte(`{"id":"a","run":"run-own","provider":"osdc","gpu":"H100","gpu_count":2,"start":"2026-03-10T12:00:00Z","time":3600000000000,"unpriced":true}
{"id":"b","sweep":"lr","provider":"runpod","start":"2026-03-10T12:00:00Z","time":3600000000000,"spent":6000000}
`))
	f.write("usage/runs.jsonl", []byte(`{"id":"run-trial","name":"N=1","sweep":"lr","created_at":"2026-03-10T12:00:00Z","ended_at":"2026-03-10T13:00:00Z","spent":4000000,"storage":1000000,`+
		`"bills":[{"machine":"c","time":60000000000,"spent":1000000,"used":true}],"shares":[{"machine":"b","part":0.5,"by_sweep":true,"start":"2026-03-10T12:00:00Z","time":3600000000000,"spent":2000000}]}`+"\n"))
	assert.Equal(t, dollars{"run-own": 0, "run-trial": 4, "": 4}, f.spent(Query{By: Run}))
	assert.Equal(t, Amount{Spent: 8 * dollar, Time: 121 * time.Minute, GPUTime: 2 * time.Hour, UnpricedTime: time.Hour}, f.report(Query{}).Total.Amount)
}

func BenchmarkTenThousandRuns(b *testing.B) {
	f := newFolder(b)
	_, err := history.Fill(f.dir, 10_000)
	require.NoError(b, err)
	query := Query{By: Run}
	b.Run("first ever", func(b *testing.B) {
		for b.Loop() {
			require.NoError(b, os.RemoveAll(f.path("usage")))
			f.report(query)
		}
	})
	b.Run("new process", func(b *testing.B) {
		for b.Loop() {
			f.report(query)
		}
	})
	b.Run("again", func(b *testing.B) {
		h := f.open()
		require.NoError(b, h.KeepRuns(b.Context()))
		require.NoError(b, h.KeepMachines(b.Context()))
		for b.Loop() {
			_, err := h.Report(b.Context(), query)
			require.NoError(b, err)
		}
	})
}

func TestALastLineThatAnEditorLeftWithoutItsEndIsKept(t *testing.T) {
	f := newFolder(t)
	f.addMachines(entry("a", noon, time.Hour))
	require.NoError(t, f.open().KeepMachines(t.Context()))
	f.deleteSources()
	f.write(machinesFile, bytes.TrimSpace(f.machineLines()))
	assert.Equal(t, 6.0, total(t, f.open()))

	f.addMachines(entry("b", noon, time.Hour))
	require.NoError(t, f.open().KeepMachines(t.Context()))
	f.deleteSources()
	assert.Equal(t, 12.0, total(t, f.open()))
}

func TestALongLivedClientSeesALineThatIsMendedInPlace(t *testing.T) {
	f := newFolder(t)
	f.addMachines(entry("a", noon, time.Hour), entry("b", noon, time.Hour))
	require.NoError(t, f.open().KeepMachines(t.Context()))
	f.deleteSources()
	whole, h := f.machineLines(), f.open()
	f.write(machinesFile, append([]byte("?"), whole[1:]...))
	_, err := h.Report(t.Context(), Query{})
	require.ErrorContains(t, err, "line 1 of")
	f.write(machinesFile, whole)
	assert.Equal(t, 12.0, total(t, h))
}

func TestAMachineThatRunsIntoANewMonthCountsInBoth(t *testing.T) {
	f := newFolder(t)
	f.addMachines(entry("a", time.Date(2026, 1, 30, 23, 0, 0, 0, time.UTC), 27*time.Hour), entry("b", noon, time.Hour))
	assert.Equal(t, dollars{"2026-01": 150, "2026-02": 12, "2026-03": 6}, f.spent(Query{By: Month}))
	assert.Equal(t, 1, f.report(Query{By: Month}).Rows[0].Machines)
}
