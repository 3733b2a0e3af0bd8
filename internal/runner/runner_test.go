package runner_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/testkit/memory"
)

func training() runner.Spec {
	return runner.Spec{Command: "train", Outputs: []string{"model"}, Checkpoint: "ckpt", CheckpointEvery: time.Minute}
}

func fetched(t *testing.T, result runner.Result, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(result.OutputDir, name))
	require.NoError(t, err)
	return string(text)
}

// preemptedAt loses the machine two minutes after each of these steps, once.
func preemptedAt(steps ...int) func(*memory.Process, int) {
	return func(p *memory.Process, step int) {
		if slices.Contains(steps, step) && p.Sleep(2*time.Minute) {
			p.Preempt()
		}
	}
}

func TestARunBringsBackAllThatItMadeAndPaysForItsTimeAlone(t *testing.T) {
	memory.Test(t, memory.Trainer(3, nil), func(t *testing.T, r memory.Rig) {
		spec, stdout := training(), new(strings.Builder)
		spec.Stdout = stdout
		result := r.Run(t.Context(), spec)
		require.NoError(t, result.Err)
		assert.Equal(t, "3", string(result.Value))
		assert.Equal(t, "3", fetched(t, result, "model"))
		assert.Equal(t, "3", fetched(t, result, "ckpt/step"))
		assert.Equal(t, []float64{1, 2, 3}, result.Series()["step"])
		assert.Equal(t, "step 1\nstep 2\nstep 3\n", stdout.String())
		assert.Equal(t, memory.BootTime+30*time.Minute, result.Took)
		assert.Equal(t, money.FromDollars(1.86), result.Spent)
	})
}

func TestALimitStopsTheCommandInTimeToFetchItsOutputs(t *testing.T) {
	for limit, spec := range map[error]journal.MachineSpec{
		errs.ErrSpendLimit: {MaxSpend: money.FromDollars(36)},
		errs.ErrExpired:    {Duration: 10 * time.Hour},
	} {
		memory.Test(t, memory.Trainer(1000, nil), func(t *testing.T, r memory.Rig) {
			run := training()
			run.Machine.MachineSpec = spec
			result := r.Run(t.Context(), run)
			require.ErrorIs(t, result.Err, limit)
			assert.InDelta(t, 10*time.Hour-5*time.Minute, result.Took, float64(time.Second))
			assert.Equal(t, "59", fetched(t, result, "model"))
		})
	}
}

func TestARestartGoesOnFromTheLastCheckpoint(t *testing.T) {
	memory.Test(t, memory.Trainer(6, preemptedAt(2, 4)), func(t *testing.T, r memory.Rig) {
		result := r.Run(t.Context(), training())
		require.NoError(t, result.Err)
		assert.Equal(t, 3, result.Attempts)
		assert.Equal(t, []float64{1, 2, 3, 4, 5, 6}, result.Series()["step"])
		assert.Equal(t, r.Cloud.Account().Bill, result.Spent)
	})
}

func TestRestartsRunOutAndTheCheckpointStays(t *testing.T) {
	memory.Test(t, memory.Trainer(6, preemptedAt(1, 2, 3)), func(t *testing.T, r memory.Rig) {
		spec := training()
		spec.Restarts = 1
		result := r.Run(t.Context(), spec)
		require.ErrorIs(t, result.Err, errs.ErrPreempted)
		assert.Equal(t, errs.Name("RunSpec.Restarts"), errs.TextOf(result.Err).Field(), "the stored failure keeps its field")
		assert.Equal(t, 2, result.Attempts)
		assert.Equal(t, "2", fetched(t, result, "ckpt/step"))
	})
}

func TestAllAttemptsShareOneLimit(t *testing.T) {
	memory.Test(t, memory.Trainer(1000, preemptedAt(3, 6, 9)), func(t *testing.T, r memory.Rig) {
		spec := training()
		spec.Machine.MaxSpend = money.FromDollars(10)
		result := r.Run(t.Context(), spec)
		require.ErrorIs(t, result.Err, errs.ErrSpendLimit)
		assert.Equal(t, 4, result.Attempts)
		assert.LessOrEqual(t, r.Cloud.Account().Bill, spec.Machine.MaxSpend)
		assert.Greater(t, r.Cloud.Account().Bill, money.FromDollars(9.5))
	})
}

func TestARestartWaitsForCapacityButAFirstStartDoesNot(t *testing.T) {
	var cloud *memory.Cloud
	scarce := func(p *memory.Process, step int) {
		if step == 1 && p.Sleep(2*time.Minute) {
			cloud.SetFaults(memory.Faults{Capacity: -1})
			time.AfterFunc(20*time.Minute, func() { cloud.SetFaults(memory.Faults{}) })
			p.Preempt()
		}
	}
	memory.Test(t, memory.Trainer(2, scarce), func(t *testing.T, r memory.Rig) {
		cloud = r.Cloud
		require.NoError(t, r.Run(t.Context(), training()).Err)

		cloud.SetFaults(memory.Faults{Capacity: -1})
		refused := r.Run(t.Context(), training())
		require.ErrorIs(t, refused.Err, errs.ErrNoCapacity)
		assert.Zero(t, refused.Took)
	})
}

func TestTheEndOfTheOwnersContextStopsTheRunAndFetchesItsOutputs(t *testing.T) {
	memory.Test(t, memory.Trainer(1000, nil), func(t *testing.T, r memory.Rig) {
		ctx, cancel := context.WithTimeout(t.Context(), 25*time.Minute)
		defer cancel()
		result := r.Run(ctx, training())
		require.ErrorIs(t, result.Err, errs.ErrCancelled)
		assert.ErrorIs(t, result.Err, context.DeadlineExceeded)
		assert.Equal(t, "2", fetched(t, result, "model"))
	})
}

