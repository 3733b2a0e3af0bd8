package e2e

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

func (b *runBench) run(id string) *gpudev.Run {
	b.t.Helper()
	run, err := b.GetRun(b.t.Context(), id)
	require.NoError(b.t, err)
	return run
}

func (b *runBench) awaitStatus(id string, status gpudev.RunStatus) {
	b.t.Helper()
	b.until("the status "+string(status), func() bool { return b.status(id) == status })
}

// rewriteRun puts a run's record in a state that only a crash or a race would leave.
func rewriteRun(t *testing.T, stateDir, id string, change func(*runstore.Record)) {
	folder, _ := runstore.Open(stateDir).Folder(id)
	record, err := folder.Load()
	require.NoError(t, err)
	change(record)
	require.NoError(t, folder.Save(record))
}

// stuckWriter takes nothing until the test ends.
type stuckWriter struct{ test context.Context }

func (w stuckWriter) Write([]byte) (int, error) {
	<-w.test.Done()
	return 0, os.ErrClosed
}

func TestStoppingACommandThatHasExitedKeepsItsOutcome(t *testing.T) {
	b := newRunBench(t, 0)
	id, finish := leftRun(b, nil)
	finish()
	b.awaitStatus(id, gpudev.RunUncollected)
	result, err := b.run(id).Stop(t.Context())
	require.NoError(t, err)
	require.NoError(t, result.Err)
	assert.Equal(t, 0, result.ExitCode)
	assert.Equal(t, gpudev.RunSucceeded, b.status(id))
}

func TestStopSaysThatTheOutputsWereLost(t *testing.T) {
	r := newRig(t)
	run, err := r.StartRun(t.Context(), gpudev.RunSpec{
		Outputs: []string{"model"},
		Command: `dir=${GPUDEV_RESULT%/run/*}; trap 'echo 1 > "$dir/release-at"' TERM; echo up; while :; do sleep 0.1; done`,
	})
	require.NoError(t, err)
	r.await("the trap", func() bool {
		var log transcript
		return run.Log(t.Context(), &log, nil) == nil && log.has("up")()
	})
	result, err := run.Stop(t.Context())
	require.ErrorContains(t, err, "before the outputs were fetched")
	require.ErrorContains(t, result.Err, "before the outputs were fetched")
	_, err = run.Stop(t.Context())
	require.NoError(t, err, "it had ended")
}

func TestStoppingAnInterruptedRunStartsNoMachine(t *testing.T) {
	b := newRunBench(t, 0)
	id, _ := leftRun(b, func(spec *gpudev.RunSpec) { spec.Spec.Spot = true })
	b.preempt()
	b.awaitStatus(id, gpudev.RunInterrupted)
	result, err := b.run(id).Stop(t.Context())
	require.NoError(t, err)
	require.ErrorIs(t, result.Err, gpudev.ErrCancelled)
	require.ErrorContains(t, result.Err, "outputs were not fetched")
	assert.Equal(t, 1, result.Attempts)
}

func TestAStuckWriterDoesNotHoldUpClose(t *testing.T) {
	b := newRunBench(t, 0)
	client, started := b.anotherClient(), filepath.Join(t.TempDir(), "started")
	wait := inBackground(func() error {
		_, err := client.Run(t.Context(), gpudev.RunSpec{
			Command: `echo hello; touch "$MARK"; sleep 600`, Env: map[string]string{"MARK": started}, Stdout: stuckWriter{t.Context()},
		})
		return err
	})
	b.until("the start", func() bool { _, err := os.Stat(started); return err == nil })
	closed := make(chan error, 1)
	go func() { closed <- client.Close() }()
	b.until("Close", func() bool { return len(closed) > 0 })
	require.ErrorIs(t, wait(), gpudev.ErrCancelled)
}

func TestARestartWaitsOutWhatStandsInItsWay(t *testing.T) {
	t.Parallel()
	for call, obstacle := range map[string]error{callCreate: provider.Refused(gpudev.ErrNoCapacity), callEnd: errScripted} {
		t.Run(call, func(t *testing.T) {
			r := newRig(t)
			r.setConfirmTimeout(3 * time.Second)
			var stdout transcript
			var result gpudev.RunResult
			var running sync.WaitGroup
			running.Go(func() {
				result, _ = r.Run(t.Context(), gpudev.RunSpec{
					Spec: gpudev.Spec{Spot: true, MaxSpend: 5}, Command: `echo up; [ $GPUDEV_ATTEMPT = 2 ] || sleep 600`, Stdout: &stdout,
				})
			})
			r.await("the start", stdout.has("up"))
			r.fail(call, obstacle)
			require.NoError(t, r.cloud.Preempt(r.running()[0]))
			r.awaitEvent(gpudev.EventNotice, "for a machine")
			r.on(call, nil)
			running.Wait()
			assert.Equal(t, 0, result.ExitCode, result.Err)
			assert.Equal(t, 2, result.Attempts)
		})
	}
}

