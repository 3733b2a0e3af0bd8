package live

import (
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest"
	"github.com/gpudev-go/gpudev/internal/provider/conformance"
)

const (
	cloudVariable = "GPUDEV_TEST_LIVE_CLOUD"
	limitVariable = "GPUDEV_TEST_LIVE_MAX_SPEND"
	// lifetime leaves room for the pull of an image.
	lifetime = 15 * time.Minute
)

var subjects = map[string]conformance.Subject{
	"runpod":   {Provider: gpudev.RunPod(gpudev.RunPodConfig{DiskGB: 10}), Disks: true, Detach: true},
	"vastai":   {Provider: gpudev.VastAI(gpudev.VastAIConfig{}), Extend: true, Spot: true, Detach: true},
	"hotaisle": {Provider: gpudev.HotAisle(gpudev.HotAisleConfig{KeyOnMachine: true}), Extend: true, Detach: true},
}

func TestMain(m *testing.M) {
	conformance.Main(m, func() gpudev.Provider { return subjects[os.Getenv(cloudVariable)].Provider })
}

func TestLiveConformance(t *testing.T) {
	if os.Getenv(cloudVariable) == "" {
		t.Skip("this spends money: set " + cloudVariable + " and " + limitVariable)
	}
	subject, known := subjects[os.Getenv(cloudVariable)]
	require.True(t, known, "%s must be runpod, vastai or hotaisle", cloudVariable)
	limit, err := strconv.ParseFloat(os.Getenv(limitVariable), 64)
	require.True(t, err == nil && limit > 0, "%s must be the most to spend, in dollars", limitVariable)
	subject.Spec = gpudev.Spec{GPU: os.Getenv("GPUDEV_TEST_LIVE_GPU"), Duration: lifetime, MaxSpend: gpudev.USD(limit / cloudtest.MostSandboxes)}

	client, err := gpudev.New(gpudev.Config{Providers: []gpudev.Provider{subject.Provider}, StateDir: t.TempDir()})
	require.NoError(t, err)
	quote, err := client.Quote(t.Context(), subject.Spec)
	require.NoError(t, client.Close())
	require.NoError(t, err)
	require.Equal(t, lifetime, quote.Duration, "at %v an hour, each sandbox's share is too small: raise %s", quote.HourlyPrice, limitVariable)

	conformance.Run(t, subject)
}
