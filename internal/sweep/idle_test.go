package sweep_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/testkit/memory"
)

func TestTrialsThatShareAnIdleGPUEachGiveTheirPartOfItsPrice(t *testing.T) {
	idle := func(p *memory.Process) int {
		for range 70 {
			p.Append(runscript.GPUUse, fmt.Sprintf("%d 10 0:0:1:2\n", time.Now().Unix()))
			p.Sleep(10 * time.Second)
		}
		return 0
	}
	memory.Test(t, idle, func(t *testing.T, r memory.Rig) {
		spec := lasting(1, 1)
		spec.TrialGPUs = 0.5
		_, err := r.Sweeps.Run(t.Context(), spec)
		require.NoError(t, err)
		assert.Equal(t, 2, strings.Count(r.Events(), "That costs $1.80 an hour, and has cost $0.30, for this trial's share."))
	})
}
