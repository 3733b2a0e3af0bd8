package tunnel

import (
	"bufio"
	"crypto/tls"
	"io"
	"net"
	"sync"
)

const batchSize = 256 << 10

// Batched is a connection that turns the WebSocket library's 4 KiB reads and
// writes into few system calls, which are most of a tunnel's cost.
type Batched struct {
	net.Conn
	in    io.Reader
	below *Batched // under TLS; may be nil

	mu      sync.Mutex
	holding bool
	held    []byte
}

// NewBatched wraps conn. Over TLS that is itself over a Batched, it fills
// TLS's records, and the one below sends them together.
func NewBatched(conn net.Conn) *Batched {
	if secure, ok := conn.(*tls.Conn); ok {
		if below, ok := secure.NetConn().(*Batched); ok {
			return &Batched{Conn: conn, in: conn, below: below}
		}
	}
	return &Batched{Conn: conn, in: bufio.NewReaderSize(conn, batchSize)}
}

func (b *Batched) Read(p []byte) (int, error) { return b.in.Read(p) }

func (b *Batched) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.holding {
		return b.Conn.Write(p)
	}
	b.held = append(b.held, p...)
	return len(p), nil
}

// Together sends all that is written during write at once. Calls must not overlap.
func (b *Batched) Together(write func() error) error {
	b.mu.Lock()
	b.holding = true
	b.mu.Unlock()

	err := write()

	b.mu.Lock()
	defer b.mu.Unlock()
	send := func() error { _, err := b.Conn.Write(b.held); return err }
	switch {
	case err != nil:
	case b.below != nil:
		err = b.below.Together(send)
	default:
		err = send()
	}
	b.holding, b.held = false, b.held[:0]
	return err
}

// Close skips TLS's close_notify, which would block on a frozen link.
func (b *Batched) Close() error {
	if b.below != nil {
		return b.below.Close()
	}
	return b.Conn.Close()
}
