package sandbox

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/wait"
)

// lease is a handle's hold on its machine: who owns it, and how far its release has got.
type lease struct {
	life      context.Context // ends, with the reason, as soon as the sandbox is of no more use
	stop      context.CancelCauseFunc
	released  chan struct{} // closed once the provider has confirmed the end
	done      chan struct{} // closed once the end is confirmed or overdue, or the handle is let go
	closeDone func()

	endOnce, warnOnce sync.Once
	cancelled         atomic.Bool               // Cancel was called on this handle
	endedHere         atomic.Bool               // this handle was the first to record the end
	flushMoved        atomic.Pointer[time.Time] // when the flush last got further

	watchdogMu sync.Mutex // keeps a renewal from arming a switch that Detach has turned off

	mu            sync.Mutex
	owned         bool
	orphanTimeout time.Duration // 0: the owner's silence ends nothing
	unbind        func() bool   // parts the sandbox from its owning context
}

func newLease() *lease {
	l := &lease{released: make(chan struct{}), done: make(chan struct{})}
	l.life, l.stop = context.WithCancelCause(context.Background())
	l.closeDone = sync.OnceFunc(func() { close(l.done) })
	return l
}

func (l *lease) isReleased() bool { return wait.IsClosed(l.released) }

func (l *lease) ownership() (owned bool, orphanTimeout time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.owned, l.orphanTimeout
}

// bind calls ended once ctx has ended.
func (l *lease) bind(ctx context.Context, ended func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.life.Err() == nil {
		l.unbind = context.AfterFunc(ctx, ended)
	}
}

func (l *lease) unbindContext() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.unbind != nil {
		l.unbind()
	}
}

func (l *lease) own(orphanTimeout time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.owned, l.orphanTimeout = true, orphanTimeout
}

// disown parts the sandbox from its context and from Close.
func (l *lease) disown() {
	l.unbindContext()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.owned, l.orphanTimeout = false, 0
}

func (l *lease) renewInterval() time.Duration {
	const longest = 30 * time.Second
	if _, orphanTimeout := l.ownership(); orphanTimeout > 0 {
		return min(max(orphanTimeout/5, 100*time.Millisecond), longest)
	}
	return longest
}

// waitOut reports whether timeout passed with no release. A flush's progress starts it anew.
func (l *lease) waitOut(ctx context.Context, timeout time.Duration) bool {
	for left := timeout; left > 0; {
		if !wait.Sleep(ctx, left, l.released) || l.isReleased() {
			return false
		}
		moved := l.flushMoved.Load()
		if moved == nil {
			break
		}
		left = timeout - time.Since(*moved)
	}
	return true
}
