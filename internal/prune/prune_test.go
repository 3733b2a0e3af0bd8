package prune

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

// billing is a journal in which every sandbox is live.
type billing struct{ runner.Source }

func (billing) Entry(string) (journal.Entry, error) { return journal.Entry{}, nil }

func TestOnlyOldRunsThatNothingNeedsGo(t *testing.T) {
	runs := runstore.Open(t.TempDir())
	created := time.Now().AddDate(-1, 0, 0)
	add := func(id string, daysAgo int, record runstore.Record) runstore.Folder {
		created = created.Add(time.Second)
		record.ID, record.CreatedAt = "run-"+id, created
		if daysAgo >= 0 {
			record.EndedAt, record.Outcome = time.Now().AddDate(0, 0, -daysAgo), &runstore.Outcome{}
		}
		folder, _ := runs.Folder(record.ID)
		require.NoError(t, folder.Save(&record))
		if record.Sweep != "" {
			require.NoError(t, runs.Sweep(record.Sweep).Save(runstore.Trial{Name: id, Runs: []string{record.ID}}))
		}
		return folder
	}
	add("ancient", 31, runstore.Record{})
	add("young", 29, runstore.Record{})
	add("needed", 90, runstore.Record{})
	add("going", -1, runstore.Record{Continues: []string{"run-needed"}})
	add("billed", 90, runstore.Record{Sandboxes: []string{"a"}, Unconfirmed: new(journal.NewFailure(errs.ErrUnconfirmed))})
	model := add("model", 90, runstore.Record{})
	folders.Write(t, model.Files().Outputs(), folders.Content{"model.pt": "weights"})
	add("done1", 90, runstore.Record{Sweep: "done"})
	add("half1", 90, runstore.Record{Sweep: "half"})
	add("half2", 1, runstore.Record{Sweep: "half"})
	add("busy1", 90, runstore.Record{Sweep: "busy"})
	unlock, err := runs.Sweep("busy").TryLock()
	require.NoError(t, err)
	defer unlock()
	prune := func(spec Spec) (Result, error) {
		return Run(t.Context(), runner.New(billing{}, runner.FileStore{Store: runs}, nil), runs, spec)
	}

	dry, err := prune(Spec{DryRun: true})
	require.NoError(t, err)
	result, err := prune(Spec{})
	require.NoError(t, err)
	assert.Equal(t, dry, result)
	assert.Equal(t, []string{"run-ancient", "run-done1"}, result.Runs)
	assert.Equal(t, []string{"run-model"}, result.WithOutputs)
	trials, err := runs.Sweep("done").Trials()
	require.NoError(t, err)
	assert.Empty(t, trials)

	result, err = prune(Spec{OlderThan: -1, Outputs: true})
	require.NoError(t, err)
	assert.Equal(t, []string{"run-half1", "run-half2", "run-model", "run-young"}, result.Runs)
	assert.NoDirExists(t, model.Path(""))

	require.NoError(t, os.WriteFile(filepath.Join(runs.Root(), "runs/run-going/run.json"), []byte("{"), 0o600))
	_, err = prune(Spec{OlderThan: -1})
	require.ErrorContains(t, err, "run-going")
	assert.DirExists(t, filepath.Join(runs.Root(), "runs/run-needed"))
}