func TestAPreemptionDuringTheBootIsAnsweredToo(t *testing.T) {
	r := newRig(t)
	r.fail(callDial, errScripted)
	wait := inBackground(func() error {
		_, err := r.Run(t.Context(), gpudev.RunSpec{Spec: gpudev.Spec{Spot: true}, Command: `[ $GPUDEV_ATTEMPT = 1 ]`})
		return err
	})
	r.await("the first dial", func() bool { return r.count(callDial) > 0 })
	require.NoError(t, r.cloud.Preempt(r.running()[0]))
	r.awaitEvent(gpudev.EventRun, "restart 1 of 3")
	r.on(callDial, nil)
	require.NoError(t, wait())
	r.requireNothingLeft()
}

func TestACommandKilledByItsMachineGoingDownIsRestarted(t *testing.T) {
	b := newRunBench(t, 0)
	id, finish := leftRun(b, func(spec *gpudev.RunSpec) { spec.Spec.Spot = true })
	rewriteRun(t, b.stateDir, id, func(r *runstore.Record) { r.Outcome = &runstore.Outcome{Exited: true, ExitCode: 143} })
	b.preempt()
	finish()
	result, err := b.run(id).Wait(t.Context())
	require.NoError(t, err)
	assert.Equal(t, 2, result.Attempts)
}

func TestAClientThatCannotRestartARunLeavesItToOneThatCan(t *testing.T) {
	r := newRig(t, &script{name: "one"}, &script{name: "two"})
	require.NoError(t, r.SetSecret("TOKEN", "first"))
	run, err := r.StartRun(t.Context(), gpudev.RunSpec{
		Spec: gpudev.Spec{GPU: "cheapest", Spot: true}, Secrets: []string{"TOKEN"}, Command: `[ $TOKEN = second ] || sleep 600`,
	})
	require.NoError(t, err)
	require.NoError(t, r.cloud.Preempt(run.Info().SandboxID))

	require.NoError(t, r.DeleteSecret("TOKEN"))
	_, err = run.Wait(t.Context())
	require.ErrorContains(t, err, "stays interrupted")
	require.NoError(t, r.SetSecret("TOKEN", "second"))

	elsewhere, err := r.client(gpudev.Config{Providers: []gpudev.Provider{gpudev.Local(gpudev.LocalConfig{})}}).GetRun(t.Context(), run.ID())
	require.NoError(t, err)
	_, err = elsewhere.Wait(t.Context())
	require.ErrorContains(t, err, "one or two", "this computer is no substitute")

	result, err := run.Wait(t.Context())
	require.NoError(t, err)
	assert.Equal(t, 2, result.Attempts)
}

func TestACommandThatCannotStartGivesItsMachineBack(t *testing.T) {
	b := newRunBench(t, 0)
	leftRun(b, func(spec *gpudev.RunSpec) {
		spec.Dir, spec.Checkpoint, spec.CollectWithin = folders.New(t, folders.Content{"ckpt": "a file"}), "ckpt/last", time.Second
	})
	b.until("the release", func() bool { return len(b.live()) == 0 })
}

func TestACrashJustBeforeTheStartLeavesTheRunInterrupted(t *testing.T) {
	b := newRunBench(t, 0)
	id, finish := leftRun(b, nil)
	require.NoError(t, b.live()[0].Cancel())
	idle, err := b.Reserve(t.Context(), gpudev.Spec{Detach: true})
	require.NoError(t, err)
	rewriteRun(t, b.stateDir, id, func(r *runstore.Record) {
		r.Sandboxes, r.Attempts = []string{idle.ID()}, []runstore.Attempt{{Sandbox: idle.ID()}}
	})
	assert.Equal(t, gpudev.RunInterrupted, b.status(id))
	finish()
	_, err = b.run(id).Wait(t.Context())
	require.NoError(t, err)
}

func TestASuccessWhoseLogWasCutIsStillASuccess(t *testing.T) {
	b := newRunBench(t, 0)
	result, err := b.Run(t.Context(), gpudev.RunSpec{Command: `touch "${GPUDEV_RESULT%/run/*}/jobs/run/log-cut"`})
	require.NoError(t, err)
	assert.Equal(t, 0, result.ExitCode)
	b.until("the warning", b.events.has("log is cut short"))
}

func TestRunsOutlastTheJournal(t *testing.T) {
	b := newRunBench(t, 4.95)
	ended, err := b.Run(t.Context(), gpudev.RunSpec{Command: "true"})
	require.NoError(t, err)
	before := b.run(ended.ID).Info()
	require.NotEmpty(t, before.Provider)
	forgotten, _ := leftRun(b, nil)
	require.NoError(t, b.live()[0].Cancel())
	require.NoError(t, os.RemoveAll(filepath.Join(b.stateDir, "journal", "ended")))

	assert.Equal(t, before, b.run(ended.ID).Info())
	_, err = b.Reap(t.Context())
	require.NoError(t, err)
	assert.Equal(t, gpudev.RunFailed, b.status(forgotten))
	assert.NoFileExists(t, filepath.Join(b.stateDir, "runs", forgotten, "env.json"))
}
