package runner_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/state"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
	"github.com/gpudev-go/gpudev/internal/testkit/memory"
)

func TestARunOfFormat1GoesOnFromTheFilesThatWereItsOwn(t *testing.T) {
	memory.Test(t, memory.Trainer(3, nil), func(t *testing.T, r memory.Rig) {
		spec := training()
		spec.OutputDir = folders.New(t, folders.Content{"ckpt/step": "2", "ckpt/old": "another run's", "ckpt/.gpudev-1.part": ""})
		plan, err := r.Plan(t.Context(), spec, false)
		require.NoError(t, err)
		old, err := os.Stat(filepath.Join(spec.OutputDir, "ckpt/old"))
		require.NoError(t, err)
		folder, _ := r.Store.Folder("run-old1")
		require.NoError(t, folder.Create(&runstore.Record{
			ID: "run-old1", Plan: plan.Plan, Stale: map[string]runstore.Stamp{"old": {Size: old.Size(), ModTime: old.ModTime().UnixNano()}},
		}, nil))

		run, err := r.Get(t.Context(), "run-old1")
		require.NoError(t, err)
		result := run.Follow(t.Context(), nil, nil)
		require.NoError(t, result.Err)
		assert.Equal(t, []float64{3}, result.Series()["step"])
		assert.Equal(t, folders.Content{"step": "3"}, folders.Read(t, filepath.Join(spec.OutputDir, "ckpt")))
		assert.Equal(t, "another run's", fetched(t, result, "ckpt.before-run-old1/old"))
		assert.Equal(t, state.Format, run.Record().Format)
	})
}
