package e2e

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
)

// leftRun starts a run from a client that is then closed. It ends once finish is called.
func leftRun(b *runBench, change func(*gpudev.RunSpec)) (id string, finish func()) {
	gate := filepath.Join(b.t.TempDir(), "gate")
	spec := gpudev.RunSpec{
		Command: `echo one; echo '{"step":1}' >> "$GPUDEV_METRICS"; until [ -e "$GATE" ]; do sleep 0.1; done; echo two; echo m > model; echo 42 > "$GPUDEV_RESULT"`,
		Env:     map[string]string{"GATE": gate}, Outputs: []string{"model"}, OutputDir: b.out,
	}
	if change != nil {
		change(&spec)
	}
	starter := b.anotherClient()
	ctx, cancel := context.WithCancel(b.t.Context())
	run, err := starter.StartRun(ctx, spec)
	cancel()
	require.NoError(b.t, err)
	require.NoError(b.t, starter.Close())
	return run.ID(), func() { require.NoError(b.t, os.WriteFile(gate, nil, 0o644)) }
}

func TestARunIsPickedUpByOtherClients(t *testing.T) {
	b := newRunBench(t, 0)
	id, finish := leftRun(b, nil)
	active, err := b.Runs(t.Context(), gpudev.RunActive)
	require.NoError(t, err)
	require.Len(t, active, 1)
	run := active[0]
	require.Equal(t, id, run.ID())
	b.until("the metrics so far", func() bool {
		result, err := run.Result(t.Context())
		require.NoError(t, err)
		return len(result.Metrics) == 1
	})
	var soFar transcript
	require.NoError(t, run.Log(t.Context(), &soFar, nil))
	assert.Equal(t, "one\n", soFar.String())

	impatient, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	_, err = run.Wait(impatient)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.Len(t, b.live(), 1, "a follower that leaves does not stop the run")

	other, err := b.anotherClient().GetRun(t.Context(), id)
	require.NoError(t, err)
	var first, second transcript
	results := make(chan gpudev.RunResult, 2)
	for handle, stdout := range map[*gpudev.Run]*transcript{run: &first, other: &second} {
		go func() {
			result, _ := handle.Follow(t.Context(), stdout, nil)
			results <- result
		}()
	}
	finish()
	for range 2 {
		result := <-results
		require.NoError(t, result.Err)
		assert.Equal(t, "42", string(result.Value))
		assert.Len(t, result.Metrics, 1)
	}
	assert.Equal(t, "one\ntwo\n", first.String())
	assert.Equal(t, "one\ntwo\n", second.String())
	assert.Equal(t, "m\n", b.output("model"))
}

func TestReapCollectsARunThatEndedWithNobodyAttached(t *testing.T) {
	b := newRunBench(t, 0)
	id, finish := leftRun(b, nil)
	reaped, err := b.Reap(t.Context())
	require.NoError(t, err)
	require.Empty(t, reaped)

	finish()
	b.until("the command's end", func() bool { return b.status(id) == gpudev.RunUncollected })
	reaped, err = b.Reap(t.Context())
	require.NoError(t, err)
	assert.Len(t, reaped, 1)
	assert.Equal(t, "m\n", b.output("model"))

	run, err := b.anotherClient().GetRun(t.Context(), id)
	require.NoError(t, err)
	assert.Equal(t, gpudev.RunSucceeded, run.Info().Status)
	var stdout transcript
	require.NoError(t, run.Log(t.Context(), &stdout, nil))
	assert.Equal(t, "one\ntwo\n", stdout.String())
}

func TestARunPreemptedWithNobodyAttachedIsRestartedByWaitAndNotByReap(t *testing.T) {
	b := newRunBench(t, 0)
	id, finish := leftRun(b, func(spec *gpudev.RunSpec) { spec.Spec.Spot = true })
	b.preempt()
	finish()
	_, err := b.Reap(t.Context())
	require.NoError(t, err)
	assert.Empty(t, b.live())
	assert.Equal(t, gpudev.RunInterrupted, b.status(id))

	run, err := b.GetRun(t.Context(), id)
	require.NoError(t, err)
	result, err := run.Wait(t.Context())
	require.NoError(t, err)
	assert.Equal(t, 2, result.Attempts)
}

func TestUnknownRunsAndStatusesAreNamed(t *testing.T) {
	b := newRunBench(t, 0)
	for _, ref := range []string{"run-zzzz", "../journal", "", "active"} {
		_, err := b.GetRun(t.Context(), ref)
		require.ErrorIs(t, err, gpudev.ErrNotFound)
	}
	_, err := b.Runs(t.Context(), "busy")
	require.ErrorIs(t, err, gpudev.ErrInvalid)
}
