//go:build unix

// Package inherited frees a long-lived process of its starter's descriptors.
package inherited

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// CloseFrom closes what the starter itself had inherited, from descriptor first
// on. A pipe among them would keep its reader waiting for as long as this process lives.
func CloseFrom(first int) {
	entries, _ := os.ReadDir("/dev/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd >= first && err == nil && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd)
		}
	}
}
