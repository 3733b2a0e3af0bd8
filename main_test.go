package gpudev

import (
	"os"
	"testing"

	"github.com/gpudev-go/gpudev/internal/testkit"
)

func TestMain(m *testing.M) { os.Exit(testkit.Isolated(m.Run)) }
