package runner_test

import (
	"errors"
	"io/fs"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/testkit/memory"
)

func TestARunKeepsItsOwnCostsWhateverBefallsTheJournal(t *testing.T) {
	for _, fault := range []error{fs.ErrNotExist, errors.New("damaged")} {
		memory.Test(t, func(p *memory.Process) int { p.Sleep(time.Minute); p.Preempt(); return 0 }, func(t *testing.T, r memory.Rig) {
			r.Cloud.Rate = money.Rate{Hourly: money.FromDollars(1), Minimum: time.Hour}
			r.Cloud.SetFaults(memory.Faults{Journal: fault})
			spec := training()
			spec.Machine.MaxSpend, spec.Restarts = money.FromDollars(2.5), 10
			result := r.Run(t.Context(), spec)
			require.ErrorIs(t, result.Err, errs.ErrSpendLimit)
			assert.Equal(t, 2, r.Cloud.Account().Reserved)

			stored, err := r.Get(t.Context(), result.ID)
			require.NoError(t, err)
			assert.Equal(t, money.FromDollars(2), stored.Result().Spent)
		})
	}
}

func TestACostThatNobodySawCountsAtItsWorstAndEndsTheRun(t *testing.T) {
	memory.Test(t, memory.Trainer(9, preemptedAt(1)), func(t *testing.T, r memory.Rig) {
		spec := training()
		spec.Machine.MaxSpend = money.FromDollars(9)
		run, err := r.Start(t.Context(), spec)
		require.NoError(t, err)
		time.Sleep(time.Hour)
		r.Cloud.SetFaults(memory.Faults{Journal: fs.ErrNotExist})
		result := run.Follow(t.Context(), nil, nil)
		require.Error(t, result.Err)
		assert.Equal(t, spec.Machine.MaxSpend, result.Spent)
		assert.Equal(t, 1, r.Cloud.Account().Reserved)
	})
}

func TestARunGoesOnWhenItsSandboxIsExtended(t *testing.T) {
	for _, attached := range []bool{true, false} {
		memory.Test(t, memory.Trainer(2, nil), func(t *testing.T, r memory.Rig) {
			spec := training()
			spec.Machine.Duration = 4 * time.Minute
			run, err := r.Start(t.Context(), spec)
			require.NoError(t, err)
			id := run.Info().Hardware.Sandbox
			machine, err := r.Cloud.Find(id)
			require.NoError(t, err)
			if attached {
				time.AfterFunc(time.Minute, func() { machine.(*memory.Machine).Extend(time.Hour) })
			} else {
				machine.(*memory.Machine).Extend(time.Hour)
				r.Extended(t.Context(), id)
				time.Sleep(30 * time.Minute)
			}
			assert.NoError(t, run.Follow(t.Context(), nil, nil).Err)
		})
	}
}

func TestAnUncollectedMachineWaitsAsLongAsItRanAndAtLeastAnHour(t *testing.T) {
	for _, c := range []struct {
		steps        int
		chosen, wait time.Duration
	}{{1, 0, time.Hour}, {30, 0, 5 * time.Hour}, {30, 10 * time.Minute, 10 * time.Minute}} {
		memory.Test(t, memory.Trainer(c.steps, nil), func(t *testing.T, r memory.Rig) {
			spec := training()
			spec.CollectWithin = c.chosen
			_, err := r.Start(t.Context(), spec)
			require.NoError(t, err)
			time.Sleep(time.Duration(c.steps)*10*time.Minute + c.wait - time.Second)
			assert.Equal(t, 1, r.Cloud.Account().Billing)
			time.Sleep(2 * time.Second)
		})
	}
}

func TestLeavingARunSaysHowLongItsMachineWaitsAndWhatThatMayCost(t *testing.T) {
	memory.Test(t, memory.Trainer(1, nil), func(t *testing.T, r memory.Rig) {
		spec := training()
		spec.Machine.Duration = 10 * time.Hour
		run, err := r.Start(t.Context(), spec)
		require.NoError(t, err)
		assert.Contains(t, r.Events(), "waits as long as it ran, and at least an hour, which may cost $18.00")
		run.Follow(t.Context(), nil, nil)
	})
}
