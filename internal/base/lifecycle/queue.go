package lifecycle

import (
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/wait"
)

// eventQueue keeps slow listeners from holding up the work that they hear of.
type eventQueue struct {
	listener event.Listener
	wake     chan struct{}
	stopped  chan struct{}

	mu      sync.Mutex
	pending []delivery
	started bool
	closed  bool
}

// delivery is an event for the client's listener and one more, or a mark in the queue.
type delivery struct {
	event   event.Event
	also    event.Listener
	reached chan struct{}
}

func newEventQueue(listener event.Listener) *eventQueue {
	return &eventQueue{listener: listener, wake: make(chan struct{}, 1), stopped: make(chan struct{})}
}

func (q *eventQueue) post(news event.Event, also event.Listener) {
	if q.listener == nil && also == nil {
		return
	}
	if news.Time.IsZero() {
		news.Time = time.Now()
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return
	}
	if n := len(q.pending); n > 0 && news.Supersedes(q.pending[n-1].event) {
		q.pending = q.pending[:n-1]
	}
	q.pending = append(q.pending, delivery{event: news, also: also})
	if !q.started {
		q.started = true
		go q.deliver()
	}
	wait.Wake(q.wake)
}

func (q *eventQueue) deliver() {
	defer close(q.stopped)
	for range q.wake {
		q.mu.Lock()
		batch, closed := q.pending, q.closed
		q.pending = nil
		q.mu.Unlock()
		for _, d := range batch {
			if d.reached != nil {
				close(d.reached)
				continue
			}
			if q.listener != nil {
				q.listener(d.event)
			}
			if d.also != nil {
				d.also(d.event)
			}
		}
		if closed {
			return
		}
	}
}

// flush waits only briefly, since the caller may be the listener itself.
func (q *eventQueue) flush() {
	reached := make(chan struct{})
	q.mu.Lock()
	idle := !q.started || q.closed
	if !idle {
		q.pending = append(q.pending, delivery{reached: reached})
	}
	q.mu.Unlock()
	if !idle {
		q.await(reached, 100*time.Millisecond)
	}
}

// close delivers what is left, but does not hang with a listener that does.
func (q *eventQueue) close() {
	q.mu.Lock()
	q.closed = true
	started := q.started
	q.mu.Unlock()
	if started {
		q.await(q.stopped, 5*time.Second)
	}
}

func (q *eventQueue) await(done <-chan struct{}, timeout time.Duration) {
	wait.Wake(q.wake)
	select {
	case <-done:
	case <-time.After(timeout):
	}
}
