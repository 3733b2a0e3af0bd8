package sweep_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/limits"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/sweep"
	"github.com/gpudev-go/gpudev/internal/testkit/memory"
	"github.com/gpudev-go/gpudev/search"
)

func aDay(dollars float64) limits.Limits { return limits.Limits{Day: money.FromDollars(dollars)} }

// alike is n trials of the same length.
func alike(n int, each time.Duration) sweep.Spec {
	spec := lasting(slices.Repeat([]int{int(each.Seconds())}, n)...)
	for i := range spec.Trials {
		spec.Trials[i].Env["N"] = string(rune('a' + i))
	}
	return spec
}

func TestASweepStopsAtTheDaysLimitAndCanBeResumed(t *testing.T) {
	bothWays(t, sleeper, func(t *testing.T, r memory.Rig, reuse bool) {
		r.Cloud.SetLimits(aDay(12))
		spec := alike(12, 25*time.Minute)
		spec.Name, spec.Reuse, spec.MaxFailures = "tune", reuse, 1
		results, err := r.Sweeps.Run(t.Context(), spec)
		require.ErrorIs(t, err, errs.ErrSpendLimit)
		require.ErrorContains(t, results[11].Err, "the day's limit")
		assert.LessOrEqual(t, r.Cloud.Account().Exposure, money.FromDollars(12))
		info, err := r.Sweeps.Get("tune")
		require.NoError(t, err)
		assert.Equal(t, sweep.Stopped, info.Status)
		assert.Zero(t, info.Failed)
		assert.GreaterOrEqual(t, info.Succeeded, 6)
		cutShort := slices.DeleteFunc(results, func(r runner.Result) bool { return r.Err == nil || r.Attempts == 0 })
		assert.LessOrEqual(t, len(cutShort), 4, "one on each machine")

		r.Cloud.SetLimits(aDay(100))
		results, err = r.Sweeps.Run(t.Context(), spec)
		require.NoError(t, err)
		addsUp(t, r, spec, results)
		for _, entry := range r.Cloud.Entries() {
			assert.Equal(t, "tune", entry.Sweep)
		}
	})
}

func TestASearchThatMeetsTheDaysLimitHasNotEndedWell(t *testing.T) {
	bothWays(t, func(p *memory.Process) int {
		p.Append(runscript.Metrics, `{"loss": 1}`+"\n")
		if !p.Sleep(25 * time.Minute) {
			return 143
		}
		return 0
	}, func(t *testing.T, r memory.Rig, reuse bool) {
		spec := sweep.Spec{Name: "tune", Reuse: reuse, Run: runner.Spec{Command: "train"}, MaxSpend: money.FromDollars(100), Sampler: search.Random(search.Space{"X": search.Int(1, 1000)}, 1)}
		r.Cloud.SetLimits(aDay(2))
		for range 2 { // the second call finds less left than any trial needs
			_, err := r.Sweeps.Run(t.Context(), spec)
			require.ErrorIs(t, err, errs.ErrFolderLimit)
			info, err := r.Sweeps.Get("tune")
			require.NoError(t, err)
			assert.Equal(t, sweep.Stopped, info.Status)
			assert.Zero(t, info.Failed)
		}
	})
}

func TestASweepWithNoMoneyLeftForTheDayAsksOnlyOnce(t *testing.T) {
	bothWays(t, sleeper, func(t *testing.T, r memory.Rig, reuse bool) {
		r.Cloud.SetLimits(limits.Limits{Day: 1})
		spec := alike(20, time.Minute)
		spec.Reuse = reuse
		_, err := r.Sweeps.Run(t.Context(), spec)
		require.ErrorIs(t, err, errs.ErrFolderLimit)
		runs, err := r.Stored(false)
		require.NoError(t, err)
		assert.LessOrEqual(t, len(runs), 4)
	})
}

func TestTrialsTakeTurnsAtTheGPUsAndTheMoney(t *testing.T) {
	for name, limit := range map[string]limits.Limits{"GPUs": {GPUs: 1}, "money": aDay(8)} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, sleeper, func(t *testing.T, r memory.Rig, reuse bool) {
				r.Cloud.SetLimits(limit)
				spec := alike(4, 12*time.Minute)
				spec.Reuse, spec.Parallel, spec.MaxSpend = reuse, 4, money.FromDollars(100)
				results, err := r.Sweeps.Run(t.Context(), spec)
				require.NoError(t, err)
				assert.Less(t, r.Cloud.Account().Peak, 4)
				addsUp(t, r, spec, results)
			})
		})
	}
}

func TestAHeldMachineIsToppedUpWithinItsSweepsLimit(t *testing.T) {
	bothWays(t, sleeper, func(t *testing.T, r memory.Rig, reuse bool) {
		r.Cloud.SetLimits(aDay(1000))
		spec := lasting(10, 20, 30, 90*60)
		spec.MaxSpend, spec.Reuse = money.FromDollars(7), reuse
		stop := time.AfterFunc(20*time.Minute, func() {
			for _, entry := range r.Cloud.Entries() {
				assert.LessOrEqual(t, entry.Held(time.Now()), money.FromDollars(3.6))
				assert.Regexp(t, "^sweep-", entry.Sweep)
			}
		}).Stop
		results, err := r.Sweeps.Run(t.Context(), spec)
		require.NoError(t, err)
		assert.False(t, stop())
		assert.Equal(t, 1, results[3].Attempts)
		addsUp(t, r, spec, results)

		spec.Trials[3].Env["S"] = "36000"
		_, err = r.Sweeps.Run(t.Context(), spec)
		assert.True(t, runner.MetOwnSpendLimit(err), err)
	})
}

func TestADetachedSweepsMachinesShareTheDay(t *testing.T) {
	bothWays(t, sleeper, func(t *testing.T, r memory.Rig, reuse bool) {
		r.Cloud.SetLimits(aDay(72))
		spec := lasting(3600, 3601, 3602, 10*3600)
		spec.Name, spec.Reuse, spec.Parallel = "away", reuse, 4
		_, err := r.Sweeps.Start(t.Context(), spec)
		require.NoError(t, err)
		time.AfterFunc(20*time.Minute, func() {
			assert.Len(t, r.Cloud.Entries(), 4)
			for _, entry := range r.Cloud.Entries() {
				assert.Greater(t, entry.Left(time.Now()), 4*time.Hour, "it needs nobody for that long")
			}
		})
		results, err := r.Sweeps.Wait(t.Context(), "away")
		require.NoError(t, err)
		assert.Equal(t, 1, results[3].Attempts)
		assert.LessOrEqual(t, r.Cloud.Account().Exposure, money.FromDollars(72))
	})
}
