package sandbox

import (
	"context"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
)

// link is a handle's SSH connection, and the calls that are using it.
type link struct {
	ready      chan struct{} // closed once a command has run
	connecting chan struct{} // holds a token while one caller connects
	redial     chan struct{} // wakes the goroutine that keeps the connection up
	operations sync.WaitGroup
	closeOnce  sync.Once
	limits     bootLimits

	mu   sync.Mutex
	conn connection
}

// connection is a way into a machine. Its host is nil until one has been found.
type connection struct {
	access provider.Access
	host   *remote.Host
	files  *filesync.Syncer // remembers what the machine can do
}

func newLink() *link {
	return &link{ready: make(chan struct{}), connecting: make(chan struct{}, 1), redial: make(chan struct{}, 1)}
}

func (l *link) isReady() bool { return wait.IsClosed(l.ready) }

func (l *link) current() connection {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.conn
}

// open and use check life under the lock, so that a disconnect after its end misses neither.
func (l *link) open(life context.Context, dial func() connection) (connection, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if life.Err() != nil {
		return connection{}, context.Cause(life)
	}
	l.conn = dial()
	return l.conn, nil
}

// use counts an operation, which must call operations.Done.
func (l *link) use(life context.Context) (connection, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if life.Err() != nil {
		return connection{}, context.Cause(life)
	}
	l.operations.Add(1)
	return l.conn, nil
}

// awaitIdle waits for the operations to finish, for up to timeout.
func (l *link) awaitIdle(timeout time.Duration) {
	idle := make(chan struct{})
	go func() { l.operations.Wait(); close(idle) }()
	wait.Sleep(context.Background(), timeout, idle)
}
