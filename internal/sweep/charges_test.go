package sweep_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/testkit/memory"
)

// downloader fetches a gigabyte a second, for $S seconds.
func downloader(p *memory.Process) int {
	seconds, _ := strconv.Atoi(p.Env("S"))
	for range seconds {
		if !p.Sleep(time.Second) {
			return 143
		}
		p.Receive(1)
	}
	return 0
}

func spentBy(results []runner.Result) (sum money.Micros) {
	for _, result := range results {
		sum += result.Spent
	}
	return sum
}

func TestATrialsTrafficMayTakeMostOfTheLimitAndNoMore(t *testing.T) {
	for gigabytes, outcome := range map[int]error{300: nil, 1000: errs.ErrSpendLimit} {
		bothWays(t, downloader, func(t *testing.T, r memory.Rig, reuse bool) {
			r.Cloud.Rate.In, r.Cloud.Rate.Out = money.FromDollars(0.01), money.FromDollars(0.01)
			spec := lasting(1, 2, 3, gigabytes)
			spec.MaxSpend, spec.Reuse, spec.Run.Machine.Duration = money.FromDollars(5), reuse, 20*time.Minute
			results, _ := r.Sweeps.Run(t.Context(), spec)
			require.ErrorIs(t, results[3].Err, outcome)
			assert.Equal(t, 1, results[3].Attempts)
			assert.Greater(t, results[3].Spent, money.FromDollars(3))
			addsUp(t, r, spec, results)
		})
	}
}

func TestAClonesStorageIsCountedOnceAlsoWhileItHasNoMachine(t *testing.T) {
	bothWays(t, sleeper, func(t *testing.T, r memory.Rig, reuse bool) {
		r.Cloud.DiskPrice = money.FromDollars(0.36)
		r.Cloud.SetFaults(memory.Faults{Capacity: 1})
		spec := lasting(400, 400, 400)
		spec.MaxSpend, spec.Reuse, spec.Run.Machine.Disk = money.FromDollars(5), reuse, "base"
		results, err := r.Sweeps.Run(t.Context(), spec)
		require.NoError(t, err)
		assert.InDelta(t, r.Cloud.Account().Bill.Dollars(), spentBy(results).Dollars(), 0.001)
	})
}

func TestNoCloneIsMadeThatTheLimitHasNoRoomFor(t *testing.T) {
	bothWays(t, sleeper, func(t *testing.T, r memory.Rig, reuse bool) {
		r.Cloud.DiskPrice = money.FromDollars(2)
		spec := lasting(1)
		spec.MaxSpend, spec.Reuse, spec.Run.Machine.Disk, spec.KeepDisks = money.FromDollars(1), reuse, "base", true
		_, err := r.Sweeps.Run(t.Context(), spec)
		require.ErrorIs(t, err, errs.ErrSpendLimit)
		assert.Zero(t, r.Cloud.Account())
	})
}

func TestKeptClonesCountUntilTheSweepEndsAndTheirPriceIsTold(t *testing.T) {
	bothWays(t, sleeper, func(t *testing.T, r memory.Rig, reuse bool) {
		r.Cloud.DiskPrice = money.FromDollars(1.8)
		spec := lasting(10, 20, 30, 90000)
		spec.Name, spec.MaxSpend, spec.Reuse, spec.Run.Machine.Disk, spec.KeepDisks = "kept", money.FromDollars(40), reuse, "base", true
		spec.Run.Machine.Duration = 48 * time.Hour
		results, err := r.Sweeps.Run(t.Context(), spec)
		require.ErrorIs(t, err, errs.ErrSpendLimit)
		bill := r.Cloud.Account().Bill
		assert.LessOrEqual(t, bill, spec.MaxSpend)
		assert.Greater(t, bill, spec.MaxSpend*8/10)
		assert.InDelta(t, bill.Dollars(), spentBy(results).Dollars(), 0.01)
		assert.Contains(t, r.Events(), "leaves 4 of its clones, at $172.80 a day")

		time.Sleep(24 * time.Hour)
		stored, err := r.Sweeps.Get(spec.Name)
		require.NoError(t, err)
		assert.Equal(t, spentBy(results), stored.Spent)
	})
}

func TestAResumeCountsWhatClonesCostMeanwhile(t *testing.T) {
	bothWays(t, sleeper, func(t *testing.T, r memory.Rig, reuse bool) {
		r.Cloud.DiskPrice = money.FromDollars(0.036)
		spec := lasting(100, 100)
		spec.Name, spec.MaxSpend, spec.Reuse, spec.Run.Machine.Disk = "crashed", money.FromDollars(20), reuse, "base"
		r.Kill(t.Context(), 0, 30*time.Second, func(ctx context.Context) { _, _ = r.Sweeps.Run(ctx, spec) })
		time.Sleep(48 * time.Hour)
		require.Greater(t, r.Cloud.Account().Bill, money.FromDollars(3))
		results, err := r.Sweeps.Run(t.Context(), spec)
		require.NoError(t, err)
		assert.InDelta(t, r.Cloud.Account().Bill.Dollars(), spentBy(results).Dollars(), 0.001)
		assert.Zero(t, r.Cloud.Account().Clones)
	})
}
