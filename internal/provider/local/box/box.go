//go:build linux || darwin

package box

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/inherited"
)

// killTimeout bounds the wait for a process that is stuck in the kernel.
const killTimeout = 20 * time.Second

// Box is a tree of processes, as seen by its root.
type Box struct {
	Name     string
	Isolated bool       // it has namespaces of its own
	PID      int        // the root's, as seen from outside
	Files    []*os.File // Spec.Files
	// Signals receives the signals that ask the root to end.
	Signals <-chan os.Signal

	starter *os.File
	spawner chan func()

	mu       sync.Mutex
	waiting  map[int]chan<- syscall.WaitStatus
	sessions map[int]bool
	killed   bool
}

// Serve returns at once, unless Start started this process for role. Then it
// calls run, kills what run left behind, and exits. Call it from an init function.
func Serve[C any](role string, run func(*Box, C) error) {
	if len(os.Args) != 3 || os.Args[1] != roleArgument(role) {
		return
	}
	b := &Box{
		Name:     os.Args[2],
		starter:  os.NewFile(starterFD, "starter"),
		spawner:  make(chan func()),
		waiting:  map[int]chan<- syscall.WaitStatus{},
		sessions: map[int]bool{},
	}
	var given order[C]
	err := json.NewDecoder(b.starter).Decode(&given)
	if err == nil {
		err = b.setUp(given.Isolated, given.Files)
	}
	if err == nil {
		err = run(b, given.Config)
		b.KillAll()
	}
	// os.Exit would run the program's exit hooks, such as the race detector's pause.
	if err != nil {
		if b.answer(verdict{Error: err.Error(), Isolation: errors.Is(err, ErrIsolation), PID: b.PID}) != nil {
			fmt.Fprintln(os.Stderr, err) // the starter has not heard it
		}
		syscall.Exit(1)
	}
	syscall.Exit(0)
}

// Ready lets Start return. An error means that the starter has given up.
func (b *Box) Ready() error { return b.answer(verdict{}) }

func (b *Box) answer(v verdict) error {
	defer func() { _ = b.starter.Close() }()
	return json.NewEncoder(b.starter).Encode(v)
}

func (b *Box) setUp(isolated bool, files int) error {
	b.Isolated = isolated
	for fd := starterFD; fd < firstFileFD+files; fd++ {
		syscall.CloseOnExec(fd)
		if fd >= firstFileFD {
			b.Files = append(b.Files, os.NewFile(uintptr(fd), "inherited"))
		}
	}
	inherited.CloseFrom(programFD)
	syscall.Umask(0o022)

	// Catching a signal also keeps commands from inheriting it as ignored.
	signals, children := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT)
	signal.Notify(children, syscall.SIGCHLD)
	b.Signals = signals
	go func() {
		for range children {
			b.reap()
		}
	}()
	go func() {
		runtime.LockOSThread() // capabilities belong to a thread
		dropCapabilities()
		for spawn := range b.spawner {
			spawn()
		}
	}()
	return b.becomeRoot()
}

// Spawn starts a process in the box. The root must start none in any other
// way, since it waits for all its children here.
func (b *Box) Spawn(path string, argv []string, attr *syscall.ProcAttr) (pid int, exited <-chan syscall.WaitStatus, err error) {
	marked := *attr
	marked.Env = append(slices.Clip(attr.Env), marker(b.Name))

	b.mu.Lock()
	defer b.mu.Unlock()
	if b.killed {
		return 0, nil, errors.New("the machine is shutting down")
	}
	done := make(chan struct{})
	b.spawner <- func() {
		defer close(done)
		pid, err = syscall.ForkExec(path, argv, &marked)
	}
	<-done
	if err != nil {
		return 0, nil, err
	}
	status := make(chan syscall.WaitStatus, 1)
	b.waiting[pid], b.sessions[pid] = status, true
	return pid, status, nil
}

// reap collects the children that have exited, and reports whether others are left.
func (b *Box) reap() (childrenLeft bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if errors.Is(err, syscall.EINTR) {
			continue
		}
		if pid <= 0 {
			return err == nil
		}
		if exited, known := b.waiting[pid]; known {
			exited <- status
			delete(b.waiting, pid)
			if syscall.Kill(-pid, 0) != nil {
				delete(b.sessions, pid)
			}
		}
	}
}

// KillAll kills every process of the box but the root, and waits until they are gone.
func (b *Box) KillAll() {
	b.mu.Lock()
	again := b.killed
	b.killed = true
	b.mu.Unlock()
	if again {
		return
	}
	untilGone(func() bool {
		switch {
		case adoptsOrphans && !b.reap():
			return true
		case b.Isolated && os.Getpid() == 1:
			_ = syscall.Kill(-1, syscall.SIGKILL) // reaches this namespace alone
			return false
		}
		return killWhere(b.owns) == 0 && !b.reap()
	})
}

func (b *Box) owns(p process) bool {
	if p.parent == os.Getpid() {
		return true
	}
	if adoptsOrphans {
		return false
	}
	b.mu.Lock()
	// A live leader that is not our child has only been given an old number.
	ours := b.sessions[p.group] && errors.Is(syscall.Kill(p.group, 0), syscall.ESRCH)
	b.mu.Unlock()
	return ours || p.marked(b.Name)
}
