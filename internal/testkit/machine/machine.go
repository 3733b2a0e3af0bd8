// Package machine gives the providers' stand-ins a machine to hand out: real
// processes behind real SSH and SFTP, in namespaces of their own.
//
// A machine sees the host's /usr and /etc/alternatives, read-only, and a copy of
// its /etc. The rest of its file tree starts empty and is writable. Its network
// is the host's.
package machine

import (
	"net"
	"os"
	"sync"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/testkit"
)

// Config describes a machine.
type Config struct {
	User           string // "": root. Any other has uid 1000
	AuthorizedKeys []ssh.PublicKey
	Authorize      func(ssh.PublicKey) bool // asked at each login, in place of AuthorizedKeys
	HostKey        ssh.Signer               // nil: a new one
	// Home is the folder outside that shows as /root or /home/<User>, and under
	// its own path too. "": the one that Binds puts there, else a new one.
	Home     string
	Env      []string          // added to the environment of SSH commands
	Boot     string            // run by sh in the background at the start, as a container's command is
	BootEnv  []string          // added to Boot's environment
	Binds    map[string]string // path inside: folder outside
	Files    map[string]string // path inside, not under /usr: content
	Programs map[string]string // name: script, put first on PATH
}

// Machine is a running machine.
type Machine struct {
	addr, home, log string
	hostKey         ssh.PublicKey
	done            chan struct{}

	mu      sync.Mutex // one order at a time
	orders  net.Conn
	dropped chan struct{}
}

// The bytes that are sent on Machine.orders.
const (
	orderDrop = 'd'
	orderStop = 's'
)

// Addr is the host:port of its SSH server.
func (m *Machine) Addr() string { return m.addr }

// Home is the user's home folder, as seen from outside.
func (m *Machine) Home() string { return m.home }

// HostKey is the key of its SSH server.
func (m *Machine) HostKey() ssh.PublicKey { return m.hostKey }

// Done is closed once the machine has stopped, by Stop or by `kill 1` inside.
func (m *Machine) Done() <-chan struct{} { return m.done }

// BootLog is what Config.Boot has printed.
func (m *Machine) BootLog() string {
	text, _ := os.ReadFile(m.log)
	return string(text)
}

// Stop kills all its processes and waits for that. It may be called again.
func (m *Machine) Stop() {
	_, _ = m.orders.Write([]byte{orderStop})
	<-m.done
}

// DropConnections cuts its SSH connections. Its processes run on.
func (m *Machine) DropConnections() {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, _ = m.orders.Write([]byte{orderDrop})
	select {
	case <-m.dropped:
	case <-m.done:
	}
}

// Start starts a machine, which stops when the test ends or its process dies.
// It may be called from any goroutine.
func Start(t testing.TB, config Config) (*Machine, error) {
	m, remove, err := start(config)
	if err != nil {
		return nil, err
	}
	t.Cleanup(remove)
	return m, nil
}

var probe = sync.OnceValue(func() error {
	_, remove, err := start(Config{})
	if err == nil {
		remove()
	}
	return err
})

// Require skips the test unless machines can be started here.
func Require(t testing.TB) {
	t.Helper()
	if err := probe(); err != nil {
		testkit.Skip(t, "needs Linux with user namespaces: "+err.Error())
	}
}
