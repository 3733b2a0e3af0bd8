package runner_test

import (
	"context"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
	"github.com/gpudev-go/gpudev/internal/testkit/memory"
)

// betweenCopies is a trainer that writes step n at minute 10n+5, and so never during a copy.
func betweenCopies(steps int) func(*memory.Process) int {
	return func(p *memory.Process) int {
		p.Sleep(5 * time.Minute)
		return memory.Trainer(steps, nil)(p)
	}
}

// sleepAfter loses a run's machine for want of a renewal, and returns the ended run.
func sleepAfter(t *testing.T, r memory.Rig, awake time.Duration, spec runner.Spec) *runner.Run {
	r.Cloud.SetLimits(aDay(1000))
	var id string
	r.Kill(t.Context(), 0, awake, func(ctx context.Context) { id = r.Run(ctx, spec).ID })
	time.Sleep(8 * time.Hour)
	run, err := r.Get(t.Context(), id)
	require.NoError(t, err)
	require.Error(t, run.Follow(t.Context(), nil, nil).Err)
	return run
}

func interimCopyOf(t *testing.T, run *runner.Run) folders.Content {
	return folders.Read(t, filepath.Join(run.Result().OutputDir, "interim-"+run.ID()))
}

func TestOutputsOnAMachineThatEndsForWantOfARenewalHaveAnEarlierCopyHere(t *testing.T) {
	memory.Test(t, betweenCopies(18), func(t *testing.T, r memory.Rig) {
		run := sleepAfter(t, r, 95*time.Minute, training())
		assert.Equal(t, "8", interimCopyOf(t, run)["model"])
		assert.Contains(t, r.Events(), "An earlier copy of them is in")
	})
}

func TestARunThatLostItsOutputsTakesNoOtherFilesForItsOwn(t *testing.T) {
	memory.Test(t, betweenCopies(18), func(t *testing.T, r memory.Rig) {
		spec := runner.Spec{Command: "train", Outputs: []string{"**/model"}, OutputDir: folders.New(t, folders.Content{"model": "an earlier run's"})}
		files, _, err := sleepAfter(t, r, 35*time.Minute, spec).OwnOutputs(".")
		require.NoError(t, err)
		assert.Empty(t, files)
	})
}

func TestAnEarlierCopyIsNotAmongTheFinalOutputs(t *testing.T) {
	memory.Test(t, betweenCopies(4), func(t *testing.T, r memory.Rig) {
		r.Cloud.SetLimits(aDay(1000))
		result := r.Run(t.Context(), runner.Spec{Command: "train", Outputs: []string{"."}})
		require.NoError(t, result.Err)
		assert.Equal(t, folders.Content{"ckpt/step": "4", "model": "4"}, folders.Read(t, result.OutputDir))
		run, err := r.Get(t.Context(), result.ID)
		require.NoError(t, err)
		files, _, err := run.OwnOutputs(".")
		require.NoError(t, err)
		assert.Equal(t, []string{"ckpt/step", "model"}, files)
	})
}

func TestAnEarlierCopyKeepsNothingOfALostAttempt(t *testing.T) {
	attempt := 0
	program := func(p *memory.Process) int {
		attempt++
		p.WriteFile("out/"+strconv.Itoa(attempt), "w")
		if p.Sleep(15 * time.Minute); attempt == 1 {
			p.Preempt()
		}
		p.Sleep(10 * time.Hour)
		return 0
	}
	memory.Test(t, program, func(t *testing.T, r memory.Rig) {
		run := sleepAfter(t, r, 45*time.Minute, runner.Spec{Command: "train", Outputs: []string{"out"}, Restarts: 1})
		assert.Equal(t, folders.Content{"out/2": "w"}, interimCopyOf(t, run))
	})
}

func TestEarlierCopiesCostLittleBesideTheMachine(t *testing.T) {
	memory.Test(t, betweenCopies(30), func(t *testing.T, r memory.Rig) {
		// A byte costs what 27 minutes of the machine allow for copies.
		r.Cloud.Rate = money.Rate{Hourly: 44, Out: 1e9}
		run := sleepAfter(t, r, 55*time.Minute, training())
		assert.Equal(t, "2", interimCopyOf(t, run)["model"])
	})
}

func TestAFullDiskEndsTheEarlierCopies(t *testing.T) {
	memory.Test(t, betweenCopies(6), func(t *testing.T, r memory.Rig) {
		r.Cloud.SetLimits(aDay(1000))
		spec := runner.Spec{Command: "train", Outputs: []string{"model"}, OutputDir: t.TempDir()}
		time.AfterFunc(25*time.Minute, func() {
			assert.NotEmpty(t, folders.Read(t, spec.OutputDir))
			r.Cloud.SetFaults(memory.Faults{Download: syscall.ENOSPC})
		})
		time.AfterFunc(45*time.Minute, func() { r.Cloud.SetFaults(memory.Faults{}) })
		time.AfterFunc(55*time.Minute, func() { assert.Empty(t, folders.Read(t, spec.OutputDir)) })
		require.NoError(t, r.Run(t.Context(), spec).Err)
	})
}
