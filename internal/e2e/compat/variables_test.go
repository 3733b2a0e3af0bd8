//go:build linux || darwin

package compat

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
)

func TestACommandGetsTheReleasedVariables(t *testing.T) {
	t.Parallel()
	var stdout strings.Builder
	client := open(t, t.TempDir())
	results, err := client.Sweep(t.Context(), gpudev.SweepSpec{Trials: []gpudev.Trial{{Name: "a"}}, Run: gpudev.RunSpec{
		Spec: gpudev.Spec{GPU: "cpu"}, Stdout: &stdout,
		Command: `echo "$GPUDEV_TRIAL $GPUDEV_ATTEMPT $PYTHONUNBUFFERED $GPUDEV_RUN_ID $GPUDEV_SANDBOX_ID"`,
	}})
	require.NoError(t, err)
	run, err := client.GetRun(t.Context(), results[0].ID)
	require.NoError(t, err)
	assert.Equal(t, "[a] a 1 1 "+run.ID()+" "+run.Info().SandboxID+"\n", stdout.String())
}
