package runpod_test

import (
	"os"
	"sync/atomic"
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
	var created atomic.Int64
	conformance.RunAtOnce(t, func(t *testing.T) conformance.Subject {
		cloud := runpodtest.New(t)
		if conformance.RunsLive(t) {
			t.Cleanup(func() { created.Add(int64(len(cloud.Calls(runpodtest.CreatePod)))) })
		}
		return conformance.Subject{
			Provider: gpudev.Provider(cloud.Provider()), Env: cloud.Env(), Spec: gpudev.Spec{GPU: "L4", MaxSpend: 1},
			Shared: gpudev.RunSpec{Spec: gpudev.Spec{GPU: "L4", GPUCount: 2}},
			Disks:  true, Detach: true, Billing: cloud.Billing,
		}
	})
	assert.LessOrEqual(t, int(created.Load()), cloudtest.MostSandboxes)
}
