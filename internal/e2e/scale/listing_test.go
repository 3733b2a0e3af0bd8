package scale

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/history"
)

func TestMain(m *testing.M) { os.Exit(testkit.Isolated(m.Run)) }

func fill(t testing.TB, runs int) (stateDir string, _ history.Folder) {
	stateDir = t.TempDir()
	made, err := history.Fill(stateDir, runs)
	require.NoError(t, err)
	return stateDir, made
}

func newClient(t testing.TB, stateDir string) *gpudev.Client {
	client, err := gpudev.New(gpudev.Config{StateDir: stateDir, NoAttendant: true, Providers: []gpudev.Provider{gpudev.Local(gpudev.LocalConfig{})}})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, client.Close()) })
	return client
}

func infos(t *testing.T, client *gpudev.Client, statuses ...gpudev.RunStatus) (all []gpudev.RunInfo) {
	runs, err := client.Runs(t.Context(), statuses...)
	require.NoError(t, err)
	for _, run := range runs {
		all = append(all, run.Info())
	}
	return all
}

// change rewrites a record as another process would, and as long ago, so that a listing may remember it.
func change(t *testing.T, stateDir, id string, edit func(*runstore.Record)) runstore.Folder {
	folder, _ := runstore.Open(stateDir).Folder(id)
	record, err := folder.Load()
	require.NoError(t, err)
	edit(record)
	require.NoError(t, folder.Save(record))
	require.NoError(t, os.Chtimes(folder.Path("run.json"), time.Time{}, time.Now().Add(-time.Minute)))
	return folder
}

func TestAllRunsAndSweepsAreListedOldestFirst(t *testing.T) {
	stateDir, made := fill(t, 200)
	client := newClient(t, stateDir)
	for range 2 {
		runs := infos(t, client)
		require.Len(t, runs, 200)
		assert.Equal(t, made.Run, runs[0].ID)
		assert.True(t, slices.IsSortedFunc(runs, func(a, b gpudev.RunInfo) int { return a.CreatedAt.Compare(b.CreatedAt) }))
		assert.Len(t, infos(t, client, gpudev.RunFailed), 10)

		sweeps, err := client.Sweeps(t.Context())
		require.NoError(t, err)
		require.Len(t, sweeps, made.Sweeps)
		last := sweeps[len(sweeps)-1].Info()
		assert.Equal(t, made.BigSweep, last.Name)
		assert.Equal(t, []int{19, 1}, []int{last.Succeeded, last.Failed})
	}
}

func TestAListingSeesWhatAnotherProcessHasAddedEndedOrRemoved(t *testing.T) {
	stateDir, made := fill(t, 3)
	client := newClient(t, stateDir)
	before := infos(t, client)

	change(t, stateDir, made.Run, func(record *runstore.Record) { record.EndedAt = time.Time{} })
	assert.Equal(t, gpudev.RunUncollected, infos(t, client)[0].Status)
	folder := change(t, stateDir, made.Run, func(record *runstore.Record) { record.EndedAt = before[0].EndedAt })
	assert.Equal(t, before, infos(t, client))

	added, err := history.AddLongRun(stateDir, 1)
	require.NoError(t, err)
	require.NoError(t, folder.Remove())
	after := infos(t, client)
	require.Len(t, after, 3)
	assert.Equal(t, before[1:], after[:2])
	assert.Equal(t, added, after[2].ID)
	_, err = client.GetRun(t.Context(), made.RunName)
	assert.ErrorIs(t, err, gpudev.ErrNotFound)
}

func TestAListingSeesAReleaseThatAnotherProcessHasConfirmed(t *testing.T) {
	stateDir, made := fill(t, 1)
	client, entries := newClient(t, stateDir), journal.Open(stateDir)
	machine, err := entries.Read(infos(t, client)[0].SandboxID)
	require.NoError(t, err)
	machine.Released = false
	require.NoError(t, entries.Add(machine))
	change(t, stateDir, made.Run, func(record *runstore.Record) {
		record.Bills[0].Final, record.Unconfirmed = false, &journal.Failure{Message: "no answer", Kinds: []string{"unconfirmed"}}
	})
	assert.Equal(t, gpudev.RunFailed, infos(t, client)[0].Status)

	machine.Released = true
	require.NoError(t, entries.Add(machine))
	assert.Equal(t, gpudev.RunSucceeded, infos(t, client)[0].Status)
}

func TestARecordThatHasBeenDamagedIsReportedAndHidesNoOther(t *testing.T) {
	stateDir, made := fill(t, 3)
	client := newClient(t, stateDir)
	require.Len(t, infos(t, client), 3)
	require.NoError(t, os.WriteFile(filepath.Join(stateDir, "runs", made.Run, "run.json"), []byte("{"), 0o600))
	runs, err := client.Runs(t.Context())
	assert.ErrorContains(t, err, made.Run)
	assert.Len(t, runs, 2)
}

func TestAListingDeletesTheVariablesThatACrashLeftWithAnEndedRun(t *testing.T) {
	stateDir, made := fill(t, 1)
	for _, left := range []string{"runs/" + made.Run + "/env.json", "secrets/.sent/" + made.Run, "runs/active/" + made.Run} {
		path := filepath.Join(stateDir, left)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte("{}"), 0o600))
		infos(t, newClient(t, stateDir))
		assert.NoFileExists(t, path)
	}
}

func TestRunsAndSweepsOfFormat1AreListedWithTheirSpendAndTheirBest(t *testing.T) {
	stateDir := t.TempDir()
	made, err := history.FillOld(stateDir, 100)
	require.NoError(t, err)
	client := newClient(t, stateDir)
	var spent gpudev.USD
	for _, info := range infos(t, client) {
		spent += info.Spent
		require.NoError(t, os.RemoveAll(filepath.Join(stateDir, "runs", info.ID, "result")))
	}
	assert.InDelta(t, made.Spent.Dollars(), float64(spent), 1e-6)

	sweep, err := client.GetSweep(t.Context(), made.Sweep)
	require.NoError(t, err)
	listed := sweep.Info()
	results, err := sweep.Results(t.Context())
	require.NoError(t, err)
	var losses []float64
	for _, result := range results {
		if loss, found := result.Metric("loss"); found && result.Err == nil {
			losses = append(losses, loss)
		}
	}
	assert.InDelta(t, slices.Min(losses), listed.BestValue, 0)
}
