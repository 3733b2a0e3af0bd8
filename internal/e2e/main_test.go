package e2e

import (
	"os"
	"testing"
	"time"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/conformance"
	"github.com/gpudev-go/gpudev/internal/testkit"
)

func TestMain(m *testing.M) {
	conformance.ServeAsOwner(func() gpudev.Provider { return gpudev.Local(gpudev.LocalConfig{}) })
	serveAsProgram()
	time.Local = testkit.Noon()
	testkit.Parallel(11) // more would starve the package that is tested beside this one
	testkit.SampleProperties()
	os.Exit(testkit.Isolated(m.Run))
}
