package cloudtest

import (
	"bytes"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/machine"
	"github.com/gpudev-go/gpudev/internal/testkit/relay"
)

// Loopback is the address of every machine.
const Loopback = "127.0.0.1"

// sshDelay is how long sshd lags behind a machine's start.
const sshDelay = 200 * time.Millisecond

// requireMachines skips a test whose machines could not run, or could not end themselves. They see only the host's /usr.
func requireMachines(t testing.TB) {
	t.Helper()
	machine.Require(t)
	for _, path := range []string{"/usr/bin/curl", "/usr/bin/python3", "/usr/local/bin/curl", "/usr/local/bin/python3"} {
		if _, err := os.Stat(path); err == nil {
			return
		}
	}
	testkit.Skip(t, "needs curl or python3 under /usr")
}

// cleanups keeps machines until their server stops, which is after the test's clients have closed.
type cleanups struct {
	testing.TB
	mu    sync.Mutex
	tasks []func()
}

func (c *cleanups) Cleanup(task func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tasks = append(c.tasks, task)
}

func (c *cleanups) run() {
	for _, task := range c.tasks {
		task()
	}
}

// Host is one run of a machine, from its start to its stop.
type Host struct {
	mu      sync.Mutex
	machine *machine.Machine
	link    *relay.Relay
	stopped bool
}

// Boot starts a machine in the background. Its sshd turns connections away at
// first, and its package managers fail, so that no test leaves this computer.
func (s *Server) Boot(config machine.Config) *Host {
	programs := map[string]string{"apt-get": "exit 100", "dnf": "exit 1", "apk": "exit 1"}
	maps.Copy(programs, config.Programs)
	config.Programs, config.Env = programs, append(config.Env, "PIP_NO_INDEX=1")
	h := &Host{}
	s.booting.Go(func() {
		m, err := machine.Start(&s.cleanups, config)
		var link *relay.Relay
		if err == nil {
			link, err = relay.Listen(m.Addr(), relay.Config{})
		}
		if err != nil {
			s.t.Errorf("start a machine: %v", err)
			return
		}
		// The port is kept to the end, so that it never leads to another test's machine.
		s.cleanups.Cleanup(link.Close)
		link.Refuse(true)
		h.update(func() { h.machine, h.link = m, link })
		time.Sleep(sshDelay)
		h.update(func() { link.Refuse(h.stopped) })
	})
	return h
}

func (h *Host) update(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
	if h.stopped && h.machine != nil {
		h.link.Refuse(true)
		h.link.Cut()
		h.machine.Stop()
	}
}

// Stop kills the machine's processes. It is safe on nil.
func (h *Host) Stop() {
	if h != nil {
		h.update(func() { h.stopped = true })
	}
}

// Port is that of sshd, or 0 unless the machine runs. It is safe on nil.
func (h *Host) Port() int {
	if h == nil {
		return 0
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.link == nil || h.stopped {
		return 0
	}
	return int(netip.MustParseAddrPort(h.link.Addr).Port())
}

// BootLog is what the machine's start-up script has printed.
func (h *Host) BootLog() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.machine == nil {
		return ""
	}
	return h.machine.BootLog()
}

// DeadPort returns a port that closes every connection at once, for as long as the server lasts.
func (s *Server) DeadPort() int {
	listener, err := net.Listen("tcp", Loopback+":0")
	if err != nil {
		s.t.Error(err)
		return 0
	}
	s.cleanups.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_ = conn.Close()
		}
	}()
	return int(netip.MustParseAddrPort(listener.Addr().String()).Port())
}

// Folder makes a folder that lasts as long as the server.
func (s *Server) Folder() string {
	dir, err := os.MkdirTemp(s.dir, "")
	if err != nil {
		s.t.Error(err)
	}
	return dir
}

// Admits reports whether the authorized_keys under a home folder has a key.
func Admits(home string, key ssh.PublicKey) bool {
	text, _ := os.ReadFile(filepath.Join(home, ".ssh", "authorized_keys"))
	return Lists(string(text), key)
}

// Lists reports whether lines in the form of authorized_keys have a key.
func Lists(lines string, key ssh.PublicKey) bool {
	for rest := []byte(lines); ; {
		listed, _, _, after, err := ssh.ParseAuthorizedKey(rest)
		if err != nil {
			return false
		}
		if bytes.Equal(listed.Marshal(), key.Marshal()) {
			return true
		}
		rest = after
	}
}
