package runner_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/testkit/memory"
)

// loading has a GPU at each of the loads for a quarter of an hour.
func loading(loads ...int) func(*memory.Process) int {
	return func(p *memory.Process) int {
		for _, load := range loads {
			for range 90 {
				p.Append(runscript.GPUUse, fmt.Sprintf("%d 10 0:%d:1024:2048\n", time.Now().Unix(), load))
				p.Sleep(10 * time.Second)
			}
		}
		return 0
	}
}

func TestEachIdleStretchOfARunGivesOneWarningUnlessItIsFree(t *testing.T) {
	memory.Test(t, loading(0, 0, 80, 0), func(t *testing.T, r memory.Rig) {
		result := r.Run(t.Context(), runner.Spec{Command: "train"})
		require.NoError(t, result.Err)
		assert.Equal(t, 2, strings.Count(r.Events(), result.ID+": its GPU has been idle for 10 minutes. That costs $3.60 an hour, and has cost $0.60."))
		assert.Empty(t, result.Metrics)

		r.Cloud.Rate.Hourly = 0
		require.NoError(t, r.Run(t.Context(), runner.Spec{Command: "train"}).Err)
		assert.NotContains(t, r.Events(), "idle")
	})
}

func TestADriverThatTakesOverRepeatsNoWarningAndAFollowerHearsIt(t *testing.T) {
	memory.Test(t, loading(0, 0), func(t *testing.T, r memory.Rig) {
		run, err := r.Start(t.Context(), runner.Spec{Command: "train"})
		require.NoError(t, err)
		for range 3 {
			ctx, kill := context.WithTimeout(t.Context(), 7*time.Minute)
			require.ErrorIs(t, r.Attend(ctx), context.DeadlineExceeded)
			kill()
		}
		assert.Equal(t, 1, strings.Count(r.Events(), "idle"))
		require.NoError(t, run.Follow(t.Context(), nil, nil).Err)
		assert.Equal(t, 1, strings.Count(r.Events(), "idle"), "the stored one")
	})
}

func TestGPUUseCoversAllAttempts(t *testing.T) {
	program := func(p *memory.Process) int {
		if loading(50)(p); p.Env("GPUDEV_ATTEMPT") == "1" {
			p.Preempt()
		}
		return 0
	}
	memory.Test(t, program, func(t *testing.T, r memory.Rig) {
		run, err := r.Get(t.Context(), r.Run(t.Context(), runner.Spec{Command: "train"}).ID)
		require.NoError(t, err)
		samples, err := run.GPUUse()
		require.NoError(t, err)
		require.Len(t, samples, 180)
		assert.Equal(t, runner.GPUSample{Time: samples[90].Time, Attempt: 2, Load: 50, MemoryUsed: 1 << 30, MemoryTotal: 2 << 30}, samples[90])
	})
}
