package prune

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/usage"
)

func TestARunsRecordStaysUntilItsSpendIsKeptButAFullDiskIsStillFreed(t *testing.T) {
	runs := runstore.Open(t.TempDir())
	folder, _ := runs.Folder("run-train")
	long := time.Now().AddDate(-1, 0, 0)
	require.NoError(t, folder.Save(&runstore.Record{ID: folder.ID, CreatedAt: long, EndedAt: long, Outcome: &runstore.Outcome{}, Spent: 5}))
	require.NoError(t, os.WriteFile(folder.Files().Stdout(), []byte("a long log"), 0o600))
	prune := func() (Result, error) {
		return Run(t.Context(), runner.New(billing{}, runner.FileStore{Store: runs}, nil), runs, Spec{})
	}
	history := filepath.Join(runs.Root(), "usage", "runs.jsonl")

	require.NoError(t, os.MkdirAll(history, 0o700))
	_, err := prune()
	require.ErrorContains(t, err, "nothing is deleted")
	assert.FileExists(t, folder.Files().Stdout())

	require.NoError(t, os.Remove(history))
	require.NoError(t, os.Symlink("/dev/full", history))
	result, err := prune()
	require.ErrorIs(t, err, syscall.ENOSPC)
	assert.Empty(t, result.Runs)
	assert.NoFileExists(t, folder.Files().Stdout())

	require.NoError(t, os.Remove(history))
	result, err = prune()
	require.NoError(t, err)
	assert.Equal(t, []string{folder.ID}, result.Runs)
	report, err := usage.Open(runstore.Open(runs.Root())).Report(t.Context(), usage.Query{})
	require.NoError(t, err)
	assert.EqualValues(t, 5, report.Total.Spent)
}
