package sandbox

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/lifecycle"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/limits"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/ssh/sshkeys"
	"github.com/gpudev-go/gpudev/internal/state"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// backgroundGrace is how long Close waits for releases that nobody asked this client for.
const backgroundGrace = 5 * time.Second

// Config configures a Manager. gpudev.Config documents the fields that it has too.
type Config struct {
	Providers, Standby []provider.Handle
	// Builtin holds the providers that a name alone can enable, and Default
	// names the one to use when nobody has chosen.
	Builtin map[string]provider.Handle
	Default func() (string, error)

	StateDir string
	Signers  []ssh.Signer
	Logger   *slog.Logger
}

// handle finds a provider that is known to be there.
func (c Config) handle(name string) provider.Handle {
	for _, handle := range slices.Concat(c.Providers, c.Standby) {
		if handle.Name() == name {
			return handle
		}
	}
	return c.Builtin[name]
}

// Manager is one client's providers and handles. Its callers have entered the group.
type Manager struct {
	// LeaveAttendant, if set before the first call, is called before each machine that is not on this computer.
	LeaveAttendant func() error

	// BeforePrune, if set, is called before old entries leave the journal. An error keeps them.
	BeforePrune func() error

	config   Config
	group    *lifecycle.Group
	stateDir string
	journal  *journal.Journal
	limits   *limits.Ledger
	line     chan struct{} // has room for the one request that asks the limits again, of those that wait
	keys     *sshkeys.Ring
	logger   *slog.Logger
	backends *backends

	ownerMu sync.Mutex
	owner   *journal.Owner

	mu       sync.Mutex
	active   map[*Sandbox]struct{} // the handles that have goroutines
	reapedAt time.Time
	reaping  chan struct{} // closed when the latest Reap behind Reserve is over
}

// NewManager makes the state folder if need be, and touches no network.
func NewManager(config Config, group *lifecycle.Group) (*Manager, error) {
	if slices.Contains(config.Signers, nil) {
		return nil, errs.Invalid("{Config.Signers} holds a nil key")
	}
	stateDir, err := state.Open(config.StateDir)
	if err != nil {
		return nil, errs.Errorf("open the state folder (GPUDEV_STATE_DIR or {Config.StateDir} sets another): %w", err)
	}
	logger := cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	backends, err := openBackends(config, stateDir, logger)
	if err != nil {
		return nil, err
	}
	if err := state.CheckFormat(stateDir); err != nil {
		group.Post(event.New(event.Warning, "%v", err), nil)
	}
	return &Manager{
		config: config, group: group, stateDir: stateDir, journal: journal.Open(stateDir), logger: logger, backends: backends,
		limits: limits.Open(stateDir), line: make(chan struct{}, 1), keys: backends.keys, active: map[*Sandbox]struct{}{},
	}, nil
}

// StateDir returns the state folder's absolute path.
func (m *Manager) StateDir() string { return m.stateDir }

// Limits returns the state folder's.
func (m *Manager) Limits() *limits.Ledger { return m.limits }

// ReleaseAll cancels the sandboxes that the client still owns, and disconnects from all others.
func (m *Manager) ReleaseAll() error {
	background, cancel := context.WithTimeout(context.Background(), backgroundGrace)
	defer cancel()
	_, err := wait.Gather(m.handles(), func(s *Sandbox) ([]struct{}, error) { return nil, s.shutdown(background) })
	m.mu.Lock()
	reaping := m.reaping
	m.mu.Unlock()
	if reaping != nil {
		wait.Sleep(background, backgroundGrace, reaping)
	}
	return err
}

// Close frees the owner's lock, the providers and the keys, once no background work is left.
func (m *Manager) Close() error {
	if m.owner != nil {
		m.owner.Close()
	}
	return errors.Join(m.backends.close(), m.keys.Close())
}

// identity returns the lock by which others know that this client lives.
func (m *Manager) identity(ctx context.Context) (*journal.Owner, error) {
	m.ownerMu.Lock()
	defer m.ownerMu.Unlock()
	if m.owner == nil {
		owner, err := m.journal.NewOwner(ctx)
		if err != nil {
			return nil, errs.Errorf("write the journal: %w", err)
		}
		m.owner = owner
	}
	return m.owner, nil
}

// owns reports whether this client is the entry's owner.
func (m *Manager) owns(entry journal.Entry) bool {
	m.ownerMu.Lock()
	defer m.ownerMu.Unlock()
	return m.owner != nil && m.owner.Token == entry.Owner
}

func (m *Manager) track(s *Sandbox) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.active[s] = struct{}{}
}

func (m *Manager) untrack(s *Sandbox) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.active, s)
}

func (m *Manager) tracks(s *Sandbox) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, found := m.active[s]
	return found
}

func (m *Manager) handles() []*Sandbox {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Keys(m.active))
}
