package box

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

const adoptsOrphans = false

// Isolations lists what is worth trying here, best first.
func Isolations() []Isolation { return []Isolation{Shared} }

func self() (program *os.File, path string, err error) {
	if path, err = os.Executable(); err != nil {
		return nil, "", err
	}
	program, err = os.Open(path)
	return program, path, err
}

func attributes(spec Spec) (*syscall.SysProcAttr, error) {
	if spec.Isolation != Shared {
		return nil, errors.ErrUnsupported
	}
	return &syscall.SysProcAttr{Setsid: true}, nil
}

func (b *Box) becomeRoot() error {
	b.PID = os.Getpid()
	return nil
}

func dropCapabilities() {}

// processes lists those of this user that have not exited.
func processes() (all []process) {
	const zombie = 5
	found, _ := unix.SysctlKinfoProcSlice("kern.proc.uid", os.Geteuid())
	for _, p := range found {
		if p.Proc.P_stat != zombie && p.Proc.P_pid > 1 {
			all = append(all, process{pid: int(p.Proc.P_pid), parent: int(p.Eproc.Ppid), group: int(p.Eproc.Pgid)})
		}
	}
	return all
}

// environment returns the arguments too, which come first.
func environment(pid int) []byte {
	text, _ := unix.SysctlRaw("kern.procargs2", pid)
	return text
}
