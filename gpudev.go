package gpudev

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/ssh/sshkeys"
	"github.com/gpudev-go/gpudev/internal/state"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// Config configures a [Client]. The zero value works.
type Config struct {
	// Providers is the closed list of where machines may come from. Nil means
	// those named in $GPUDEV_PROVIDER, separated by commas; else OSDC, if the
	// gpu-dev CLI is set up; else this computer. With neither set, a Spec.GPU
	// such as "vastai/H100" may name another.
	Providers []Provider
	// Standby configures providers without enabling them, where Providers is
	// nil. Each is used once the default, $GPUDEV_PROVIDER, a Spec or a record
	// in StateDir names it. With kube.Provider here, "kubernetes" is such a name.
	Standby []Provider
	// StateDir holds the journal, runs and local disks, with mode 0700. ""
	// means $GPUDEV_STATE_DIR, else ~/.local/state/gpudev.
	StateDir string
	// Signers are the SSH keys to log in with. Nil means those of ssh-agent
	// and ~/.ssh, and one that is made in StateDir.
	Signers []ssh.Signer
	// OnEvent is called in order from one goroutine. It may block, and may
	// call Cancel. Nil means silence; see [Progress].
	OnEvent func(Event)
	// Logger gets details for debugging, and never a key. Nil discards them.
	Logger *slog.Logger
}

// Client reserves sandboxes and owns them until they end.
type Client struct {
	stateDir string
	journal  *journal.Journal
	keys     *sshkeys.Ring
	logger   *slog.Logger
	events   *eventQueue
	backends *backends

	// accepting ends as Close begins, and alive as it gives up on releases.
	accepting, alive         context.Context
	stopAccepting, stopAlive context.CancelCauseFunc
	calls                    sync.WaitGroup // those that may reserve or release
	background               sync.WaitGroup
	close                    func() error

	mu       sync.Mutex
	owner    *journal.Owner
	active   map[*Sandbox]struct{} // the handles that have goroutines
	sealed   bool                  // no more goroutines may start
	reapedAt time.Time
	reaping  chan struct{} // closed when the latest Reap behind Reserve is over
}

// New makes a client, and its state folder if need be. It touches no network.
// An unknown provider or a nil signer is [ErrInvalid].
func New(config Config) (*Client, error) {
	if slices.Contains(config.Signers, nil) {
		return nil, fmt.Errorf("%w: Config.Signers holds a nil key", ErrInvalid)
	}
	stateDir, err := state.Open(config.StateDir)
	if err != nil {
		return nil, fmt.Errorf("open the state folder (Config.StateDir or GPUDEV_STATE_DIR sets another): %w", err)
	}
	logger := cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	backends, err := openBackends(config, stateDir, logger)
	if err != nil {
		return nil, err
	}
	c := &Client{
		stateDir: stateDir,
		journal:  journal.Open(stateDir),
		keys:     sshkeys.NewRing(config.Signers, filepath.Join(stateDir, "id_ed25519")),
		logger:   logger,
		events:   newEventQueue(config.OnEvent),
		backends: backends,
		active:   map[*Sandbox]struct{}{},
	}
	c.accepting, c.stopAccepting = context.WithCancelCause(context.Background())
	c.alive, c.stopAlive = context.WithCancelCause(context.Background())
	c.close = sync.OnceValue(c.shutDown)
	return c, nil
}

// Close cancels the sandboxes that the client still owns, waits for them, and
// disconnects from all others. It returns [ErrUnconfirmed] for a release that
// is not confirmed within 30 seconds, which a later [Client.Reap] takes up.
// A flush is waited for first, as in [Sandbox.Cancel]. It is safe on nil, and to call again.
func (c *Client) Close() error {
	if c == nil {
		return nil
	}
	return c.close()
}

// choreGrace is how long Close waits for releases that nobody asked this client for.
const choreGrace = 5 * time.Second

func (c *Client) shutDown() error {
	c.mu.Lock()
	c.stopAccepting(errClosed)
	reaping := c.reaping
	c.mu.Unlock()
	c.calls.Wait()

	chores, cancel := context.WithTimeout(context.Background(), choreGrace)
	defer cancel()
	handles := c.handles()
	problems := make([]error, len(handles))
	var leaving sync.WaitGroup
	for i, s := range handles {
		leaving.Go(func() { problems[i] = s.leave(chores) })
	}
	leaving.Wait()
	if reaping != nil {
		select {
		case <-reaping:
		case <-chores.Done():
		}
	}

	c.mu.Lock()
	c.sealed = true
	c.mu.Unlock()
	c.stopAlive(errClosed)
	c.background.Wait()
	if c.owner != nil {
		c.owner.Close()
	}
	problems = append(problems, c.backends.close(), c.keys.Close())
	c.events.close()
	return errors.Join(problems...)
}

// enter admits a call that Close must interrupt and wait for.
func (c *Client) enter(ctx context.Context) (_ context.Context, exit func(), _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.accepting.Err() != nil {
		return nil, nil, errClosed
	}
	c.calls.Add(1)
	ctx, cancel := endingWith(ctx, c.accepting)
	return ctx, func() {
		cancel()
		c.events.settle()
		c.calls.Done()
	}, nil
}

// spawn runs work in a goroutine that Close waits for, unless it is too late.
func (c *Client) spawn(work func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.sealed {
		c.background.Go(work)
	}
	return !c.sealed
}

// identity returns the lock by which others know that this client lives.
func (c *Client) identity(ctx context.Context) (*journal.Owner, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.owner == nil {
		owner, err := c.journal.NewOwner(ctx)
		if err != nil {
			return nil, fmt.Errorf("write the journal: %w", err)
		}
		c.owner = owner
	}
	return c.owner, nil
}

func (c *Client) track(s *Sandbox) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.active[s] = struct{}{}
}

func (c *Client) untrack(s *Sandbox) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.active, s)
}

func (c *Client) handles() []*Sandbox {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.active))
}
