package sweep_test

import (
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/testkit/memory"
)

func TestAMachineIsReleasedAsSoonAsNoTrialWillNeedIt(t *testing.T) {
	memory.Test(t, sleeper, func(t *testing.T, r memory.Rig) {
		spec := lasting(500, 10, 10, 10)
		spec.Reuse, spec.Parallel = true, 2
		results, err := r.Sweeps.Run(t.Context(), spec)
		require.NoError(t, err)
		assert.Equal(t, r.Cloud.Rate.Cost(2*memory.BootTime+530*time.Second), r.Cloud.Account().Bill)
		assert.Equal(t, money.FromDollars(0.56), results[0].Spent, "the first trial on a machine pays for its boot")
		assert.Equal(t, money.FromDollars(0.01), results[3].Spent)
		assert.Equal(t, memory.BootTime, results[0].Waited)
		addsUp(t, r, spec, results)
	})
}

func TestTrialsDoNotWaitForASlowMachineWhileAnotherIsFree(t *testing.T) {
	memory.Test(t, sleeper, func(t *testing.T, r memory.Rig) {
		var asked atomic.Int32
		r.Cloud.Boot = func(*memory.Machine) time.Duration { return time.Duration(asked.Add(1)*20-19) * time.Minute }
		spec, start := lasting(10, 10, 10, 10), time.Now()
		spec.Reuse = true
		results, err := r.Sweeps.Run(t.Context(), spec)
		require.NoError(t, err)
		assert.Equal(t, 100*time.Second, time.Since(start))
		addsUp(t, r, spec, results)
	})
}

func TestByDefaultTrialsFillWholeMachinesAndShareTheirCost(t *testing.T) {
	memory.Test(t, sleeper, func(t *testing.T, r memory.Rig) {
		spec, start := lasting(slices.Repeat([]int{100}, 16)...), time.Now()
		spec.TrialGPUs, spec.Run.Machine.GPUCount = 0.25, 2
		results, err := r.Sweeps.Run(t.Context(), spec)
		require.NoError(t, err)
		assert.Equal(t, 1, r.Cloud.Account().Reserved)
		assert.Equal(t, memory.BootTime+200*time.Second, time.Since(start))
		assert.Equal(t, money.FromDollars(0.02), results[7].Spent)
		assert.Equal(t, money.FromDollars(0.0125), results[15].Spent)
	})
}

func TestAShareThatNoMachineCanGiveIsRefused(t *testing.T) {
	memory.Test(t, sleeper, func(t *testing.T, r memory.Rig) {
		for _, gpus := range []float64{-1, 0.001, 1.5, 2} {
			spec := lasting(1)
			spec.TrialGPUs = gpus
			_, err := r.Sweeps.Run(t.Context(), spec)
			assert.ErrorIs(t, err, errs.ErrInvalid, gpus)
		}
		assert.Zero(t, r.Cloud.Account().Reserved)
	})
}

func TestAMachineWhoseSetupFailsIsDoneWithoutOnceAnotherHasWorked(t *testing.T) {
	memory.Test(t, sleeper, func(t *testing.T, r memory.Rig) {
		var setups atomic.Int32
		r.Cloud.Setup = func(*memory.Process) int { return int(setups.Add(1)) % 2 }
		spec := lasting(200, 200, 200, 200)
		spec.Reuse, spec.Parallel, spec.Run.Setup = true, 2, "install"
		results, err := r.Sweeps.Run(t.Context(), spec)
		require.NoError(t, err)
		addsUp(t, r, spec, results)
	})
}

func TestASweepEndsWhenEveryNewMachineFails(t *testing.T) {
	memory.Test(t, sleeper, func(t *testing.T, r memory.Rig) {
		r.Cloud.Setup = func(p *memory.Process) int { p.Preempt(); return 143 }
		spec := lasting(slices.Repeat([]int{1}, 50)...)
		spec.Reuse, spec.Parallel, spec.Run.Setup = true, 1, "install"
		results, err := r.Sweeps.Run(t.Context(), spec)
		require.ErrorIs(t, err, errs.ErrPreempted)
		assert.Equal(t, 4, r.Cloud.Account().Reserved)
		addsUp(t, r, spec, results)
	})
}

func TestEachSharedMachineHasOneClone(t *testing.T) {
	for keep, left := range map[bool]int{false: 0, true: 2} {
		memory.Test(t, sleeper, func(t *testing.T, r memory.Rig) {
			spec := lasting(5, 5, 5, 5, 5)
			spec.Reuse, spec.Parallel, spec.Run.Machine.Disk, spec.KeepDisks = true, 2, "base", keep
			results, err := r.Sweeps.Run(t.Context(), spec)
			require.NoError(t, err)
			assert.Equal(t, left, r.Cloud.Account().Clones)
			assert.Equal(t, keep, results[4].Disk != "")
		})
	}
}

func TestASharedMachineStaysUntilItsLastOutputsAreFetched(t *testing.T) {
	memory.Test(t, memory.Trainer(1, nil), func(t *testing.T, r memory.Rig) {
		r.Cloud.SetFaults(memory.Faults{Download: syscall.ENOSPC})
		spec := lasting(slices.Repeat([]int{1}, 50)...)
		spec.Reuse, spec.Parallel, spec.Run.Outputs = true, 1, []string{"model"}
		results, _ := r.Sweeps.Run(t.Context(), spec)
		assert.ErrorIs(t, results[0].Err, syscall.ENOSPC)
		assert.ErrorIs(t, results[49].Err, errs.ErrCancelled)
		assert.Positive(t, r.Cloud.Account().Billing)

		r.Cloud.SetFaults(memory.Faults{})
		_, err := r.Collect(t.Context())
		require.NoError(t, err)
		run, err := r.Get(t.Context(), results[0].ID)
		require.NoError(t, err)
		assert.Equal(t, runner.Succeeded, run.Info().Status)
	})
}

func TestASetupThatHangsIsEnded(t *testing.T) {
	memory.Test(t, sleeper, func(t *testing.T, r memory.Rig) {
		r.Cloud.Setup = func(p *memory.Process) int { p.Sleep(1000 * time.Hour); return 0 }
		spec, start := lasting(1), time.Now()
		spec.Reuse, spec.Run.Setup, spec.Run.Machine.Duration, spec.Run.Machine.ReadyTimeout = true, "serve", time.Minute, 5*time.Minute
		_, err := r.Sweeps.Run(t.Context(), spec)
		assert.ErrorContains(t, err, "RunSpec.Setup and the uploads took over 5m")
		assert.Equal(t, memory.BootTime+5*time.Minute, time.Since(start))
	})
}
