//go:build linux || darwin

package local_test

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/base/tree"
	"github.com/gpudev-go/gpudev/internal/testkit/machine"
)

const patience = time.Minute

// rig is a client with a state folder of its own.
type rig struct {
	*gpudev.Client
	t     testing.TB
	state string

	mu     sync.Mutex
	events []string
}

func newRig(t testing.TB) *rig { return newRigIn(t, t.TempDir(), gpudev.Local(gpudev.LocalConfig{})) }

// newRigIn leaves the choice to the client if no provider is given.
func newRigIn(t testing.TB, state string, providers ...gpudev.Provider) *rig {
	r := &rig{t: t, state: state}
	var err error
	r.Client, err = gpudev.New(gpudev.Config{Providers: providers, StateDir: state, OnEvent: func(e gpudev.Event) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.events = append(r.events, e.Message)
	}})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, errors.Join(r.Close(), tree.Remove(state))) })
	return r
}

func (r *rig) reserve(spec gpudev.Spec) *gpudev.Sandbox {
	r.t.Helper()
	sb, err := r.Reserve(r.t.Context(), spec)
	require.NoError(r.t, err)
	return sb
}

func (r *rig) run(sb *gpudev.Sandbox, script string) string {
	r.t.Helper()
	result, err := sb.Exec(r.t.Context(), script)
	require.NoError(r.t, err, result.Stdout)
	return strings.TrimSpace(result.Stdout)
}

func (r *rig) awaitEvent(part string) {
	r.t.Helper()
	eventually(r.t, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return strings.Contains(strings.Join(r.events, "\n"), part)
	})
}

// left lists a folder of the driver's.
func (r *rig) left(folder string) []string {
	names, _ := filepath.Glob(filepath.Join(r.state, "local", folder, "*"))
	return names
}

// litter starts processes that try to get away, and returns a check for any of them.
func (r *rig) litter(sb *gpudev.Sandbox) (running func() bool) {
	r.t.Helper()
	pipe := filepath.Join(r.t.TempDir(), "pipe")
	require.NoError(r.t, syscall.Mkfifo(pipe, 0o600))
	fd, err := syscall.Open(pipe, syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = syscall.Close(fd) })
	r.run(sb, "exec 9>"+shell.Quote(pipe)+` >/dev/null 2>&1
		sleep 600 &
		(trap '' TERM HUP; (sleep 600 &) &)
		$(command -v setsid) nohup sleep 600 &`)
	running = func() bool { // a pipe reads as ended once no writer is left
		_, err := syscall.Read(fd, make([]byte, 1))
		return errors.Is(err, syscall.EAGAIN)
	}
	require.True(r.t, running())
	return running
}

func signalSupervisor(t *testing.T, sb *gpudev.Sandbox, signal syscall.Signal) {
	pid, err := strconv.Atoi(sb.Info().Instance)
	require.NoError(t, err)
	require.Greater(t, pid, 1)
	require.NoError(t, syscall.Kill(pid, signal))
}

func eventually(t testing.TB, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, patience, 10*time.Millisecond)
}

func awaitEnd(t *testing.T, sb *gpudev.Sandbox) error {
	t.Helper()
	select {
	case <-sb.Done():
	case <-time.After(patience):
		t.Fatal("the sandbox did not end")
	}
	return sb.Err()
}

// withAndWithoutNamespaces runs a test as on most of Linux, and as on macOS.
func withAndWithoutNamespaces(t *testing.T, test func(t *testing.T)) {
	t.Run("namespaces", func(t *testing.T) {
		machine.Require(t)
		test(t)
	})
	t.Run("none", func(t *testing.T) {
		t.Setenv("GPUDEV_LOCAL_NAMESPACES", "off")
		test(t)
	})
}

// putOnPath makes a script the first program of that name for the rest of the test.
func putOnPath(t *testing.T, name, script string) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script+"\n"), 0o700))
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
}
