package runner_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
	"github.com/gpudev-go/gpudev/internal/testkit/memory"
)

func TestARunsTimeLeavesOutItsWaitToBeCollected(t *testing.T) {
	memory.Test(t, memory.Trainer(1, nil), func(t *testing.T, r memory.Rig) {
		run, err := r.Start(t.Context(), training())
		require.NoError(t, err)
		time.Sleep(50 * time.Minute)
		result := run.Follow(t.Context(), nil, nil)
		require.NoError(t, result.Err)
		assert.Equal(t, memory.BootTime+10*time.Minute, result.Took)
	})
}

func TestAnInterruptedRunGivesTheCauseInPlainWords(t *testing.T) {
	memory.Test(t, memory.Trainer(1, nil), func(t *testing.T, r memory.Rig) {
		ctx, cancel := context.WithCancelCause(t.Context())
		time.AfterFunc(5*time.Minute, func() { cancel(errors.New("interrupted")) })
		result := r.Run(ctx, training())
		require.ErrorIs(t, result.Err, errs.ErrCancelled)
		require.ErrorIs(t, result.Err, context.Canceled)
		assert.EqualError(t, result.Err, result.ID+": the run was stopped: interrupted")
	})
}

func TestACheckpointThatNamesAFileIsRefused(t *testing.T) {
	memory.Test(t, nil, func(t *testing.T, r memory.Rig) {
		result := r.Run(t.Context(), runner.Spec{Dir: folders.New(t, folders.Content{"model.pt": ""}), Command: "train", Checkpoint: "model.pt"})
		require.ErrorIs(t, result.Err, errs.ErrInvalid)
		assert.ErrorContains(t, result.Err, "names a folder")
	})
}

func TestAnEntryMayHaveAnAbsolutePathInItsFolder(t *testing.T) {
	memory.Test(t, nil, func(t *testing.T, r memory.Rig) {
		dir := folders.New(t, folders.Content{"src/train.py": "def run(): pass\n"})
		spec := runner.Spec{Dir: dir, Entry: dir + "/src/train.py::run"}
		planned, err := r.Plan(t.Context(), spec, false)
		require.NoError(t, err)
		assert.Equal(t, "src/train.py::run", planned.Entry)

		spec.Dir = t.TempDir()
		_, err = r.Plan(t.Context(), spec, false)
		assert.ErrorContains(t, err, "not in the folder that is sent")
	})
}
