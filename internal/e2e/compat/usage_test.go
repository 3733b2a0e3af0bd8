//go:build linux || darwin

package compat

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
)

func TestTheSpendOfFormat1ShowsAndOutlastsItsRunsAndJournal(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	for _, journalGoesFirst := range []bool{false, true} {
		dir := filepath.Join(t.TempDir(), "state")
		require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/format-1")))
		require.NoError(t, os.RemoveAll(filepath.Join(dir, "journal", "live")))
		require.NoError(t, os.RemoveAll(filepath.Join(dir, "runs", "run-5mmt"))) // which has not ended
		require.NoError(t, os.RemoveAll(filepath.Join(dir, "runs", "active")))
		client := open(t, dir)
		runs, err := client.Runs(ctx)
		require.NoError(t, err)
		want := map[string]gpudev.USD{"": 2 * 0.001375}
		for _, run := range runs {
			want[run.Info().ID] = run.Info().Spent
		}

		pruneJournal := func() {
			entries := filepath.Join(dir, "journal", "ended", "*")
			paths, _ := filepath.Glob(entries)
			for _, path := range paths {
				require.NoError(t, os.Chtimes(path, time.Time{}, time.Now().AddDate(0, 0, -91)))
			}
			_, err := client.Reap(ctx)
			require.NoError(t, err)
			paths, _ = filepath.Glob(entries)
			require.Empty(t, paths)
		}
		if journalGoesFirst {
			pruneJournal()
		}
		pruned, err := client.PruneRuns(ctx, gpudev.PruneSpec{OlderThan: -1, Outputs: true})
		require.NoError(t, err)
		require.Len(t, pruned.Runs, 5)
		pruneJournal()

		usage, err := open(t, dir).Usage(ctx, gpudev.UsageQuery{By: gpudev.ByRun})
		require.NoError(t, err)
		got := map[string]gpudev.USD{}
		for _, row := range usage.Rows {
			got[row.Key] = row.Spent
		}
		assert.Equal(t, want, got)
		assert.Equal(t, gpudev.USD(0.023375), usage.Total.Spent)
	}
}
