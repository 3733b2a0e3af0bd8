package osdctest

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coder/websocket"

	"github.com/gpudev-go/gpudev/internal/ssh/tunnel"
)

// The real tunnel's limits.
const (
	messageSent     = 8192
	messageAccepted = 1 << 20
	pingEvery       = 30 * time.Second
	pongWithin      = 10 * time.Second
)

// Tunnel is the tunnel's server alone: it leads /tunnel/<any name> to a TCP
// address. Its connections end with ctx.
func Tunnel(ctx context.Context, addr string) http.Handler {
	return tunnelHandler(ctx, func(string) (net.Conn, error) { return net.Dial("tcp", addr) })
}

// batcher lets the server write many small messages in one system call, so
// that a benchmark on one machine measures the client.
type batcher struct {
	http.ResponseWriter
	wire *tunnel.Batched
}

func (b *batcher) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, _, err := http.NewResponseController(b.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	b.wire = tunnel.NewBatched(conn)
	return b.wire, bufio.NewReadWriter(bufio.NewReader(b.wire), bufio.NewWriter(b.wire)), nil
}

func tunnelHandler(ctx context.Context, reach func(fqdn string) (net.Conn, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		batched := &batcher{ResponseWriter: w}
		socket, err := websocket.Accept(batched, r, &websocket.AcceptOptions{CompressionMode: websocket.CompressionContextTakeover})
		if err != nil {
			return
		}
		defer func() { _ = socket.CloseNow() }()
		socket.SetReadLimit(messageAccepted)
		fqdn, valid := strings.CutPrefix(r.URL.Path, "/tunnel/")
		if !valid || fqdn == "" {
			_ = socket.Close(4000, "Invalid path")
			return
		}
		pod, err := reach(fqdn)
		switch {
		case errors.Is(err, errUnknownHost):
			_ = socket.Close(4004, "Host not found")
		case err != nil:
			_ = socket.Close(websocket.StatusNormalClosure, "")
		default:
			carry(ctx, socket, batched.wire, pod)
		}
	})
}

// carry stays open and silent when the pod's side closes, until the client writes.
func carry(ctx context.Context, socket *websocket.Conn, wire *tunnel.Batched, pod net.Conn) {
	var group sync.WaitGroup
	defer group.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	group.Go(func() {
		for ctx.Err() == nil {
			select {
			case <-time.After(pingEvery):
				waiting, done := context.WithTimeout(ctx, pongWithin)
				if socket.Ping(waiting) != nil {
					cancel()
				}
				done()
			case <-ctx.Done():
			}
		}
		_, _ = wire.Close(), pod.Close()
	})
	group.Go(func() {
		defer func() { _ = pod.Close() }()
		buffer := make([]byte, 256<<10)
		for {
			n, err := pod.Read(buffer)
			if err != nil || wire.Together(func() (err error) {
				for message := range slices.Chunk(buffer[:n], messageSent) {
					err = errors.Join(err, socket.Write(context.Background(), websocket.MessageBinary, message))
				}
				return err
			}) != nil {
				return
			}
		}
	})

	buffer := make([]byte, messageAccepted+1)
	for {
		kind, message, err := socket.Reader(context.Background())
		if err != nil {
			return
		}
		n, err := io.ReadFull(message, buffer)
		if err != io.ErrUnexpectedEOF && err != io.EOF { //nolint:errorlint // a wrapped one is a broken link
			return
		}
		if kind != websocket.MessageBinary {
			continue
		}
		if _, err := pod.Write(buffer[:n]); err != nil {
			return
		}
	}
}
