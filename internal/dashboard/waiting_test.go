package dashboard_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/gpudevtest"
	"github.com/gpudev-go/gpudev/internal/dashboard"
)

func TestARunThatWaitsForTheGPULimitSaysSo(t *testing.T) {
	r := newWorkingRig(t)
	client, err := gpudev.New(gpudev.Config{StateDir: r.dir, Providers: []gpudev.Provider{gpudevtest.New(t).Provider()}, NoAttendant: true})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, client.Close()) })
	require.NoError(t, client.SetLimits(t.Context(), gpudev.Limits{GPUs: 1}))
	_, err = client.Reserve(t.Context(), gpudev.Spec{GPU: "h100"})
	require.NoError(t, err)
	run, err := client.Submit(t.Context(), gpudev.RunSpec{Spec: gpudev.Spec{GPU: "h100"}, Command: "true"})
	require.NoError(t, err)

	const reason = "Waiting for 1 GPU: the limit is 1, with 1 in use"
	assert.Equal(t, reason, get[dashboard.RunDetail](r, "api/runs/"+run.ID()).Waiting)
	billing := get[dashboard.Overview](r, "api/overview").Billing
	assert.ElementsMatch(t, []string{"", reason}, each(billing, func(b dashboard.Billing) string { return b.Waiting }))
}
