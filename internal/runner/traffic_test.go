package runner_test

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/testkit/memory"
)

// downloader fetches a gigabyte a second, and saves how far it got when it is stopped.
func downloader(gigabytes int) func(*memory.Process) int {
	return func(p *memory.Process) int {
		for done := range gigabytes {
			if !p.Sleep(time.Second) {
				p.WriteFile("ckpt/step", strconv.Itoa(done))
				p.WriteFile("model", strconv.Itoa(done))
				return 143
			}
			p.Receive(1)
		}
		p.WriteFile("model", "whole")
		return 0
	}
}

func billTraffic(r memory.Rig) {
	cent := money.FromDollars(0.01)
	r.Cloud.Rate = money.Rate{Hourly: money.FromDollars(0.36), In: cent, Out: cent, Upfront: 10 * cent}
	r.Cloud.OutputGB = 5
}

func TestTrafficIsPartOfWhatARunHasSpent(t *testing.T) {
	memory.Test(t, downloader(100), func(t *testing.T, r memory.Rig) {
		billTraffic(r)
		result := r.Run(t.Context(), training())
		require.NoError(t, result.Err)
		assert.Greater(t, result.Spent, money.FromDollars(1.1))
		assert.Equal(t, r.Cloud.Account().Bill, result.Spent)
	})
}

func TestADownloadIsStoppedWithMoneyLeftForItsOutputsEvenWithoutAClient(t *testing.T) {
	for _, away := range []time.Duration{0, 10 * time.Minute} {
		memory.Test(t, downloader(1000), func(t *testing.T, r memory.Rig) {
			billTraffic(r)
			spec := training()
			spec.Machine.MaxSpend, spec.Outputs, spec.OutputDir = money.FromDollars(3), []string{"model"}, t.TempDir()
			run, err := r.Start(t.Context(), spec)
			require.NoError(t, err)
			time.Sleep(away)
			result := run.Follow(t.Context(), nil, nil)
			require.ErrorIs(t, result.Err, errs.ErrSpendLimit)
			assert.ErrorContains(t, result.Err, "traffic has cost")
			assert.FileExists(t, filepath.Join(spec.OutputDir, "ckpt", "step"))
			model, err := os.ReadFile(filepath.Join(spec.OutputDir, "model"))
			require.NoError(t, err)
			assert.Regexp(t, `^2[56]\d$`, string(model), "most of the limit was used")
			assert.Equal(t, r.Cloud.Account().Bill, result.Spent)
			assert.LessOrEqual(t, result.Spent, spec.Machine.MaxSpend)
		})
	}
}

func TestTheMarginAndTheMoneyKeptForOutputsLeaveTimeForTheCommand(t *testing.T) {
	memory.Test(t, downloader(30), func(t *testing.T, r memory.Rig) {
		billTraffic(r)
		r.Cloud.Rate.In, r.Cloud.OutputGB = 0, 0
		spec := training()
		spec.Machine.MaxSpend, spec.FetchMargin = money.FromDollars(0.2), time.Hour
		require.NoError(t, r.Run(t.Context(), spec).Err)
	})
}

func TestARestartGetsOnlyWhatTrafficHasLeft(t *testing.T) {
	program := func(p *memory.Process) int { downloader(100)(p); p.Preempt(); return 0 }
	memory.Test(t, program, func(t *testing.T, r memory.Rig) {
		billTraffic(r)
		spec := training()
		spec.Machine.MaxSpend, spec.Restarts = money.FromDollars(3), 50
		result := r.Run(t.Context(), spec)
		require.ErrorIs(t, result.Err, errs.ErrSpendLimit)
		assert.LessOrEqual(t, r.Cloud.Account().Exposure, spec.Machine.MaxSpend)
		assert.Equal(t, r.Cloud.Account().Bill, result.Spent)
	})
}

func TestARunOnAHeldSandboxPaysForItsOwnTrafficWithinItsOwnLimit(t *testing.T) {
	memory.Test(t, downloader(1000), func(t *testing.T, r memory.Rig) {
		billTraffic(r)
		held := sandbox.Spec{MachineSpec: journal.MachineSpec{Duration: 9 * time.Hour}}
		machine, err := r.Cloud.Reserve(t.Context(), nil, held, func(journal.Entry) error { return nil })
		require.NoError(t, err)
		defer func() { assert.NoError(t, machine.Cancel()) }()
		for range 2 {
			before := r.Cloud.Account().Bill
			spec := runner.Spec{Command: "train", Outputs: []string{"model"}, OutputDir: t.TempDir()}
			spec.Machine.MaxSpend = money.FromDollars(1)
			result := r.RunOn(t.Context(), machine, spec)
			require.ErrorIs(t, result.Err, errs.ErrSpendLimit)
			billed := r.Cloud.Account().Bill - before
			assert.InDelta(t, billed.Dollars(), result.Spent.Dollars(), 0.001)
			assert.InDelta(t, 0.9, billed.Dollars(), 0.1)
		}
	})
}
