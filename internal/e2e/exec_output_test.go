package e2e

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/testkit/targets"
)

func TestAnExitTrapKeepsItsStderr(t *testing.T) {
	t.Parallel()
	targets.Each(t, func(t *testing.T, target targets.Target) {
		const script = `trap 'echo "left with $?" >&2' EXIT; sh -c 'exit 4'`
		result, _ := target.Exec(t.Context(), script)
		assert.Equal(t, gpudev.Result{ExitCode: 4, Stderr: "left with 4\n"}, result)

		var stderr strings.Builder
		assert.Equal(t, 4, exitOf(t, spawn(t, target, script).Follow(t.Context(), nil, &stderr)).Code)
		assert.Equal(t, "left with 4\n", stderr.String())
	}, withoutBash)
}

// It is serial, since a filter that other tests starve for a moment passes for a server.
func TestOutputThroughTeeArrivesWhole(t *testing.T) {
	targets.Each(t, func(t *testing.T, target targets.Target) {
		// Each script waits for its tee to be up, which a busy machine may take any time over.
		result, err := target.Exec(t.Context(), `exec > >(tee log); echo a; until [ -s log ]; do sleep 0.01; done; printf '%0999999d' 0`)
		require.NoError(t, err)
		assert.Equal(t, 1_000_001, len(result.Stdout))

		result, err = target.Exec(t.Context(), `exec 2> >(: >up; read -r line; read -rt 0.02 _ <>fifo; echo "$line" >&2)
mkfifo fifo; until [ -e up ]; do sleep 0.01; done; echo why >&2; exit 3`)
		assert.Equal(t, gpudev.Result{ExitCode: 3, Stderr: "why\n"}, result)
		assert.ErrorContains(t, err, "exit status 3: why")
	})
}

func TestAChildThatNeverFallsSilentDoesNotHoldExec(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err := targets.Local(t).Exec(ctx, "while echo tick; do sleep 0.02; done &")
	assert.NoError(t, err)
	assert.NoError(t, ctx.Err())
}
