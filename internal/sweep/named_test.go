package sweep_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/sweep"
	"github.com/gpudev-go/gpudev/internal/testkit/memory"
	"github.com/gpudev-go/gpudev/search"
)

func TestAttendantsCarryADetachedSearchOnFromEachOther(t *testing.T) {
	bothWays(t, learner, func(t *testing.T, r memory.Rig, reuse bool) {
		spec := searching()
		spec.Name, spec.MaxTrials, spec.Parallel, spec.Reuse, spec.Stopper = "away", 6, 2, reuse, search.Adaptive()
		_, err := r.Sweeps.Start(t.Context(), spec)
		require.NoError(t, err)

		leaving, cancel := context.WithTimeout(t.Context(), 75*time.Second)
		defer cancel()
		require.ErrorIs(t, r.Attend(leaving, r.Sweeps.Duties()), context.DeadlineExceeded)
		info, err := r.Sweeps.Get("away")
		require.NoError(t, err)
		assert.Equal(t, []int{6, 2}, []int{info.Planned, info.Running})
		assert.Equal(t, sweep.Active, info.Status)

		require.NoError(t, r.Attend(t.Context(), r.Sweeps.Duties()))
		results, err := r.Sweeps.Wait(t.Context(), "away")
		require.NoError(t, err)
		require.Len(t, results, 6)
		assert.Equal(t, 1, results[0].Attempts)
		addsUp(t, r, spec, results)
		all, err := r.Sweeps.List()
		require.NoError(t, err)
		require.Len(t, all, 1)
		assert.Equal(t, sweep.Ended, all[0].Status)
		assert.NotEmpty(t, all[0].Best)
	})
}

func TestASamplerOfTheCallersOwnCannotBeDetached(t *testing.T) {
	memory.Test(t, learner, func(t *testing.T, r memory.Rig) {
		spec := searching()
		spec.Name, spec.Sampler = "own", samplerFunc(nil)
		_, err := r.Sweeps.Start(t.Context(), spec)
		assert.ErrorIs(t, err, errors.ErrUnsupported)
		_, err = r.Sweeps.Get("own")
		assert.ErrorIs(t, err, errs.ErrNotFound)
	})
}

func TestASweepIsStoppedWhoeverRunsItAndCanBeResumed(t *testing.T) {
	for how, begin := range map[string]func(context.Context, memory.Rig, sweep.Spec){
		"its caller": func(ctx context.Context, r memory.Rig, spec sweep.Spec) { _, _ = r.Sweeps.Run(ctx, spec) },
		"an attendant": func(ctx context.Context, r memory.Rig, spec sweep.Spec) {
			_, _ = r.Sweeps.Start(ctx, spec)
			_ = r.Attend(ctx, r.Sweeps.Duties())
		},
		"nobody": func(ctx context.Context, r memory.Rig, spec sweep.Spec) {
			r.Kill(ctx, 0, 80*time.Second, func(ctx context.Context) { _, _ = r.Sweeps.Run(ctx, spec) })
		},
	} {
		t.Run(how, func(t *testing.T) {
			bothWays(t, sleeper, func(t *testing.T, r memory.Rig, reuse bool) {
				spec := lasting(1, 200, 200, 200)
				spec.Name, spec.Parallel, spec.Reuse, spec.Run.Machine.Disk = "long", 2, reuse, "base"
				go begin(t.Context(), r, spec)
				time.Sleep(90 * time.Second)
				require.NoError(t, r.Sweeps.Stop(t.Context(), "long"))
				assert.Zero(t, r.Cloud.Account().Billing+r.Cloud.Account().Clones)

				results, err := r.Sweeps.Wait(t.Context(), "long")
				require.ErrorIs(t, err, errs.ErrCancelled)
				assert.Equal(t, 1, succeeded(results))
				assert.ErrorContains(t, results[3].Err, "the sweep was stopped")
				addsUp(t, r, spec, results)
				info, err := r.Sweeps.Get("long")
				require.NoError(t, err)
				assert.Equal(t, sweep.Stopped, info.Status)

				results, err = r.Sweeps.Run(t.Context(), spec)
				require.NoError(t, err)
				addsUp(t, r, spec, results)
			})
		})
	}
}

func TestFailedTrialsAreRunAgainOnlyOnRequest(t *testing.T) {
	var starts atomic.Int32
	secondStartFails := func(*memory.Process) int { return map[int32]int{2: 1}[starts.Add(1)] }
	memory.Test(t, secondStartFails, func(t *testing.T, r memory.Rig) {
		spec := lasting(1, 2, 3)
		spec.Name, spec.Parallel = "flaky", 1
		for range 2 {
			_, err := r.Sweeps.Run(t.Context(), spec)
			require.Error(t, err)
		}
		time.Sleep(time.Second)
		spec.RetryFailed = true
		results, err := r.Sweeps.Run(t.Context(), spec)
		require.NoError(t, err)
		assert.EqualValues(t, 4, starts.Load())
		addsUp(t, r, spec, results)

		spec.Name = "mistyped"
		_, err = r.Sweeps.Run(t.Context(), spec)
		assert.ErrorIs(t, err, errs.ErrNotFound)
	})
}

func TestAStoredSweepShowsTheTrialsThatItsLastCallLeftOut(t *testing.T) {
	memory.Test(t, learner, func(t *testing.T, r memory.Rig) {
		spec := sweep.Spec{Name: "one more", Run: runner.Spec{Command: "train"}, Metric: "eval.loss"}
		for _, values := range [][]string{{"1", "2"}, {"3"}} {
			spec.Trials = sweep.Grid(map[string][]string{"X": values})
			_, err := r.Sweeps.Run(t.Context(), spec)
			require.NoError(t, err)
		}
		assert.Contains(t, r.Events(), "leave out 2 of the earlier trials")
		results, err := r.Sweeps.Results(spec.Name)
		require.NoError(t, err)
		addsUp(t, r, spec, results)
		info, err := r.Sweeps.Get(spec.Name)
		require.NoError(t, err)
		assert.Equal(t, "X=1", info.Best)
	})
}

func TestAResumedTrialsTimeAndAttemptsCoverAllItsRuns(t *testing.T) {
	bothWays(t, sleeper, func(t *testing.T, r memory.Rig, reuse bool) {
		spec := lasting(600)
		spec.Name, spec.Reuse = "twice", reuse
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
		defer cancel()
		first, err := r.Sweeps.Run(ctx, spec)
		require.ErrorIs(t, err, errs.ErrCancelled)

		time.Sleep(time.Hour)
		start := time.Now()
		resumed, err := r.Sweeps.Run(t.Context(), spec)
		require.NoError(t, err)
		took := first[0].Took + time.Since(start)
		stored, err := r.Sweeps.Results(spec.Name)
		require.NoError(t, err)
		_, brief, err := r.Sweeps.Outcomes(spec.Name)
		require.NoError(t, err)
		for _, result := range []runner.Result{resumed[0], stored[0], brief[0]} {
			assert.Equal(t, 2, result.Attempts)
			assert.Equal(t, took, result.Took)
			assert.Equal(t, 2*memory.BootTime, result.Waited)
		}
	})
}
