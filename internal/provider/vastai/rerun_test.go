package vastai_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
)

func TestRunGoesOnFromTheCheckpointThatARestartLeft(t *testing.T) {
	for name, c := range map[string]struct{ spot, attached bool }{
		"under its client": {attached: true}, "before its client is back": {}, "as a bid": {spot: true, attached: true},
	} {
		t.Run(name, func(t *testing.T) {
			cloud, u := start(t)
			// No copy is due before the restart. The first save is whole, and the second is being written.
			run, id := startRun(t, cloud, u, gpudev.RunSpec{
				Spec: gpudev.Spec{Spot: c.spot}, Checkpoint: "ckpt", CheckpointEvery: time.Hour, OutputDir: t.TempDir(),
				Command: `[ ! -e ckpt/step-1 ] || { ls ckpt | wc -l >"$GPUDEV_RESULT"; exit; }
					echo whole >ckpt/step-1; sleep 4; touch ~/ready; while :; do echo part >>ckpt/step-2; sleep 0.1; done`,
			})
			if c.attached {
				go func(run *gpudev.Run) { _, _ = run.Wait(t.Context()) }(run)
			} else {
				require.NoError(t, u.Close())
				u = u.Again(cloud.Provider())
			}
			cloud.Bounce(id)
			run, err := u.GetRun(t.Context(), run.ID())
			require.NoError(t, err)
			result, err := run.Wait(t.Context())
			require.NoError(t, err)
			assert.Equal(t, 2, result.Attempts)
			assert.JSONEq(t, "1", string(result.Value))
			assert.Empty(t, cloud.Billing())
		})
	}
}
