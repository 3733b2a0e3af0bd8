package runpod_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
)

func TestASweepsLimitCoversItsCloneAndBothPodsThatCopyIt(t *testing.T) {
	for name, reuse := range map[string]bool{"own machines": false, "reuse": true} {
		t.Run(name, func(t *testing.T) {
			cloud, u := start(t)
			cloud.AddVolume("base", "EU-RO-1")
			// Less than either pod would cost in the time that a copy may take.
			const limit = 0.5
			results, err := u.Sweep(t.Context(), gpudev.SweepSpec{
				Trials: []gpudev.Trial{{}}, MaxSpend: limit, KeepDisks: true, Reuse: reuse,
				Run: gpudev.RunSpec{Spec: gpudev.Spec{Disk: "base"}, Command: "true"},
			})
			require.NoError(t, err)
			bill, exposure := cloud.Bill()
			assert.LessOrEqual(t, exposure, limit)
			assert.GreaterOrEqual(t, float64(results[0].Spent), bill)
			assert.Contains(t, u.Told(), "leaves 1 of its clones, at $0.05 a day ($1.40 a month) until deleted")
		})
	}
}
