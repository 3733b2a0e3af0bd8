package runner_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
	"github.com/gpudev-go/gpudev/internal/testkit/memory"
)

func TestAResumedRunGoesOnFromTheCheckpointUnderANewLimit(t *testing.T) {
	for _, sameFolder := range []bool{false, true} {
		memory.Test(t, memory.Trainer(9, nil), func(t *testing.T, r memory.Rig) {
			spec := training()
			if spec.Machine.Name, spec.Machine.MaxSpend = "long", money.FromDollars(2.4); sameFolder {
				spec.OutputDir = t.TempDir()
			}
			require.ErrorIs(t, r.Run(t.Context(), spec).Err, errs.ErrSpendLimit)
			second := r.Run(t.Context(), runner.Spec{Resume: "long", OutputDir: spec.OutputDir})
			require.ErrorIs(t, second.Err, errs.ErrSpendLimit)
			assert.Equal(t, []float64{4, 5, 6}, second.Series()["step"])

			more := runner.Spec{Resume: "long", OutputDir: spec.OutputDir}
			more.Machine.MaxSpend = money.FromDollars(10)
			last := r.Run(t.Context(), more)
			require.NoError(t, last.Err)
			assert.Equal(t, []float64{7, 8, 9}, last.Series()["step"])
			assert.Equal(t, folders.Content{"ckpt/step": "9", "model": "9"}, folders.Read(t, last.OutputDir))
		})
	}
}

func TestAResumeThatCannotWorkIsRefusedBeforeAnyMachine(t *testing.T) {
	memory.Test(t, memory.Trainer(1, nil), func(t *testing.T, r memory.Rig) {
		ran := func(change func(*runner.Spec)) runner.Result {
			spec := training()
			change(&spec)
			return r.Run(t.Context(), spec)
		}
		changed := ran(func(*runner.Spec) {})
		require.NoError(t, os.WriteFile(filepath.Join(changed.OutputDir, "ckpt", "step"), []byte("another"), 0o644))
		refusals := map[string]string{
			"changed or removed":     changed.ID,
			"nothing to resume":      ran(func(spec *runner.Spec) { spec.Checkpoint = "" }).ID,
			"no whole checkpoint":    ran(func(spec *runner.Spec) { spec.Machine.Duration = 5 * time.Minute }).ID,
			"Env lacks HF_TOKEN, LR": ran(func(spec *runner.Spec) { spec.Env = map[string]string{"LR": "1", "HF_TOKEN": "t"} }).ID,
		}
		live, err := r.Submit(t.Context(), training())
		require.NoError(t, err)
		refusals["has not ended"] = live.ID()
		for says, id := range refusals {
			err := r.Run(t.Context(), runner.Spec{Resume: id}).Err
			require.ErrorIs(t, err, errs.ErrInvalid, says)
			assert.ErrorContains(t, err, says)
		}
		assert.Equal(t, 4, r.Cloud.Account().Reserved)
	})
}