func TestAnotherHandleStopsARunThatHasADriver(t *testing.T) {
	memory.Test(t, memory.Trainer(1000, nil), func(t *testing.T, r memory.Rig) {
		spec, driven := training(), make(chan runner.Result)
		spec.Machine.Name = "long"
		go func() { driven <- r.Run(t.Context(), spec) }()
		time.Sleep(25 * time.Minute)

		run, err := r.Get(t.Context(), "long")
		require.NoError(t, err)
		result, err := run.Stop(t.Context())
		require.NoError(t, err)
		assert.Equal(t, "2", fetched(t, result, "model"))
		assert.Equal(t, runner.Stopped, run.Info().Status)
		assert.ErrorIs(t, (<-driven).Err, errs.ErrCancelled)
	})
}

func status(t *testing.T, run *runner.Run) runner.Status {
	run.Look(t.Context())
	return run.Info().Status
}

func TestCollectFinishesARunThatEndedWithNobodyAttached(t *testing.T) {
	memory.Test(t, memory.Trainer(3, nil), func(t *testing.T, r memory.Rig) {
		run, err := r.Start(t.Context(), training())
		require.NoError(t, err)
		assert.Equal(t, runner.Active, status(t, run))
		time.Sleep(time.Hour)
		assert.Equal(t, runner.Uncollected, status(t, run))

		released, err := r.Collect(t.Context())
		require.NoError(t, err)
		assert.Len(t, released, 1)
		assert.Zero(t, r.Cloud.Account().Billing)
		assert.Equal(t, "3", fetched(t, run.Follow(t.Context(), nil, nil), "model"))
	})
}

func TestOutputsThatNobodyCollectsInTimeAreReportedAsLost(t *testing.T) {
	memory.Test(t, memory.Trainer(1, nil), func(t *testing.T, r memory.Rig) {
		run, err := r.Start(t.Context(), training())
		require.NoError(t, err)
		time.Sleep(2 * time.Hour)
		assert.Zero(t, r.Cloud.Account().Billing)
		assert.ErrorContains(t, run.Follow(t.Context(), nil, nil).Err, "the outputs were not fetched")
	})
}

func TestOnlyAFollowerRestartsAnInterruptedRun(t *testing.T) {
	once := func(p *memory.Process, _ int) {
		if p.Env("GPUDEV_ATTEMPT") == "1" {
			p.Preempt()
		}
	}
	memory.Test(t, memory.Trainer(2, once), func(t *testing.T, r memory.Rig) {
		run, err := r.Start(t.Context(), training())
		require.NoError(t, err)
		time.Sleep(time.Hour)
		_, err = r.Collect(t.Context())
		require.NoError(t, err)
		assert.Equal(t, runner.Interrupted, status(t, run))
		assert.Equal(t, 1, r.Cloud.Account().Reserved)
		assert.NoError(t, run.Follow(t.Context(), nil, nil).Err)
	})
}

func TestAMachineIsKeptWhileItHasTheOnlyCopyOfTheOutputs(t *testing.T) {
	memory.Test(t, memory.Trainer(1, nil), func(t *testing.T, r memory.Rig) {
		r.Cloud.SetFaults(memory.Faults{Download: syscall.ENOSPC})
		failed := r.Run(t.Context(), training())
		require.ErrorIs(t, failed.Err, syscall.ENOSPC)
		time.Sleep(5 * time.Hour)
		require.Equal(t, 1, r.Cloud.Account().Billing)

		r.Cloud.SetFaults(memory.Faults{})
		run, err := r.Get(t.Context(), failed.ID)
		require.NoError(t, err)
		result := run.Follow(t.Context(), nil, nil)
		require.NoError(t, result.Err)
		assert.Equal(t, "1", fetched(t, result, "model"))
	})
}

func TestAnUnconfirmedReleaseFailsARunOnlyUntilItIsConfirmed(t *testing.T) {
	memory.Test(t, memory.Trainer(1, nil), func(t *testing.T, r memory.Rig) {
		r.Cloud.SetFaults(memory.Faults{Unconfirmed: true})
		result := r.Run(t.Context(), training())
		require.ErrorIs(t, result.Err, errs.ErrUnconfirmed)
		run, err := r.Get(t.Context(), result.ID)
		require.NoError(t, err)
		assert.Equal(t, runner.Failed, run.Info().Status)
		time.Sleep(2 * time.Hour)
		assert.Equal(t, runner.Succeeded, run.Info().Status)
	})
}

func TestAFollowerMayLeaveAfterAnyStepAndNoWorkIsRepeated(t *testing.T) {
	for leaveAt, left := 1, true; left; leaveAt++ {
		memory.Test(t, memory.Trainer(3, preemptedAt(1)), func(t *testing.T, r memory.Rig) {
			run, err := r.Start(t.Context(), training())
			require.NoError(t, err)
			ctx, leave := context.WithCancel(t.Context())
			defer leave()
			saves := 0
			r.Store.OnSave = func() {
				if saves++; saves == leaveAt {
					leave()
				}
			}
			run.Follow(ctx, nil, nil)
			left = ctx.Err() != nil

			var stdout strings.Builder
			result := run.Follow(t.Context(), &stdout, nil)
			require.NoError(t, result.Err, "left at save %d", leaveAt)
			assert.Equal(t, "step 1\nstep 2\nstep 3\n", stdout.String(), "left at save %d", leaveAt)
			assert.Equal(t, "3", fetched(t, result, "model"))
		})
	}
}
