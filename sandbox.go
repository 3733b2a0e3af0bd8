package gpudev

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// Sandbox is a handle on one machine. Commands and relative paths start in its
// home folder, which is the disk if it has one.
//
// Each call that needs the machine first waits until it is ready. Once it has
// ended, they return what [Sandbox.Err] does.
type Sandbox struct {
	client     *Client
	id         string
	backend    *backend // nil for a machine from Connect
	journaled  bool     // this state folder reserved it
	requester  bool     // this handle asked for it
	onEvent    func(Event)
	endedHere  atomic.Bool               // this handle was the first to record the end
	flushMoved atomic.Pointer[time.Time] // when the flush last got further
	private    atomic.Bool               // lent to a driver, so that Get must not hand it out
	files      transfers

	life     context.Context // ends, with the reason, as soon as the sandbox is of no more use
	stop     context.CancelCauseFunc
	ready    chan struct{} // closed once a command has run
	released chan struct{} // closed once the provider has confirmed the end
	done     chan struct{} // closed once the end is confirmed or overdue, or the handle is let go

	connecting chan struct{} // holds a token while one caller connects
	recheck    chan struct{} // wakes the watcher
	news       chan struct{} // wakes the caller that connects
	redial     chan struct{} // wakes the keeper
	watchOnce  sync.Once
	endOnce    sync.Once
	warnOnce   sync.Once
	closeDone  func()
	disconnect func()
	operations sync.WaitGroup
	recording  sync.Mutex // keeps entry in the journal's order
	guarding   sync.Mutex // keeps a lease from arming a switch that Detach has turned off

	mu            sync.Mutex
	entry         journal.Entry
	machine       provider.Machine
	steps         []journal.Step
	access        provider.Access
	host          *remote.Host
	owned         bool
	unbind        func() bool // parts the sandbox from its owning context
	orphanTimeout time.Duration
	cancelled     bool  // Cancel was called on this handle
	trouble       error // the latest failure of an attempt that is being repeated
}

func (c *Client) newSandbox(b *backend, entry journal.Entry, journaled bool) *Sandbox {
	entry.Notes = withNotes(entry.Notes, nil)
	s := &Sandbox{
		client: c, id: entry.ID, backend: b, journaled: journaled, entry: entry,
		ready: make(chan struct{}), released: make(chan struct{}), done: make(chan struct{}),
		connecting: make(chan struct{}, 1), recheck: make(chan struct{}, 1),
		news: make(chan struct{}, 1), redial: make(chan struct{}, 1),
	}
	s.life, s.stop = context.WithCancelCause(context.Background())
	s.closeDone = sync.OnceFunc(func() { close(s.done) })
	s.disconnect = sync.OnceFunc(s.closeConnection)
	if entry.Released {
		s.stop(entry.End.Failure)
		s.endOnce.Do(func() { close(s.released) })
		s.closeDone()
	}
	return s
}

// ID returns the reservation's id, which [Client.Get] accepts in any process.
func (s *Sandbox) ID() string { return s.id }

// Done is closed once the sandbox has ended and its release is confirmed or
// overdue, and when the client is closed.
func (s *Sandbox) Done() <-chan struct{} {
	s.startWatching()
	return s.done
}

// Err is nil while the sandbox lives. Then it says why it ended: [ErrCancelled],
// [ErrExpired], [ErrSpendLimit], [ErrPreempted], [ErrTimeout] or [ErrFailed].
// If the client was closed and left the sandbox running, it is [ErrInvalid].
func (s *Sandbox) Err() error { return context.Cause(s.life) }

// DialContext connects to an address as the sandbox sees it, such as
// "localhost:6006" for TensorBoard. It suits [net/http.Transport].
func (s *Sandbox) DialContext(ctx context.Context, network, addr string) (net.Conn, error) {
	op, err := s.begin(ctx)
	if err != nil {
		return nil, err
	}
	conn, err := op.host.DialContext(op.ctx, network, addr)
	return conn, op.finish(err)
}

func (s *Sandbox) connected() bool { return s.backend == nil }

func (s *Sandbox) label() string {
	if s.connected() {
		return s.id
	}
	return "sandbox " + shortID(s.id)
}

func (s *Sandbox) emit(event Event) {
	entry := s.snapshot()
	event.Time = time.Now()
	event.SandboxID, event.SandboxName, event.Elapsed = s.id, entry.Name, event.Time.Sub(entry.CreatedAt)
	s.client.events.post(event, s.onEvent)
}

func (s *Sandbox) notice(message string) { s.emit(Event{Kind: EventNotice, Message: message}) }
