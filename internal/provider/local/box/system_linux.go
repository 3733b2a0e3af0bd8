package box

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

const adoptsOrphans = true

// Isolations lists what is worth trying here, best first. Root avoids a user
// namespace, in which it would lose its rights over other users' files.
func Isolations() []Isolation {
	if os.Geteuid() == 0 {
		return []Isolation{Privileged, Unprivileged, Shared}
	}
	return []Isolation{Unprivileged, Shared}
}

// self finds this program even if its file has been deleted or replaced.
func self() (program *os.File, path string, err error) {
	program, err = os.OpenFile("/proc/self/exe", unix.O_PATH, 0)
	return program, fmt.Sprint("/proc/self/fd/", programFD), err
}

func attributes(spec Spec) (*syscall.SysProcAttr, error) {
	attr := &syscall.SysProcAttr{Setsid: true}
	if spec.Isolation != Shared {
		attr.Cloneflags, attr.Unshareflags = unix.CLONE_NEWNS, unix.CLONE_NEWPID
	}
	if spec.Isolation == Unprivileged {
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: spec.UID, HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: spec.GID, HostID: os.Getegid(), Size: 1}}
		attr.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN}
	}
	return attr, nil
}

func (b *Box) becomeRoot() error {
	_ = os.WriteFile("/proc/self/comm", []byte("gpudev-sandbox"), 0) // the name that top shows
	outside, _ := os.Readlink("/proc/self")
	b.PID, _ = strconv.Atoi(outside)
	if !b.Isolated {
		return os.NewSyscallError("prctl", unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
	}
	if os.Getpid() != 1 {
		return Refusal(errors.New("the supervisor is not the first process of its namespace"))
	}
	// As a slave, it still sees what the machine mounts later, such as a network home folder.
	if err := Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE); err != nil {
		return err
	}
	return Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC)
}

// Mount is mount(2) for the root of an isolated box. Its error is an ErrIsolation.
func Mount(source, target, kind string, flags uintptr) error {
	options := ""
	if kind == "tmpfs" {
		options = "mode=755"
	}
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return Refusal(&os.PathError{Op: "mount", Path: target, Err: err})
	}
	return nil
}

// Bind shows the folder source at target, which it makes if need be.
func Bind(source, target string) error {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	return Mount(source, target, "", unix.MS_BIND|unix.MS_REC)
}

// dropCapabilities keeps this thread's children from inheriting the right to mount.
func dropCapabilities() { _ = unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0) }

// processes lists those that have not exited.
func processes() (all []process) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
		// A process whose first thread has exited reads as a zombie while the others run.
		const state, parent, group, threads = 0, 1, 2, 17
		if len(fields) <= threads || fields[state][0] == 'Z' && string(fields[threads]) == "1" {
			continue
		}
		p := process{pid: pid}
		p.parent, _ = strconv.Atoi(string(fields[parent]))
		p.group, _ = strconv.Atoi(string(fields[group]))
		all = append(all, p)
	}
	return all
}

func environment(pid int) []byte {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
	return text
}
