package e2e

import (
	"os"
	"testing"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/conformance"
	"github.com/gpudev-go/gpudev/internal/testkit"
)

func TestMain(m *testing.M) {
	conformance.ServeAsOwner(func() gpudev.Provider { return gpudev.Local(gpudev.LocalConfig{}) })
	serveAsProgram()
	testkit.Parallel(24)
	testkit.SampleProperties()
	os.Exit(testkit.Isolated(m.Run))
}
