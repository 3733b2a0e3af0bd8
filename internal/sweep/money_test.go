package sweep_test

import (
	"strconv"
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

// sleeper works for $S seconds, each of which costs a tenth of a cent.
func sleeper(p *memory.Process) int {
	seconds, _ := strconv.Atoi(p.Env("S"))
	if !p.Sleep(time.Duration(seconds) * time.Second) {
		return 143
	}
	return 0
}

func lasting(seconds ...int) sweep.Spec {
	spec := sweep.Spec{Run: runner.Spec{Command: "train"}}
	for _, s := range seconds {
		spec.Trials = append(spec.Trials, sweep.Trial{Env: map[string]string{"S": strconv.Itoa(s)}})
	}
	return spec
}

func bothWays(t *testing.T, program func(*memory.Process) int, test func(t *testing.T, r memory.Rig, reuse bool)) {
	for name, reuse := range map[string]bool{"own machines": false, "reuse": true} {
		t.Run(name, func(t *testing.T) { memory.Test(t, program, func(t *testing.T, r memory.Rig) { test(t, r, reuse) }) })
	}
}

func addsUp(t *testing.T, r memory.Rig, spec sweep.Spec, results []runner.Result) {
	t.Helper()
	var sum money.Micros
	for _, result := range results {
		sum += result.Spent
	}
	account := r.Cloud.Account()
	assert.Equal(t, account.Bill, sum)
	if spec.MaxSpend > 0 {
		assert.LessOrEqual(t, account.Exposure, spec.MaxSpend)
	}
}

func TestOneTrialMayTakeMostOfTheLimit(t *testing.T) {
	bothWays(t, sleeper, func(t *testing.T, r memory.Rig, reuse bool) {
		spec := lasting(10, 20, 30, 700)
		spec.MaxSpend, spec.Reuse = money.FromDollars(1.2), reuse
		results, err := r.Sweeps.Run(t.Context(), spec)
		require.NoError(t, err)
		assert.Equal(t, 1, results[3].Attempts)
		addsUp(t, r, spec, results)
	})
}

func TestARunningTrialGetsTheMoneyOfThoseThatWaitForAMachine(t *testing.T) {
	bothWays(t, sleeper, func(t *testing.T, r memory.Rig, reuse bool) {
		r.Cloud.SetFaults(memory.Faults{Capacity: 1})
		r.Cloud.Program = func(p *memory.Process) int {
			if r.Cloud.Account().Bill < money.FromDollars(0.1) && !p.Sleep(700*time.Second) { // whichever is first
				return 143
			}
			return 0
		}
		spec := lasting(0, 0, 0, 0)
		spec.MaxSpend, spec.Reuse = money.FromDollars(1.5), reuse
		results, err := r.Sweeps.Run(t.Context(), spec)
		require.NoError(t, err)
		addsUp(t, r, spec, results)
	})
}

func TestWhereNoDeadlineMovesATrialGoesOnFromItsCheckpointWithTheMoneyLeft(t *testing.T) {
	train := memory.Trainer(2, nil)
	program := func(p *memory.Process) int {
		if p.Env("S") == "0" {
			return 0
		}
		return train(p)
	}
	bothWays(t, program, func(t *testing.T, r memory.Rig, reuse bool) {
		r.Cloud.SetFaults(memory.Faults{NoExtension: true})
		spec := lasting(0, 0, 0, 1)
		spec.MaxSpend, spec.Reuse, spec.Run.Checkpoint = money.FromDollars(4), reuse, "ckpt"
		results, err := r.Sweeps.Run(t.Context(), spec)
		require.NoError(t, err)
		assert.Equal(t, []float64{2}, results[3].Series()["step"])
		addsUp(t, r, spec, results)
	})
}

func TestNoTrialIsStartedThatWouldCutOthersShort(t *testing.T) {
	bothWays(t, sleeper, func(t *testing.T, r memory.Rig, reuse bool) {
		spec := lasting(300, 300, 300, 300, 300, 300, 300, 300, 300, 300, 300, 300)
		spec.MaxSpend, spec.Reuse = money.FromDollars(2.4), reuse
		results, err := r.Sweeps.Run(t.Context(), spec)
		require.ErrorIs(t, err, errs.ErrSpendLimit)
		assert.GreaterOrEqual(t, succeeded(results), 6)
		addsUp(t, r, spec, results)
	})
}

func TestATrialsOwnLimitsHoldOnASharedMachine(t *testing.T) {
	memory.Test(t, sleeper, func(t *testing.T, r memory.Rig) {
		spec := lasting(150, 250, 10)
		spec.TrialGPUs, spec.Parallel, spec.Run.Machine.MaxSpend = 0.5, 2, money.FromDollars(0.1)
		results, _ := r.Sweeps.Run(t.Context(), spec)
		assert.NoError(t, results[0].Err, "half a machine costs half")
		assert.ErrorIs(t, results[1].Err, errs.ErrSpendLimit)
		assert.NoError(t, results[2].Err)

		spec.Run.Machine.MaxSpend, spec.Run.Machine.Duration = 0, 200*time.Second
		results, _ = r.Sweeps.Run(t.Context(), spec)
		assert.ErrorIs(t, results[1].Err, errs.ErrExpired)
		assert.Equal(t, 2, succeeded(results))
		assert.Equal(t, 2, r.Cloud.Account().Reserved)
	})
}

func TestTrialsThatMeetTheirOwnLimitCountAsFailures(t *testing.T) {
	bothWays(t, sleeper, func(t *testing.T, r memory.Rig, reuse bool) {
		spec := lasting(900, 900, 900, 900, 900)
		spec.Parallel, spec.Reuse, spec.MaxFailures, spec.Run.Machine.Duration = 1, reuse, 2, 2*time.Minute
		results, _ := r.Sweeps.Run(t.Context(), spec)
		assert.ErrorContains(t, results[3].Err, "2 trials have failed")
	})
}

func TestASearchWithALimitForEachTrialStillEndsWellAtItsOwn(t *testing.T) {
	memory.Test(t, sleeper, func(t *testing.T, r memory.Rig) {
		spec := searching()
		spec.Run.Env = map[string]string{"S": "900"}
		spec.Reuse, spec.Parallel, spec.MaxSpend, spec.Run.Machine.MaxSpend = true, 1, money.FromDollars(0.5), money.FromDollars(0.5)
		results, err := r.Sweeps.Run(t.Context(), spec)
		require.NoError(t, err)
		assert.True(t, results[0].Stopped)
		assert.LessOrEqual(t, len(results), 2)
	})
}

func TestWhatCutTrialsLeaveIsNotSpentOnOthers(t *testing.T) {
	bothWays(t, sleeper, func(t *testing.T, r memory.Rig, reuse bool) {
		spec := lasting(900, 900, 900, 900, 900)
		spec.Parallel, spec.Reuse, spec.MaxSpend = 2, reuse, money.FromDollars(1)
		results, _ := r.Sweeps.Run(t.Context(), spec)
		assert.NotEmpty(t, results[1].ID)
		assert.Empty(t, results[2].ID)
		assert.ErrorIs(t, results[2].Err, errs.ErrSpendLimit)
	})
}
