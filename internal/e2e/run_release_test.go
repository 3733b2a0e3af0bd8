package e2e

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

func (r *rig) storedRun(id string) (gpudev.RunStatus, gpudev.RunResult) {
	r.t.Helper()
	run, err := r.client(gpudev.Config{}).GetRun(r.t.Context(), id)
	require.NoError(r.t, err)
	result, err := run.Result(r.t.Context())
	require.NoError(r.t, err)
	return run.Info().Status, result
}

// runUnconfirmed makes a run whose machine cannot be ended until the run is over.
func (r *rig) runUnconfirmed(spec gpudev.RunSpec) (id string) {
	r.t.Helper()
	r.setConfirmTimeout(time.Second)
	r.fail(callEnd, errScripted)
	result, err := r.Run(r.t.Context(), spec)
	require.ErrorIs(r.t, err, gpudev.ErrUnconfirmed)
	require.ErrorIs(r.t, r.Close(), gpudev.ErrUnconfirmed)
	status, stored := r.storedRun(result.ID)
	require.Equal(r.t, gpudev.RunFailed, status)
	require.ErrorIs(r.t, stored.Err, gpudev.ErrUnconfirmed)
	require.ErrorContains(r.t, stored.Err, "may still be billing")
	r.on(callEnd, nil)
	return result.ID
}

func TestARunSucceedsOnceItsReleaseIsConfirmed(t *testing.T) {
	r := newRig(t)
	id := r.runUnconfirmed(gpudev.RunSpec{Command: "true"})
	require.Len(t, r.reap(), 1)
	status, result := r.storedRun(id)
	require.NoError(t, result.Err)
	assert.Equal(t, gpudev.RunSucceeded, status)
}

func TestALateConfirmationLeavesARunsOtherFailures(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		reply error
		says  string
	}{
		"a missing output": {nil, "left no"},
		"a lost reply":     {context.DeadlineExceeded, context.DeadlineExceeded.Error()},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.fail(callCreated, c.reply)
			id := r.runUnconfirmed(gpudev.RunSpec{Command: "true", Outputs: []string{"model"}})
			require.NoError(t, r.find(r.journaled()[0].ID).Cancel())
			status, result := r.storedRun(id)
			require.ErrorContains(t, result.Err, c.says)
			require.NotErrorIs(t, result.Err, gpudev.ErrUnconfirmed)
			assert.NotContains(t, result.Err.Error(), "billing")
			assert.Equal(t, gpudev.RunFailed, status)
		})
	}
}

func TestAClientThatCannotReleaseARunsMachineSaysSo(t *testing.T) {
	r := newRig(t)
	started, err := r.StartRun(t.Context(), gpudev.RunSpec{Command: "true"})
	require.NoError(t, err)
	rewriteRun(t, r.stateDir, started.ID(), func(r *runstore.Record) { r.Outcome, r.Collected = &runstore.Outcome{Exited: true}, true })

	run, err := r.client(gpudev.Config{Providers: []gpudev.Provider{gpudev.Local(gpudev.LocalConfig{})}}).GetRun(t.Context(), started.ID())
	require.NoError(t, err)
	_, err = run.Wait(t.Context())
	require.ErrorContains(t, err, "scripted, which this client does not have")

	require.Len(t, r.reap(), 1)
	r.requireNothingLeft()
}
