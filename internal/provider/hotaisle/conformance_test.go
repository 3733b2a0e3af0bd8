package hotaisle_test

import (
	"fmt"
	"os"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest"
	"github.com/gpudev-go/gpudev/internal/provider/conformance"
	"github.com/gpudev-go/gpudev/internal/provider/hotaisle/hotaisletest"
	"github.com/gpudev-go/gpudev/internal/testkit"
)

func TestMain(m *testing.M) {
	conformance.ServeAsOwner(func() gpudev.Provider { return gpudev.Provider(hotaisletest.FromEnv(os.Getenv(keyVariable) == "true")) })
	testkit.Parallel(16)
	os.Exit(testkit.Isolated(m.Run))
}

const keyVariable = "GPUDEV_TEST_KEY_ON_MACHINE"

func TestConformance(t *testing.T) {
	t.Parallel()
	for _, keyOnMachine := range []bool{false, true} {
		t.Run(fmt.Sprint("KeyOnMachine=", keyOnMachine), func(t *testing.T) {
			t.Parallel()
			var created atomic.Int64
			conformance.RunAtOnce(t, func(t *testing.T) conformance.Subject {
				cloud := hotaisletest.New(t)
				t.Cleanup(func() {
					assert.Empty(t, cloud.APIKeys())
					if conformance.RunsLive(t) {
						created.Add(int64(len(cloud.Calls(hotaisletest.Create))))
					}
				})
				return conformance.Subject{
					Provider: gpudev.Provider(cloud.Provider(keyOnMachine)), Env: append(cloud.Env(), fmt.Sprint(keyVariable, "=", keyOnMachine)),
					Spec: gpudev.Spec{GPU: "MI300X"}, Extend: true, Detach: keyOnMachine, Billing: cloud.Billing,
					Shared: gpudev.RunSpec{Spec: gpudev.Spec{GPU: "MI300X", GPUCount: 2}},
				}
			})
			assert.LessOrEqual(t, int(created.Load()), cloudtest.MostSandboxes)
		})
	}
}
