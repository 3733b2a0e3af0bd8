package sweep_test

import (
	"context"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/sweep"
	"github.com/gpudev-go/gpudev/internal/testkit/memory"
)

func killMidway(t *testing.T, r memory.Rig, spec sweep.Spec) {
	require.True(t, r.Kill(t.Context(), 0, 2*time.Minute, func(ctx context.Context) { _, _ = r.Sweeps.Run(ctx, spec) }))
}

func reap(t *testing.T, r memory.Rig) {
	_, err := r.Collect(t.Context())
	require.NoError(t, err)
	require.NoError(t, r.Sweeps.Reap(t.Context()))
}

func TestACloneWithOutputsThatNobodyFetchedIsKept(t *testing.T) {
	for _, reaped := range []bool{false, true} {
		memory.Test(t, memory.Trainer(1, nil), func(t *testing.T, r memory.Rig) {
			spec := lasting(1)
			spec.Name, spec.Reuse, spec.Run.Machine.Disk, spec.Run.Outputs = "left", true, "base", []string{"model"}
			killMidway(t, r, spec)
			if time.Sleep(3 * time.Hour); reaped {
				reap(t, r)
			}
			_, err := r.Sweeps.Run(t.Context(), spec)
			require.NoError(t, err)
			assert.Equal(t, 1, r.Cloud.Account().Clones)
			assert.Contains(t, r.Events(), "is kept, since it may hold outputs")
		})
	}
}

func TestASharedMachineGoesOnceSomebodyElseHasCollectedItsLastTrial(t *testing.T) {
	program := func(p *memory.Process) int { p.WriteFile("model", "m"); return sleeper(p) }
	memory.Test(t, program, func(t *testing.T, r memory.Rig) {
		r.Cloud.SetFaults(memory.Faults{Download: syscall.ENOSPC})
		spec := lasting(10, 600)
		spec.Reuse, spec.Run.Outputs = true, []string{"model"}
		var sweeping sync.WaitGroup
		defer sweeping.Wait()
		sweeping.Go(func() { _, _ = r.Sweeps.Run(t.Context(), spec) })
		time.Sleep(2 * time.Minute)
		assert.Equal(t, 2, r.Cloud.Account().Billing)
		r.Cloud.SetFaults(memory.Faults{})
		reap(t, r)
		time.Sleep(2 * time.Second)
		assert.Equal(t, 1, r.Cloud.Account().Billing)
	})
}

func TestAResumeIsRefusedALimitThatItsMachinesMayPass(t *testing.T) {
	bothWays(t, sleeper, func(t *testing.T, r memory.Rig, reuse bool) {
		spec := lasting(600, 600)
		spec.Name, spec.Reuse, spec.Parallel, spec.MaxSpend = "lowered", reuse, 1, money.FromDollars(50)
		killMidway(t, r, spec)
		spec.MaxSpend = money.FromDollars(1)
		_, err := r.Sweeps.Run(t.Context(), spec)
		assert.ErrorIs(t, err, errs.ErrInvalid)
		require.NoError(t, r.Sweeps.Stop(t.Context(), spec.Name))

		_, err = r.Sweeps.Run(t.Context(), spec)
		assert.NotErrorIs(t, err, errs.ErrInvalid)
	})
}

func TestAResumeWithoutALimitLiftsIt(t *testing.T) {
	bothWays(t, sleeper, func(t *testing.T, r memory.Rig, reuse bool) {
		spec := lasting(600)
		spec.Name, spec.Reuse, spec.MaxSpend = "lifted", reuse, money.FromDollars(0.4)
		killMidway(t, r, spec)
		spec.MaxSpend = 0
		_, err := r.Sweeps.Run(t.Context(), spec)
		assert.NoError(t, err)
	})
}

func TestTheTimeAfterItsMachineWasLostIsNotATrialsOwn(t *testing.T) {
	firstIsPreempted := func(p *memory.Process) int {
		if p.Sleep(5 * time.Minute); p.Env("GPUDEV_ATTEMPT") == "1" {
			p.Preempt()
		}
		return 0
	}
	memory.Test(t, firstIsPreempted, func(t *testing.T, r memory.Rig) {
		spec := lasting(1)
		spec.Name, spec.Reuse, spec.Run.Machine.Duration = "overnight", true, time.Hour
		killMidway(t, r, spec)
		time.Sleep(8 * time.Hour)
		_, err := r.Sweeps.Run(t.Context(), spec)
		assert.NoError(t, err)
	})
}

func TestRunningOutOfMemoryWithNoSweepThereIsLeftForItsResume(t *testing.T) {
	var starts atomic.Int32
	program := func(p *memory.Process) int {
		if p.Sleep(2 * time.Minute); starts.Add(1) == 1 {
			p.Append(runscript.Stderr, "CUDA out of memory")
			return 1
		}
		return 0
	}
	memory.Test(t, program, func(t *testing.T, r memory.Rig) {
		spec := lasting(1, 2)
		spec.Name, spec.TrialGPUs = "crowded", 0.5
		killMidway(t, r, spec)
		time.Sleep(5 * time.Minute)
		reap(t, r)
		_, err := r.Sweeps.Run(t.Context(), spec)
		assert.NoError(t, err)
		assert.EqualValues(t, 3, starts.Load())
	})
}

func TestAHandOverDoesNotRepeatATrialThatMetItsOwnLimit(t *testing.T) {
	memory.Test(t, sleeper, func(t *testing.T, r memory.Rig) {
		spec := lasting(600, 60, 60)
		spec.Name, spec.Parallel, spec.Run.Machine.Duration = "away", 1, 3*time.Minute
		_, err := r.Sweeps.Start(t.Context(), spec)
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), 4*time.Minute)
		defer cancel()
		_, err = r.Sweeps.Wait(ctx, spec.Name)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		_, err = r.Sweeps.Wait(t.Context(), spec.Name)
		assert.ErrorIs(t, err, errs.ErrExpired)
		assert.Equal(t, 3, r.Cloud.Account().Reserved)
	})
}

func TestACallbackThatOutlastsItsSweepHarmsNothing(t *testing.T) {
	memory.Test(t, learner, func(t *testing.T, r memory.Rig) {
		spec := searching()
		spec.MaxTrials, spec.OnTrial = 1, func(runner.Info) { time.Sleep(time.Hour) }
		ctx, cancel := context.WithTimeout(t.Context(), 75*time.Second)
		defer cancel()
		_, err := r.Sweeps.Run(ctx, spec)
		assert.ErrorIs(t, err, errs.ErrCancelled)
		time.Sleep(2 * time.Hour)
	})
}

func TestAnAttendantStandsByToCollectTheTrialsOfSharedMachines(t *testing.T) {
	memory.Test(t, sleeper, func(t *testing.T, r memory.Rig) {
		left := 0
		r.LeaveAttendant = func() error { left++; return nil }
		spec := lasting(300, 300)
		spec.Name, spec.TrialGPUs = "watched", 0.5
		r.Kill(t.Context(), 0, 45*time.Second, func(ctx context.Context) { _, _ = r.Sweeps.Run(ctx, spec) })
		assert.Positive(t, left)

		killMidway(t, r, spec)
		require.NoError(t, r.Attend(t.Context(), r.Sweeps.Duties()))
		assert.Zero(t, r.Cloud.Account().Billing)
		reserved := r.Cloud.Account().Reserved
		results, err := r.Sweeps.Run(t.Context(), spec)
		require.NoError(t, err)
		assert.Equal(t, reserved, r.Cloud.Account().Reserved)
		addsUp(t, r, spec, results)
	})
}
