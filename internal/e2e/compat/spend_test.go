//go:build linux || darwin

package compat

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/runner/gpuuse"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// In this folder, run-u3fo has left one of two GPUs idle. A run and a sweep before it have been pruned, and their machines' records too.
const spendFixture, idleRun = "format-2-spend", "run-u3fo"

func TestTheLimitsOfFormat2KeepWhatIsSpent(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "state")
	require.NoError(t, os.CopyFS(dir, os.DirFS(filepath.Join("testdata", spendFixture))))
	path := filepath.Join(dir, "limits", "totals.json")
	totals, err := os.ReadFile(path)
	require.NoError(t, err)
	stillOpen := bytes.ReplaceAll(totals, []byte(`"end": "2027`), []byte(`"end": "2227`))
	require.NoError(t, os.WriteFile(path, stillOpen, 0o600))

	status, err := open(t, dir).Limits(t.Context())
	require.NoError(t, err)
	assert.Equal(t, gpudev.Limits{Day: 50, Month: 500, GPUs: 16}, status.Limits)
	assert.Equal(t, gpudev.USD(0.63), status.Day.Spent)
	assert.Equal(t, gpudev.USD(0.63), status.Month.Spent)
}

func TestTheHistoryOfFormat2KeepsWhatWasPruned(t *testing.T) {
	t.Parallel()
	client := openFixture(t, spendFixture)
	for by, want := range map[gpudev.UsageBy]map[string]gpudev.USD{
		gpudev.ByRun:      {idleRun: 0.626, "run-tjvg": 0.002, "run-3uvn": 0.001, "run-k5vb": 0.001, "": 0},
		gpudev.BySweep:    {"lr": 0.002, "": 0.628},
		gpudev.ByGPU:      {"T4": 0.63},
		gpudev.ByProvider: {"local": 0.63},
	} {
		usage, err := client.Usage(t.Context(), gpudev.UsageQuery{By: by, Since: time.Date(2027, 1, 1, 7, 0, 0, 0, time.UTC)})
		require.NoError(t, err)
		got := map[string]gpudev.USD{}
		for _, row := range usage.Rows {
			got[row.Key] = row.Spent
		}
		assert.Equal(t, want, got)
	}
}

func TestTheGPUSamplesOfFormat2AreReadAndTheirWarningIsNotRepeated(t *testing.T) {
	t.Parallel()
	run, err := openFixture(t, spendFixture).GetRun(t.Context(), idleRun)
	require.NoError(t, err)
	samples, err := run.GPUUse()
	require.NoError(t, err)
	require.Len(t, samples, 2*64)
	assert.Equal(t, gpudev.GPUSample{Time: time.Unix(1798788822, 0), Attempt: 1, GPU: 1, Load: 87, MemoryUsed: 9000 << 20, MemoryTotal: 15360 << 20}, samples[1])

	files := runstore.Files{Dir: t.TempDir()}
	require.NoError(t, os.CopyFS(files.Dir, os.DirFS(filepath.Join("testdata", spendFixture, "runs", idleRun))))
	assert.Empty(t, gpuuse.NewWatch(files, 1).Report(3_600_000, 2))
	require.NoError(t, os.Remove(files.IdleGPUs(1)))
	assert.Contains(t, gpuuse.NewWatch(files, 1).Report(3_600_000, 2), "its GPU 0 has been idle")
}
