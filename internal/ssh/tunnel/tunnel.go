// Package tunnel carries a byte stream in the binary messages of a WebSocket.
package tunnel

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/coder/websocket"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// maxMessage is well within the 1 MiB that OSDC's server accepts.
const maxMessage = 256 << 10

// closeUnknownHost is the server's close code for a name that it cannot look up.
const closeUnknownHost websocket.StatusCode = 4004

// ErrNoAnswer says that the tunnel's server was reached and knows the machine,
// but the machine sent nothing.
var ErrNoAnswer = errors.New("the machine does not answer through the tunnel")

// Dialer opens tunnels. It uses no HTTP proxy.
type Dialer struct {
	TLS *tls.Config // nil: the system's roots
	// Greeting bounds the wait for the machine's first bytes. 0: only the context does.
	Greeting time.Duration
}

// Dial opens the tunnel at a ws or wss URL. The server accepts every upgrade
// and refuses afterwards, so Dial waits for the far side to speak first, as
// sshd does. The connection outlives ctx.
func (d Dialer) Dial(ctx context.Context, url string) (net.Conn, error) {
	c := &stream{in: newInbox(), pumped: make(chan struct{})}
	transport := &http.Transport{
		DialContext: func(_ context.Context, _, addr string) (net.Conn, error) { return c.connect(ctx, addr) },
		DialTLSContext: func(_ context.Context, _, addr string) (net.Conn, error) {
			return c.connectTLS(ctx, addr, d.TLS)
		},
	}
	defer transport.CloseIdleConnections()
	socket, _, err := websocket.Dial(ctx, url, &websocket.DialOptions{ //nolint:bodyclose // the library owns the body
		CompressionMode: websocket.CompressionDisabled, // SSH's ciphertext does not compress
		HTTPClient: &http.Client{
			Transport:     transport,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	})
	if err != nil {
		return nil, errs.Errorf("open the tunnel %s: %w", url, err)
	}
	socket.SetReadLimit(-1) // messages are streamed
	c.socket = socket
	go c.pump()

	if err := c.awaitGreeting(ctx, d.Greeting); err != nil {
		_ = c.Close()
		return nil, errs.Errorf("tunnel %s: %w", url, err)
	}
	return c, nil
}

type stream struct {
	socket  *websocket.Conn
	wire    *Batched
	in      *inbox
	pumped  chan struct{}
	writing sync.Mutex
}

func (c *stream) connect(ctx context.Context, addr string) (net.Conn, error) {
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	c.wire = NewBatched(waking{raw, c.in})
	return c.wire, nil
}

func (c *stream) connectTLS(ctx context.Context, addr string, config *tls.Config) (net.Conn, error) {
	plain, err := c.connect(ctx, addr)
	if err != nil {
		return nil, err
	}
	config = cmp.Or(config, new(tls.Config)).Clone()
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(addr) // it has just been dialled
	}
	secure := tls.Client(plain, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = plain.Close()
		return nil, err
	}
	c.wire = NewBatched(secure)
	return c.wire, nil
}

// waking hands over what has arrived before each read of the socket, which may block.
type waking struct {
	net.Conn
	in *inbox
}

func (w waking) Read(p []byte) (int, error) {
	w.in.wake()
	return w.Conn.Read(p)
}

func (c *stream) awaitGreeting(ctx context.Context, limit time.Duration) error {
	if limit > 0 {
		c.in.setDeadline(time.Now().Add(limit))
		defer c.in.setDeadline(time.Time{})
	}
	stop := context.AfterFunc(ctx, func() { c.in.end(net.ErrClosed) })
	_, err := c.in.Read(nil)
	var timeout net.Error
	switch {
	case !stop():
		return context.Cause(ctx)
	case websocket.CloseStatus(err) == closeUnknownHost:
		return errs.Errorf("the server knows no such machine: %w", err)
	case err == io.EOF, errors.As(err, &timeout) && timeout.Timeout(): //nolint:errorlint // a wrapped EOF is a broken link
		return ErrNoAnswer
	}
	return err
}

// pump reads at all times, since the library answers pings only while it reads.
func (c *stream) pump() {
	defer close(c.pumped)
	buffer := make([]byte, 32<<10)
	for {
		kind, message, err := c.socket.Reader(context.Background())
		if err == nil && kind == websocket.MessageBinary {
			_, err = io.CopyBuffer(c.in, message, buffer)
		} else if err == nil {
			_, err = io.Copy(io.Discard, message)
		}
		if websocket.CloseStatus(err) == websocket.StatusNormalClosure {
			err = io.EOF
		}
		if err != nil {
			c.in.end(err)
			return
		}
	}
}

func (c *stream) Read(p []byte) (int, error) { return c.in.Read(p) }

func (c *stream) Write(p []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	written := 0
	for message := range slices.Chunk(p, maxMessage) {
		err := c.wire.Together(func() error {
			return c.socket.Write(context.Background(), websocket.MessageBinary, message)
		})
		if err != nil {
			_ = c.wire.Close() // half a message may have gone
			return written, err
		}
		written += len(message)
	}
	return written, nil
}

// Close skips the closing handshake, which would block on a frozen link.
func (c *stream) Close() error {
	c.in.end(net.ErrClosed)
	c.in.setDeadline(time.Time{})
	err := c.wire.Close()
	_ = c.socket.CloseNow()
	<-c.pumped
	return err
}

func (c *stream) LocalAddr() net.Addr  { return c.wire.LocalAddr() }
func (c *stream) RemoteAddr() net.Addr { return c.wire.RemoteAddr() }

func (c *stream) SetDeadline(t time.Time) error {
	c.in.setDeadline(t)
	return c.SetWriteDeadline(t)
}

func (c *stream) SetReadDeadline(t time.Time) error {
	c.in.setDeadline(t)
	return nil
}

func (c *stream) SetWriteDeadline(t time.Time) error { return c.wire.SetWriteDeadline(t) }
