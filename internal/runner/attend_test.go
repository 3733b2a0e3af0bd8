package runner_test

import (
	"context"
	"errors"
	"io"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/testkit/memory"
)

func stored(t *testing.T, r memory.Rig, id string) runner.Result {
	run, err := r.Get(t.Context(), id)
	require.NoError(t, err)
	require.True(t, run.Info().Status.Ended(), run.Info().Status)
	return run.Result()
}

func TestAttendStartsRestartsCollectsAndReleases(t *testing.T) {
	memory.Test(t, memory.Trainer(4, preemptedAt(2)), func(t *testing.T, r memory.Rig) {
		started, err := r.Start(t.Context(), training())
		require.NoError(t, err)
		var submitted *runner.Run
		time.AfterFunc(5*time.Minute, func() { submitted, _ = r.Submit(t.Context(), training()) })

		first, kill := context.WithTimeout(t.Context(), 15*time.Minute)
		defer kill()
		require.ErrorIs(t, r.Attend(first), context.DeadlineExceeded)
		require.NoError(t, r.Attend(t.Context()))
		for _, run := range []*runner.Run{started, submitted} {
			result := stored(t, r, run.ID())
			require.NoError(t, result.Err)
			assert.Equal(t, []float64{1, 2, 3, 4}, result.Series()["step"])
			assert.Equal(t, "4", fetched(t, result, "model"))
		}
	})
}

func TestAttendTriesAFailedCollectionAgainAndAFollowerHearsOfIt(t *testing.T) {
	memory.Test(t, memory.Trainer(1, nil), func(t *testing.T, r memory.Rig) {
		r.Cloud.SetFaults(memory.Faults{Download: syscall.ENOSPC})
		time.AfterFunc(3*time.Hour, func() { r.Cloud.SetFaults(memory.Faults{}) })
		run, err := r.Submit(t.Context(), training())
		require.NoError(t, err)
		require.NoError(t, r.Attend(t.Context()))
		r.Events()
		require.NoError(t, run.Follow(t.Context(), nil, nil).Err)
		assert.Contains(t, r.Events(), "could not be fetched")
	})
}

func TestARepeatedKeyGivesTheSameRun(t *testing.T) {
	memory.Test(t, memory.Trainer(1, nil), func(t *testing.T, r memory.Rig) {
		spec := training()
		spec.Key, spec.Env = "request 7", map[string]string{"LR": "1"}
		ids := make([]string, 6)
		var calls sync.WaitGroup
		for i := range ids {
			calls.Go(func() {
				run, err := []func(context.Context, runner.Spec) (*runner.Run, error){r.Submit, r.Start}[i%2](t.Context(), spec)
				if assert.NoError(t, err) {
					ids[i] = run.ID()
				}
			})
		}
		calls.Wait()
		for _, id := range ids {
			assert.Equal(t, id, r.Run(t.Context(), spec).ID)
		}
		assert.Equal(t, 1, r.Cloud.Account().Reserved)

		spec.Env = map[string]string{"LR": "2"}
		_, err := r.Submit(t.Context(), spec)
		require.ErrorIs(t, err, errs.ErrInvalid)
		assert.ErrorContains(t, err, ids[0])
	})
}

func TestARunWhoseClientDiedBeforeTheStartIsSettledButASubmittedOneIsNot(t *testing.T) {
	for _, attend := range []bool{false, true} {
		memory.Test(t, memory.Trainer(1, nil), func(t *testing.T, r memory.Rig) {
			plan, err := r.Plan(t.Context(), training(), false)
			require.NoError(t, err)
			_, lock, err := r.Create(runstore.Record{ID: "run-dead", Plan: plan.Plan}, nil, false, nil)
			require.NoError(t, err)
			lock.Unlock()
			submitted, err := r.Submit(t.Context(), training())
			require.NoError(t, err)

			want := runner.Succeeded
			if attend {
				err = r.Attend(t.Context())
			} else {
				want = runner.Starting
				_, err = r.Collect(t.Context())
			}
			require.NoError(t, err)
			assert.ErrorIs(t, stored(t, r, "run-dead").Err, errs.ErrCancelled)
			require.NoError(t, submitted.CatchUp(t.Context()))
			assert.Equal(t, want, submitted.Info().Status)
		})
	}
}

