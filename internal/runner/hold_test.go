package runner_test

import (
	"context"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/limits"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/testkit/memory"
)

func aDay(dollars float64) limits.Limits { return limits.Limits{Day: money.FromDollars(dollars)} }

// ahead is how far off the deadline of the latest machine is.
func ahead(r memory.Rig) time.Duration {
	entries := r.Cloud.Entries()
	return entries[len(entries)-1].Left(time.Now())
}

// inBackground returns a function that waits for the result.
func inBackground(ctx context.Context, r memory.Rig, spec runner.Spec) func() runner.Result {
	result := make(chan runner.Result, 1)
	go func() { result <- r.Run(ctx, spec) }()
	return func() runner.Result { return <-result }
}

func TestOnlyAnAttendedRunWithoutALimitOfItsOwnHoldsAnHourAtATime(t *testing.T) {
	cases := map[string]struct {
		change func(*runner.Spec)
		ahead  time.Duration
	}{
		"no limit":     {func(*runner.Spec) {}, time.Hour},
		"long margin":  {func(s *runner.Spec) { s.FetchMargin = 2 * time.Hour }, 3 * time.Hour},
		"own duration": {func(s *runner.Spec) { s.Machine.Duration = 24 * time.Hour }, 24*time.Hour - 10*time.Minute},
		"own money":    {func(s *runner.Spec) { s.Machine.MaxSpend = money.FromDollars(36) }, 10*time.Hour - 10*time.Minute},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			memory.Test(t, memory.Trainer(2, nil), func(t *testing.T, r memory.Rig) {
				r.Cloud.SetLimits(aDay(1000))
				spec := training()
				c.change(&spec)
				for range 2 {
					result := inBackground(t.Context(), r, spec)
					time.Sleep(10 * time.Minute)
					assert.InDelta(t, c.ahead, ahead(r), float64(2*time.Minute))
					ended := result()
					require.NoError(t, ended.Err)
					assert.Equal(t, ended.ID, r.Cloud.Entries()[r.Cloud.Account().Reserved-1].Run)
					spec = runner.Spec{Rerun: ended.ID}
				}
			})
		})
	}
}

func TestARunThatIsLeftHoldsAllThatItCouldCost(t *testing.T) {
	memory.Test(t, memory.Trainer(1, nil), func(t *testing.T, r memory.Rig) {
		r.Cloud.SetLimits(aDay(1000))
		run, err := r.Start(t.Context(), training())
		require.NoError(t, err)
		assert.Greater(t, ahead(r), 23*time.Hour)
		require.NoError(t, run.Follow(t.Context(), nil, nil).Err)

		r.Cloud.SetFaults(memory.Faults{Download: syscall.ENOSPC})
		result := r.Run(t.Context(), training())
		require.ErrorIs(t, result.Err, syscall.ENOSPC)
		time.Sleep(10 * time.Hour)
		r.Cloud.SetFaults(memory.Faults{})
		run, err = r.Get(t.Context(), result.ID)
		require.NoError(t, err)
		assert.Equal(t, "1", fetched(t, run.Follow(t.Context(), nil, nil), "model"))
	})
}

func TestAFollowerRenewsADeadClientsHoldAndTakesAllAsItLeaves(t *testing.T) {
	memory.Test(t, memory.Trainer(18, nil), func(t *testing.T, r memory.Rig) {
		r.Cloud.SetLimits(aDay(1000))
		var id string
		r.Kill(t.Context(), 0, 30*time.Minute, func(ctx context.Context) { id = r.Run(ctx, training()).ID })
		run, err := r.Get(t.Context(), id)
		require.NoError(t, err)
		brief, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		require.ErrorIs(t, run.Follow(brief, nil, nil).Err, context.DeadlineExceeded)
		time.Sleep(2 * time.Hour)
		assert.Equal(t, "18", fetched(t, run.Follow(t.Context(), nil, nil), "model"))
	})
}

func TestARunThatMeetsTheDaysLimitSaysSoAndCanBeResumed(t *testing.T) {
	cases := map[string]func(*memory.Process, int){
		"as it runs":   nil,
		"at a restart": preemptedAt(11),
	}
	for name, after := range cases {
		t.Run(name, func(t *testing.T) {
			memory.Test(t, memory.Trainer(12, after), func(t *testing.T, r memory.Rig) {
				r.Cloud.Rate.Minimum = 30 * time.Minute
				r.Cloud.SetLimits(aDay(7.2))
				result := r.Run(t.Context(), training())
				require.ErrorIs(t, result.Err, errs.ErrSpendLimit)
				require.ErrorContains(t, result.Err, "the day's limit")
				assert.Equal(t, "11", fetched(t, result, "ckpt/step"))
				assert.LessOrEqual(t, r.Cloud.Account().Exposure, money.FromDollars(7.2))

				r.Cloud.SetLimits(aDay(20))
				resumed := r.Run(t.Context(), runner.Spec{Resume: result.ID})
				require.NoError(t, resumed.Err)
				assert.Len(t, resumed.Metrics, 1)
			})
		})
	}
}

func TestAWaitForGPUsTakesNoneOfARunsTimeAndCanBeStopped(t *testing.T) {
	memory.Test(t, memory.Trainer(4, nil), func(t *testing.T, r memory.Rig) {
		r.Cloud.SetLimits(limits.Limits{GPUs: 1})
		spec := training()
		spec.Machine.Duration = time.Hour
		first := inBackground(t.Context(), r, spec)
		time.Sleep(time.Minute)
		second := inBackground(t.Context(), r, spec)
		spec.Machine.Name = "third"
		third := inBackground(t.Context(), r, spec)
		time.Sleep(35 * time.Minute)

		run, err := r.Get(t.Context(), "third")
		require.NoError(t, err)
		_, err = run.Stop(t.Context())
		require.NoError(t, err)
		require.ErrorIs(t, third().Err, errs.ErrCancelled)
		require.NoError(t, first().Err)
		require.NoError(t, second().Err)
		assert.Equal(t, 2, r.Cloud.Account().Reserved)
		assert.Equal(t, 1, r.Cloud.Account().Peak)
	})
}

func TestSubmittedRunsWaitForTheMoneyThatOthersHold(t *testing.T) {
	memory.Test(t, memory.Trainer(1, nil), func(t *testing.T, r memory.Rig) {
		r.Cloud.SetLimits(aDay(20))
		for range 3 {
			_, err := r.Submit(t.Context(), training())
			require.NoError(t, err)
		}
		require.NoError(t, r.Attend(t.Context()))
		succeeded, err := r.List(t.Context(), []runner.Status{runner.Succeeded})
		require.NoError(t, err)
		assert.Len(t, succeeded, 3)
		assert.LessOrEqual(t, r.Cloud.Account().Exposure, money.FromDollars(20))
	})
}
