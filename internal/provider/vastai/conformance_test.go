package vastai_test

import (
	"os"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest"
	"github.com/gpudev-go/gpudev/internal/provider/conformance"
	"github.com/gpudev-go/gpudev/internal/provider/vastai/vastaitest"
	"github.com/gpudev-go/gpudev/internal/testkit"
)

func TestMain(m *testing.M) {
	conformance.ServeAsOwner(func() gpudev.Provider { return gpudev.Provider(vastaitest.FromEnv()) })
	testkit.Parallel(16)
	os.Exit(testkit.Isolated(m.Run))
}

func TestConformance(t *testing.T) {
	t.Parallel()
	var created atomic.Int64
	conformance.RunAtOnce(t, func(t *testing.T) conformance.Subject {
		cloud := vastaitest.New(t)
		cloud.Set(func(b *vastaitest.Behaviour) {
			b.Offers = append(b.Offers, vastaitest.Offer{ID: 200, GPUName: "RTX 4090", GPUs: 2, MemoryMB: 24564, OnDemand: 0.95})
		})
		if conformance.RunsLive(t) {
			t.Cleanup(func() { created.Add(int64(len(cloud.Calls(vastaitest.Create)))) })
		}
		return conformance.Subject{
			Provider: gpudev.Provider(cloud.Provider()), Env: cloud.Env(), Spec: gpudev.Spec{GPU: "4090", MaxSpend: 1},
			Shared: gpudev.RunSpec{Spec: gpudev.Spec{GPU: "4090", GPUCount: 2}},
			Extend: true, Spot: true, Detach: true, Billing: cloud.Billing, Preempt: cloud.Outbid,
		}
	})
	assert.LessOrEqual(t, int(created.Load()), cloudtest.MostSandboxes)
}
