//go:build unix

package attendant

import (
	"os"
	"runtime"
	"syscall"

	"github.com/gpudev-go/gpudev/internal/base/inherited"
)

// self finds this program even after `go run` has deleted its file.
func self() (string, error) {
	if runtime.GOOS == "linux" {
		return "/proc/self/exe", nil
	}
	return os.Executable()
}

// detached keeps the terminal's signals away.
func detached() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

func closeInherited() { inherited.CloseFrom(3) }