func TestAHandleSeesMetricsWithinTwoSecondsAndTheCommandsEnd(t *testing.T) {
	memory.Test(t, memory.Trainer(2, nil), func(t *testing.T, r memory.Rig) {
		run, err := r.Start(t.Context(), training())
		require.NoError(t, err)
		ctx, leave := context.WithTimeout(t.Context(), 15*time.Minute)
		defer leave()
		go func() { _ = r.Attend(ctx) }()
		time.Sleep(10*time.Minute + 2*time.Second)
		require.NoError(t, run.CatchUp(t.Context()))
		assert.Len(t, run.Result().Metrics, 1)
		assert.Equal(t, runner.Active, run.Info().Status)

		time.Sleep(10 * time.Minute)
		require.NoError(t, run.CatchUp(t.Context()))
		assert.Equal(t, runner.Uncollected, run.Info().Status)
		run.Follow(t.Context(), nil, nil)
	})
}

func TestFollowReturnsTheErrorOfItsWriterAndTheRunGoesOn(t *testing.T) {
	memory.Test(t, memory.Trainer(3, nil), func(t *testing.T, r memory.Rig) {
		run, err := r.Start(t.Context(), training())
		require.NoError(t, err)
		gone := errors.New("the reader has gone")
		reader, writer := io.Pipe()
		reader.CloseWithError(gone)
		require.ErrorIs(t, run.Follow(t.Context(), writer, nil).Err, gone)
		assert.Equal(t, runner.Active, status(t, run))
		require.NoError(t, run.Follow(t.Context(), nil, nil).Err)
		assert.ErrorIs(t, run.Follow(t.Context(), writer, nil).Err, gone, "also after the end")
	})
}

func onDisk() runner.Spec {
	spec := training()
	spec.Machine.Disk = "work"
	return spec
}

func TestAnAttendantPaysForFewMachinesToFetchWhatIsSafeOnADisk(t *testing.T) {
	memory.Test(t, memory.Trainer(1, nil), func(t *testing.T, r memory.Rig) {
		r.Cloud.SetFaults(memory.Faults{Download: syscall.ENOSPC})
		run, err := r.Submit(t.Context(), onDisk())
		require.NoError(t, err)
		require.ErrorContains(t, r.Attend(t.Context()), "on disk work")
		assert.Less(t, r.Cloud.Account().Bill, money.FromDollars(1))
		require.NoError(t, run.CatchUp(t.Context()))
		assert.Equal(t, runner.Uncollected, run.Info().Status)
	})
}

func TestARunOnADiskFailsWhenItsRestartGetsNoMachine(t *testing.T) {
	memory.Test(t, memory.Trainer(2, preemptedAt(1)), func(t *testing.T, r memory.Rig) {
		time.AfterFunc(5*time.Minute, func() { r.Cloud.SetFaults(memory.Faults{Capacity: -1}) })
		require.ErrorIs(t, r.Run(t.Context(), onDisk()).Err, errs.ErrNoCapacity)
	})
}

func TestAttendNamesARunWhoseJournalEntryIsDamaged(t *testing.T) {
	memory.Test(t, memory.Trainer(1, nil), func(t *testing.T, r memory.Rig) {
		_, err := r.Start(t.Context(), training())
		require.NoError(t, err)
		time.Sleep(2 * time.Hour)
		damaged := errors.New("damaged")
		r.Cloud.SetFaults(memory.Faults{Journal: damaged})
		assert.ErrorIs(t, r.Attend(t.Context()), damaged)
	})
}

func TestAnAttendantThatIsInterruptedLeavesTheMachineToFinishItsSave(t *testing.T) {
	saves := func(p *memory.Process) int {
		p.Sleep(time.Hour)
		time.Sleep(20 * time.Second)
		p.WriteFile("model", "saved")
		return 0
	}
	memory.Test(t, saves, func(t *testing.T, r memory.Rig) {
		spec := onDisk()
		spec.Machine.Duration, spec.FetchMargin = 15*time.Minute, 5*time.Minute
		run, err := r.Submit(t.Context(), spec)
		require.NoError(t, err)
		ctx, interrupt := context.WithTimeout(t.Context(), 10*time.Minute+3*time.Second)
		defer interrupt()
		require.ErrorIs(t, r.Attend(ctx), context.DeadlineExceeded)
		require.Equal(t, 1, r.Cloud.Account().Billing)
		assert.Equal(t, "saved", fetched(t, run.Follow(t.Context(), nil, nil), "model"))
	})
}
