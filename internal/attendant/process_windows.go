package attendant

import (
	"os"
	"syscall"

	"golang.org/x/sys/windows"
)

func self() (string, error) { return os.Executable() }

// detached keeps the console's signals away.
func detached() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: windows.DETACHED_PROCESS | windows.CREATE_NEW_PROCESS_GROUP, HideWindow: true}
}

// closeInherited has nothing to do: os/exec passes on only the handles that it is given.
func closeInherited() {}
