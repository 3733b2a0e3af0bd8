package osdc_test

import (
	"flag"
	"os"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/conformance"
	"github.com/gpudev-go/gpudev/internal/provider/osdc/osdctest"
	"github.com/gpudev-go/gpudev/internal/testkit"
)

// liveVariable names the type to reserve on the user's own deployment.
const liveVariable = "GPUDEV_TEST_LIVE_OSDC"

func TestMain(m *testing.M) {
	conformance.ServeAsOwner(func() gpudev.Provider { return gpudev.OSDC(gpudev.OSDCConfig{}) })
	testkit.Parallel(32)
	if os.Getenv(liveVariable) != "" { // it needs the real home folder, which no other test may see
		flag.Parse()
		const live = "^TestLiveDeployment$"
		_, subtests, _ := strings.Cut(flag.Lookup("test.run").Value.String(), "/")
		_ = flag.Set("test.run", live+"/"+subtests)
		os.Exit(m.Run())
	}
	os.Exit(testkit.Isolated(m.Run))
}

func TestConformance(t *testing.T) {
	t.Parallel()
	conformance.RunAtOnce(t, func(t *testing.T) conformance.Subject {
		server := osdctest.Start(t, osdctest.Config{Warm: 1, Prices: map[string]float64{"h100": 3.6}})
		return conformance.Subject{
			Provider: server.Provider(), Env: server.Env(), Signers: []ssh.Signer{server.Signer}, Spec: gpudev.Spec{GPU: "h100"},
			Shared: gpudev.RunSpec{Spec: gpudev.Spec{GPU: "h100", GPUCount: 2}},
			Disks:  true, Extend: true, Spot: true, FixedLimit: true, Detach: true, Billing: server.Billing, Preempt: server.Preempt,
		}
	})
}

func TestLiveDeployment(t *testing.T) {
	gpu := os.Getenv(liveVariable)
	if gpu == "" {
		t.Skip("set " + liveVariable + " to a type, such as cpu, to reserve real pods")
	}
	conformance.Run(t, conformance.Subject{
		Provider: gpudev.OSDC(gpudev.OSDCConfig{}), Spec: gpudev.Spec{GPU: gpu}, Disks: true, Extend: true, Spot: true, Detach: true,
	})
}
