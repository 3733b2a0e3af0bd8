package sshconn

import (
	"bufio"
	"cmp"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// batchSize is how much one system call moves. Left to itself, x/crypto/ssh
// makes two for each packet of 32 KiB, each way.
const batchSize = 128 << 10

// wire is the stream under a connection. It notes signs of life, and why it ended.
type wire struct {
	net.Conn
	in     *bufio.Reader
	alive  atomic.Bool
	dead   chan struct{}
	failed atomic.Pointer[error]

	mu       sync.Mutex
	room     sync.Cond
	unsent   []byte
	spare    []byte
	sending  bool
	writeErr error
}

func newWire(conn net.Conn) *wire {
	w := &wire{Conn: conn, in: bufio.NewReaderSize(conn, batchSize), dead: make(chan struct{})}
	w.room.L = &w.mu
	return w
}

func (w *wire) Read(p []byte) (int, error) {
	n, err := w.in.Read(p)
	if n > 0 {
		w.alive.Store(true)
	}
	if err != nil {
		w.fail(err)
	}
	return n, err
}

// Write queues p, as a socket does: a later call reports a failure to send it.
func (w *wire) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.unsent) >= batchSize && w.writeErr == nil {
		w.room.Wait()
	}
	if err := cmp.Or(w.writeErr, w.failure()); err != nil {
		return 0, err
	}
	w.unsent = append(w.unsent, p...)
	if !w.sending {
		w.sending = true
		go w.send()
	}
	return len(p), nil
}

// send empties the queue. A write counts as life only if it had to wait for
// room: a frozen link still takes bytes into its buffers, but never makes room in them.
func (w *wire) send() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.unsent) > 0 && w.writeErr == nil {
		batch := w.unsent
		w.unsent = w.spare[:0]
		w.room.Broadcast()
		w.mu.Unlock()
		began := time.Now()
		_, err := w.Conn.Write(batch)
		if err == nil && time.Since(began) > 100*time.Millisecond {
			w.alive.Store(true)
		}
		w.mu.Lock()
		w.spare, w.writeErr = batch, err
	}
	w.sending = false
	w.room.Broadcast()
}

func (w *wire) Close() error {
	w.fail(net.ErrClosed)
	return nil
}

// fail closes the stream, which alone frees every call that is blocked on it.
func (w *wire) fail(cause error) {
	if w.failed.CompareAndSwap(nil, &cause) {
		close(w.dead)
		_ = w.Conn.Close()
	}
}

func (w *wire) failure() error {
	if cause := w.failed.Load(); cause != nil {
		return *cause
	}
	return nil
}
