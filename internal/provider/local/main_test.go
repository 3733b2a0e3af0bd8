//go:build linux || darwin

package local_test

import (
	"log"
	"os"
	"testing"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/conformance"
	"github.com/gpudev-go/gpudev/internal/testkit"
)

func TestMain(m *testing.M) {
	conformance.ServeAsOwner(func() gpudev.Provider { return gpudev.Local(gpudev.LocalConfig{}) })
	if state := os.Getenv(clonerVariable); state != "" {
		log.Fatal(cloneForever(state))
	}
	testkit.Parallel(16)
	os.Exit(testkit.Isolated(func() int {
		_ = os.Setenv("CUDA_VISIBLE_DEVICES", "") // else a sweep's second machine would queue for this computer's GPUs
		return m.Run()
	}))
}
