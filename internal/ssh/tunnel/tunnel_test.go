package tunnel

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type behaviour func(ctx context.Context, socket *websocket.Conn)

// dial reaches a TLS server that offers compression and takes messages of up to 1 MiB.
func dial(ctx context.Context, t *testing.T, greeting time.Duration, behave behaviour) (net.Conn, error) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Empty(t, r.Header.Get("Sec-WebSocket-Extensions"))
		socket, err := websocket.Accept(w, r, &websocket.AcceptOptions{CompressionMode: websocket.CompressionContextTakeover})
		if assert.NoError(t, err) {
			defer func() { _ = socket.CloseNow() }()
			socket.SetReadLimit(1 << 20)
			behave(t.Context(), socket)
		}
	}))
	t.Cleanup(server.Close)
	dialer := Dialer{TLS: server.Client().Transport.(*http.Transport).TLSClientConfig, Greeting: greeting}
	return dialer.Dial(ctx, "wss"+strings.TrimPrefix(server.URL, "https"))
}

// open returns a connection whose greeting has been read, and whose dial's context has ended.
func open(t *testing.T, behave behaviour) net.Conn {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	conn, err := dial(ctx, t, 0, func(ctx context.Context, socket *websocket.Conn) {
		_ = socket.Write(ctx, websocket.MessageText, []byte("not part of the stream"))
		_ = socket.Write(ctx, websocket.MessageBinary, []byte("hi"))
		behave(ctx, socket)
	})
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	greeting := make([]byte, 2)
	_, err = io.ReadFull(conn, greeting)
	require.NoError(t, err)
	require.Equal(t, "hi", string(greeting))
	return conn
}

func freeze(ctx context.Context, _ *websocket.Conn) { <-ctx.Done() }

func TestAWriteLargerThanTheServersLimitComesBackWhole(t *testing.T) {
	conn := open(t, func(ctx context.Context, socket *websocket.Conn) {
		for _, data, err := socket.Read(ctx); err == nil; _, data, err = socket.Read(ctx) {
			_ = socket.Write(ctx, websocket.MessageBinary, data)
		}
	})
	sent, got := make([]byte, 5<<20+1), make([]byte, 5<<20+1)
	_, _ = rand.Read(sent)
	_, err := conn.Write(sent)
	require.NoError(t, err)
	_, err = io.ReadFull(conn, got)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(sent, got))
}

func TestPingsAreAnsweredWhileDataWaitsUnread(t *testing.T) {
	answered := make(chan error)
	open(t, func(ctx context.Context, socket *websocket.Conn) {
		socket.CloseRead(ctx)
		_ = socket.Write(ctx, websocket.MessageBinary, make([]byte, 4<<20))
		answered <- socket.Ping(ctx)
	})
	assert.NoError(t, <-answered)
}

func TestMoreThanTheBufferHoldsArrivesOnceItIsRead(t *testing.T) {
	conn := open(t, func(ctx context.Context, socket *websocket.Conn) {
		_ = socket.Write(ctx, websocket.MessageBinary, make([]byte, maxUnread+1<<20))
		_ = socket.Close(websocket.StatusNormalClosure, "")
	})
	in := conn.(*stream).in
	require.Eventually(t, func() bool { in.mu.Lock(); defer in.mu.Unlock(); return in.data.Len() >= maxUnread }, time.Minute, 10*time.Millisecond)
	n, err := io.Copy(io.Discard, conn)
	require.NoError(t, err)
	assert.EqualValues(t, maxUnread+1<<20, n)
}

func TestARefusalAfterTheUpgradeFailsTheDial(t *testing.T) {
	closeWith := func(code websocket.StatusCode) behaviour {
		return func(_ context.Context, socket *websocket.Conn) { _ = socket.Close(code, "") }
	}
	_, err := dial(t.Context(), t, 0, closeWith(websocket.StatusNormalClosure))
	assert.ErrorIs(t, err, ErrNoAnswer)
	_, err = dial(t.Context(), t, 50*time.Millisecond, freeze)
	assert.ErrorIs(t, err, ErrNoAnswer)

	_, err = dial(t.Context(), t, 0, closeWith(closeUnknownHost))
	assert.ErrorContains(t, err, "knows no such machine")
	for _, serversFault := range []behaviour{closeWith(4500), func(context.Context, *websocket.Conn) {}} {
		_, err = dial(t.Context(), t, 0, serversFault)
		require.Error(t, err)
		assert.NotErrorIs(t, err, ErrNoAnswer)
	}
}

func TestTheContextEndsTheWaitForAGreeting(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	_, err := dial(ctx, t, 0, func(ctx context.Context, _ *websocket.Conn) { cancel(); <-ctx.Done() })
	assert.ErrorIs(t, err, context.Canceled)
}

func TestCloseFreesCallsOnAFrozenLink(t *testing.T) {
	conn := open(t, freeze)
	freed := make(chan error)
	go func() { _, err := conn.Read(make([]byte, 1)); freed <- err }()
	go func() { _, err := conn.Write(make([]byte, 64<<20)); freed <- err }()
	time.Sleep(100 * time.Millisecond)
	require.NoError(t, conn.Close())
	assert.Error(t, <-freed)
	assert.Error(t, <-freed)
}

func TestDeadlinesInterruptBlockedCalls(t *testing.T) {
	conn := open(t, freeze)
	require.NoError(t, conn.SetDeadline(time.Now().Add(50*time.Millisecond)))
	_, readErr := conn.Read(make([]byte, 1))
	_, writeErr := conn.Write(make([]byte, 64<<20))
	assert.True(t, errors.Is(readErr, os.ErrDeadlineExceeded) && errors.Is(writeErr, os.ErrDeadlineExceeded), "%v; %v", readErr, writeErr)
}

func TestAServerMustProveItsName(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	otherName := server.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
	otherName.ServerName = "tunnel.invalid"
	for _, config := range []*tls.Config{nil, otherName} {
		_, err := Dialer{TLS: config}.Dial(t.Context(), "wss://"+server.Listener.Addr().String())
		require.ErrorAs(t, err, new(*tls.CertificateVerificationError))
	}
}
