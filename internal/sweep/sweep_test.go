package sweep_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/sweep"
	"github.com/gpudev-go/gpudev/internal/testkit/memory"
)

func sweepOf(trials, parallel int) sweep.Spec {
	return sweep.Spec{
		Run:    runner.Spec{Command: "train", Checkpoint: "ckpt", CheckpointEvery: time.Minute},
		Trials: make([]sweep.Trial, trials), Parallel: parallel,
	}
}

func run(ctx context.Context, r memory.Rig, spec sweep.Spec) ([]runner.Result, error) {
	return r.Sweeps.Run(ctx, spec)
}

func succeeded(results []runner.Result) (n int) {
	for _, result := range results {
		if result.Err == nil {
			n++
		}
	}
	return n
}

func TestEachFreePlaceIsFilledAtOnceAndNoMore(t *testing.T) {
	memory.Test(t, memory.Trainer(2, nil), func(t *testing.T, r memory.Rig) {
		start := time.Now()
		results, err := run(t.Context(), r, sweepOf(12, 4))
		require.NoError(t, err)
		assert.Equal(t, "trial-12", results[11].Name)
		assert.Equal(t, 4, r.Cloud.Account().Peak)
		assert.Equal(t, 3*(memory.BootTime+20*time.Minute), time.Since(start))
	})
}

func TestOneTrialsFailureStopsNoOther(t *testing.T) {
	secondFails := func(p *memory.Process) int { return map[string]int{"trial-2": 3}[p.Env("GPUDEV_TRIAL")] }
	memory.Test(t, secondFails, func(t *testing.T, r memory.Rig) {
		results, err := run(t.Context(), r, sweepOf(4, 1))
		assert.ErrorContains(t, err, "trial trial-2: ")
		assert.Equal(t, 3, results[1].ExitCode)
		assert.Equal(t, 3, succeeded(results))
	})
}

func TestTheBillStaysWithinTheLimitWhateverIsPreempted(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		spec, preemptAt := sweepOf(12, 1+random.IntN(6)), map[string]int{}
		spec.MaxSpend = money.FromDollars(1 + 25*random.Float64())
		spec.Run.Machine.Duration, spec.Run.Machine.Spot = time.Duration(random.IntN(2))*time.Hour, true
		for i := range spec.Trials {
			preemptAt[fmt.Sprintf("trial-%d", i+1)] = random.IntN(6)
		}
		unlucky := func(p *memory.Process, step int) {
			if step == preemptAt[p.Env("GPUDEV_TRIAL")] {
				p.Preempt()
			}
		}
		memory.Test(t, memory.Trainer(4, unlucky), func(t *testing.T, r memory.Rig) {
			results, err := run(t.Context(), r, spec)
			require.ErrorIs(t, err, errs.ErrSpendLimit, "seed %d", seed)
			var reported money.Micros
			for _, result := range results {
				reported += result.Spent
			}
			assert.Equal(t, r.Cloud.Account().Bill, reported, "seed %d", seed)
			assert.Positive(t, reported, "seed %d", seed)
			assert.LessOrEqual(t, reported, spec.MaxSpend, "seed %d", seed)
		})
	}
}

func TestTrialsTakeTurnsAtScarceMachines(t *testing.T) {
	memory.Test(t, memory.Trainer(1, nil), func(t *testing.T, r memory.Rig) {
		r.Cloud.SetFaults(memory.Faults{Capacity: 2})
		_, err := run(t.Context(), r, sweepOf(16, 8))
		require.NoError(t, err)
		assert.Equal(t, 16, r.Cloud.Account().Reserved)
	})
}

func TestAResumedSweepSkipsWhatIsDoneAndGoesOnFromCheckpoints(t *testing.T) {
	memory.Test(t, memory.Trainer(3, nil), func(t *testing.T, r memory.Rig) {
		spec := sweepOf(3, 1)
		spec.Name = "again"
		ctx, cancel := context.WithTimeout(t.Context(), 55*time.Minute)
		defer cancel()
		first, err := run(ctx, r, spec)
		require.ErrorIs(t, err, errs.ErrCancelled)

		second, err := run(t.Context(), r, spec)
		require.NoError(t, err)
		assert.Equal(t, first[0].ID, second[0].ID)
		assert.Equal(t, []float64{3}, second[1].Series()["step"])
		assert.Equal(t, []float64{1, 2, 3}, second[2].Series()["step"])
	})
}

func TestAResumedSweepCountsWhatItSpentBefore(t *testing.T) {
	memory.Test(t, memory.Trainer(3, nil), func(t *testing.T, r memory.Rig) {
		spec := sweepOf(10, 2)
		spec.Name, spec.MaxSpend, spec.Run.Machine.MaxSpend = "again", money.FromDollars(8), money.FromDollars(2.5)
		for range 2 {
			results, err := run(t.Context(), r, spec)
			require.ErrorIs(t, err, errs.ErrSpendLimit)
			assert.Equal(t, 3, succeeded(results))
			assert.Equal(t, 3, r.Cloud.Account().Reserved)
		}
	})
}

func TestClonesAreDeletedUnlessTheyAreToBeKept(t *testing.T) {
	for keep, left := range map[bool]int{false: 0, true: 3} {
		memory.Test(t, memory.Trainer(1, nil), func(t *testing.T, r memory.Rig) {
			spec := sweepOf(3, 2)
			spec.Run.Machine.Disk, spec.KeepDisks = "base", keep
			results, err := run(t.Context(), r, spec)
			require.NoError(t, err)
			assert.Equal(t, left, r.Cloud.Account().Clones)
			assert.Equal(t, keep, results[0].Disk != "")
		})
	}
}

func TestASweepStopsStartingTrialsThatItCannotCollect(t *testing.T) {
	memory.Test(t, memory.Trainer(1, nil), func(t *testing.T, r memory.Rig) {
		r.Cloud.SetFaults(memory.Faults{Download: syscall.ENOSPC})
		results, _ := run(t.Context(), r, sweepOf(50, 1))
		assert.ErrorIs(t, results[0].Err, syscall.ENOSPC)
		assert.ErrorIs(t, results[49].Err, errs.ErrCancelled)
		assert.Equal(t, 2, r.Cloud.Account().Billing)

		r.Cloud.SetFaults(memory.Faults{})
		_, err := r.Collect(t.Context())
		assert.NoError(t, err)
	})
}
