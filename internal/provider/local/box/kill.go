//go:build linux || darwin

package box

import (
	"bytes"
	"os"
	"syscall"
	"time"
)

type process struct{ pid, parent, group int }

func (p process) marked(name string) bool {
	return bytes.Contains(environment(p.pid), []byte(marker(name)+"\x00"))
}

// Kill ends a box from outside, without its root's help, and reports whether
// all of it is gone. It is for a root that hangs or was itself killed.
func Kill(name string) bool {
	return untilGone(func() bool {
		return killWhere(func(p process) bool { return p.marked(name) }) == 0
	})
}

// Collect clears an exited root away in the one case where that falls to its
// starter: a container's first process adopts every orphan.
func Collect(pid int) {
	if os.Getpid() != 1 || pid <= 1 {
		return
	}
	untilGone(func() bool {
		got, err := syscall.Wait4(pid, nil, syscall.WNOHANG, nil)
		return got != 0 || err != nil
	})
}

// killWhere kills the processes that match and their descendants, and counts them.
func killWhere(match func(process) bool) (killed int) {
	children := map[int][]int{}
	var doomed []int
	for _, p := range processes() {
		children[p.parent] = append(children[p.parent], p.pid)
		if p.pid != os.Getpid() && match(p) {
			doomed = append(doomed, p.pid)
		}
	}
	for i := 0; i < len(doomed); i++ {
		pid := doomed[i]
		doomed = append(doomed, children[pid]...)
		delete(children, pid)
		if pid != os.Getpid() && syscall.Kill(pid, syscall.SIGKILL) == nil {
			killed++
		}
	}
	return killed
}

func untilGone(gone func() bool) bool {
	deadline := time.Now().Add(killTimeout)
	for pause := 100 * time.Microsecond; !gone(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}
