package runpod_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest"
	"github.com/gpudev-go/gpudev/internal/provider/conformance"
	"github.com/gpudev-go/gpudev/internal/provider/runpod/runpodtest"
	"github.com/gpudev-go/gpudev/internal/testkit"
)

func TestMain(m *testing.M) {
	conformance.ServeAsOwner(func() gpudev.Provider { return gpudev.Provider(runpodtest.FromEnv()) })
	testkit.Parallel(16)
	os.Exit(testkit.Isolated(m.Run))
}

func TestConformance(t *testing.T) {
	t.Parallel()
	cloud := runpodtest.New(t)
	conformance.Run(t, conformance.Subject{
		Provider: gpudev.Provider(cloud.Provider()), Env: cloud.Env(), Spec: gpudev.Spec{GPU: "L4", MaxSpend: 1},
		Disks: true, Detach: true, Billing: cloud.Billing,
	})
	assert.LessOrEqual(t, len(cloud.Calls(runpodtest.CreatePod)), cloudtest.MostSandboxes)
}
