package usage

import (
	"fmt"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

type dollars = map[string]float64

func TestEachGroupingSaysWhereTheMoneyWent(t *testing.T) {
	f := newFolder(t)
	own, shared, sandbox := entry("own", noon, time.Hour), entry("shared", noon, 2*time.Hour), entry("sandbox", noon.Add(11*time.Hour), 4*time.Hour)
	sandbox.Provider, sandbox.GPU, shared.Sweep = "vastai", "A100", "lr"
	refused := entry("refused", time.Time{}, 0)
	f.addMachines(own, shared, sandbox, refused)
	train := runOn("run-train", own)
	train.Name = "train"
	f.addRuns(train, tenant("run-trial1", "lr", shared, 0.5, 3*dollar), tenant("run-trial2", "lr", shared, 0.5, 4*dollar))

	for _, pruned := range []bool{false, true} {
		assert.Equal(t, dollars{"2026-03-10": 24, "2026-03-11": 18}, f.spent(Query{}))
		assert.Equal(t, dollars{"runpod": 18, "vastai": 24}, f.spent(Query{By: Provider}))
		assert.Equal(t, dollars{"H100": 18, "A100": 24}, f.spent(Query{By: GPU}))
		assert.Equal(t, dollars{"lr": 12, "": 30}, f.spent(Query{By: Sweep}))
		assert.Equal(t, dollars{"run-train": 6, "run-trial1": 3, "run-trial2": 4, "": 29}, f.spent(Query{By: Run}))
		assert.Equal(t, dollars{"run-train": 3, "run-trial1": 1.5, "run-trial2": 2, "": 2.5}, f.spent(Query{By: Run, Since: noon.Add(30 * time.Minute), Until: noon.Add(90 * time.Minute)}))
		report := f.report(Query{By: Run})
		assert.Equal(t, Row{Key: "run-train", Name: "train", Pruned: pruned, Machines: 1, Amount: Amount{Spent: 6 * dollar, Time: time.Hour, GPUTime: 2 * time.Hour}}, report.Rows[1])
		assert.Equal(t, Row{Machines: 3, Amount: Amount{Spent: 42 * dollar, Time: 7 * time.Hour, GPUTime: 14 * time.Hour}}, report.Total)
		f.deleteSources()
	}
}

func TestDaysAreThoseOfThePlaceEvenWhereMidnightIsSkipped(t *testing.T) {
	havana, err := time.LoadLocation("America/Havana")
	require.NoError(t, err)
	f := newFolder(t)
	f.addMachines(entry("a", time.Date(2026, 3, 7, 22, 0, 0, 0, havana), 26*time.Hour))
	assert.Equal(t, dollars{"2026-03-07": 2 * 6, "2026-03-08": 23 * 6, "2026-03-09": 6}, f.spent(Query{Location: havana}))
}

func TestRunsThatShareASandboxNeverCostMoreThanIt(t *testing.T) {
	f, sandbox := newFolder(t), entry("sandbox", noon, time.Hour)
	f.addMachines(sandbox)
	f.addRuns(tenant("run-left", "", sandbox, 1, 6*dollar), tenant("run-right", "", sandbox, 1, 6*dollar))
	assert.Equal(t, dollars{"run-left": 3, "run-right": 3}, f.spent(Query{By: Run}))
}

func TestATrialPaysOnceForFailedOffersAndClones(t *testing.T) {
	f, failed, shared := newFolder(t), entry("failed", noon, 10*time.Minute), entry("shared", noon, time.Hour)
	failed.Sweep, shared.Sweep = "lr", "lr"
	f.addMachines(failed, shared)
	f.addRuns(tenant("run-trial", "lr", shared, 1, 8*dollar))
	assert.Equal(t, dollars{"lr": 8}, f.spent(Query{By: Sweep}))
	assert.Equal(t, 8.0, f.spent(Query{By: Run})["run-trial"])
}

func TestARunCountsByItsRecordWhereTheJournalHasLostItsMachine(t *testing.T) {
	f := newFolder(t)
	formatOne := runOn("run-format1", entry("a", noon, time.Hour))
	formatOne.Bills = nil
	withClone := runOn("run-clone", entry("b", noon, time.Hour))
	withClone.Spent += dollar
	f.addRuns(formatOne, withClone, tenant("run-trial", "lr", entry("c", noon, time.Hour), 0.5, 3*dollar))
	assert.Equal(t, dollars{"run-format1": 6, "run-clone": 7, "run-trial": 3}, f.spent(Query{By: Run}))
	assert.Equal(t, dollars{"runpod": 16}, f.spent(Query{By: Provider}))
	assert.Equal(t, 150*time.Minute, f.report(Query{}).Total.Time)
}

func TestALiveMachineCountsOnlyUntilItsDeadline(t *testing.T) {
	f, e := newFolder(t), entry("a", noon, 0)
	e.Duration, e.ExpiresAt, e.EndedAt, e.End, e.Released = 2*time.Hour, noon.Add(2*time.Hour), time.Time{}, nil, false
	f.addMachines(e)
	late := runOn("run-late", entry("a", noon, 5*time.Hour))
	going := tenant("run-going", "", entry("b", noon, 0), 0.5, 0)
	going.EndedAt, going.Attempts[0].Tenancy.LeftAt, going.Attempts[0].Tenancy.Hourly = time.Time{}, time.Time{}, 3*dollar
	e.ID = "b"
	f.addMachines(e)
	f.addRuns(late, going)
	assert.Equal(t, dollars{"run-late": 12, "run-going": 6, "": 6}, f.spent(Query{By: Run}))
	assert.Equal(t, dollars{"2026-03-10": 24}, f.spent(Query{}))
}

func TestAnUnknownPriceIsNotTakenForFree(t *testing.T) {
	f := newFolder(t)
	for _, e := range []journal.Entry{{ID: "a", Provider: "local"}, {ID: "b", Provider: "osdc"}, {ID: "c", Provider: "kubernetes", Unpriced: true}} {
		e.StartedAt, e.EndedAt, e.End, e.Released = noon, noon.Add(time.Hour), &journal.End{}, true
		f.addMachines(e)
	}
	old := ended("run-format1", noon, time.Hour, 0)
	old.Sandboxes, old.Attempts, old.RanOn.Provider = []string{"d"}, []runstore.Attempt{{Sandbox: "d"}}, "osdc"
	f.addRuns(old)
	unpriced := map[string]time.Duration{}
	for _, row := range f.report(Query{By: Provider}).Rows {
		unpriced[row.Key] = row.UnpricedTime
	}
	assert.Equal(t, map[string]time.Duration{"local": 0, "osdc": 2 * time.Hour, "kubernetes": time.Hour}, unpriced)
}

func TestAQueryThatMeansNothingIsRefused(t *testing.T) {
	for _, query := range []Query{{By: "week"}, {Since: noon, Until: noon}} {
		_, err := newFolder(t).open().Report(t.Context(), query)
		assert.ErrorIs(t, err, errs.ErrInvalid)
	}
}

func TestRowsAndAdjoiningPeriodsAddUpExactly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		duration := func() time.Duration { return time.Duration(rapid.Int64Range(0, int64(72*time.Hour)).Draw(t, "time")) }
		someSpan := func() span {
			return span{noon.Add(duration()), duration(), money.Micros(rapid.Int64Range(0, 1e11).Draw(t, "spent"))}
		}
		someSweep := func() string { return rapid.SampledFrom([]string{"", "a", "b"}).Draw(t, "sweep") }
		machines, runs := map[string]machine{}, []run{}
		for i := range 4 {
			id := fmt.Sprint(i)
			machines[id] = machine{ID: id, Sweep: someSweep(), hardware: hardware{id, id, i}, span: someSpan(), Unpriced: i == 0}
			runs = append(runs, run{ID: "run-" + id, Sweep: someSweep(), CreatedAt: noon, EndedAt: noon.Add(duration()), Spent: someSpan().Spent, Shares: []share{
				{Machine: fmt.Sprint(rapid.IntRange(1, 4).Draw(t, "machine")), Part: rapid.Float64Range(0.01, 1).Draw(t, "part"), span: someSpan()},
			}})
		}
		runs[0].Bills = []bill{{Machine: "0"}}
		books, cut := newBooks(machines, runs, nil, noon), noon.Add(duration())
		whole := books.report(Query{By: Day, Location: time.UTC}).Total.Amount
		for _, by := range []By{Day, Provider, GPU, Run, Sweep} {
			var sum Amount
			for _, query := range []Query{{By: by, Until: cut, Location: time.UTC}, {By: by, Since: cut, Location: time.UTC}} {
				for _, row := range books.report(query).Rows {
					require.GreaterOrEqual(t, min(int64(row.Spent), int64(row.Time), int64(row.GPUTime)), int64(0))
					sum = sum.plus(row.Amount)
				}
			}
			require.Equal(t, whole, sum, by)
		}
	})
}
