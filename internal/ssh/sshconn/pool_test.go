package sshconn

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/ssh/sshkeys"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/relay"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

func TestMain(m *testing.M) {
	testkit.Parallel(8)
	goleak.VerifyTestMain(m)
}

func start(t *testing.T, onLost func()) (*Pool, *relay.Relay) {
	server := sshd.Start(t, sshd.Config{})
	link := relay.Start(t, server.Addr, relay.Config{})
	pool := New(Config{Access: server.Access(link.Addr), Keys: sshkeys.NewRing([]ssh.Signer{server.Key}, ""), OnLost: onLost})
	t.Cleanup(pool.Close)
	return pool, link
}

func TestLanesShareNoConnectionAndUseAESGCM(t *testing.T) {
	t.Parallel()
	pool, link := start(t, nil)
	for _, lane := range []Lane{Interactive, Bulk, Interactive, Bulk} {
		session, err := pool.Open(t.Context(), lane, Persist, Program{Line: "cat"})
		require.NoError(t, err)
		assert.Equal(t, lane, session.conn.lane)
		assert.Equal(t, ssh.CipherAES128GCM, session.conn.client.Conn.(ssh.AlgorithmsConnMetadata).Algorithms().Read.Cipher)
	}
	assert.Equal(t, 2, link.Accepted())
}

func TestAFrozenLinkFailsSessionsAndHandshakes(t *testing.T) {
	t.Parallel()
	var losses atomic.Int32
	pool, link := start(t, func() { losses.Add(1) })
	t.Cleanup(Shorten(link.Addr, 2*time.Second))
	session, err := pool.Open(t.Context(), Interactive, Persist, Program{Line: "cat"})
	require.NoError(t, err)
	link.Freeze()
	go func() { // writes that only fill a buffer are no sign of life
		for _, err := session.Stdin.Write([]byte("x")); err == nil; _, err = session.Stdin.Write([]byte("x")) {
			time.Sleep(50 * time.Millisecond)
		}
	}()
	_, err = io.ReadAll(session.Stdout)
	assert.ErrorIs(t, err, errs.ErrConnectionLost)
	_, err = pool.Open(t.Context(), Interactive, Persist, Program{Line: "cat"})
	assert.ErrorIs(t, err, errSilent)
	assert.EqualValues(t, 1, losses.Load())

	link.Thaw()
	_, err = pool.Open(t.Context(), Interactive, Persist, Program{Line: "cat"})
	assert.NoError(t, err)
}

func TestADialThatNothingAnswersIsNotRepeated(t *testing.T) {
	t.Parallel()
	var dials atomic.Int32
	access := provider.Access{Addr: "silent", Dial: func(ctx context.Context) (net.Conn, error) {
		dials.Add(1)
		<-ctx.Done()
		return nil, ctx.Err()
	}}
	t.Cleanup(Shorten(access.Addr, time.Second))
	pool := New(Config{Access: access, Keys: sshkeys.NewRing([]ssh.Signer{}, "")})
	t.Cleanup(pool.Close)
	_, err := pool.Open(t.Context(), Interactive, Persist, Program{Line: "cat"})
	assert.ErrorIs(t, err, errs.ErrConnectionLost)
	assert.NotErrorIs(t, err, context.DeadlineExceeded, "the caller's context has not ended")
	assert.EqualValues(t, 1, dials.Load())
}

func TestAForwardedConnectionHasDeadlinesAndHalfCloses(t *testing.T) {
	t.Parallel()
	pool, _ := start(t, nil)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() {
		if conn, err := listener.Accept(); err == nil {
			question, _ := io.ReadAll(conn)
			_, _ = conn.Write(append(question, " pong"...))
			_ = conn.Close()
		}
	}()
	conn, err := pool.DialContext(t.Context(), "tcp", listener.Addr().String())
	require.NoError(t, err)
	require.NoError(t, conn.SetReadDeadline(time.Now()))
	_, err = conn.Read(make([]byte, 1))
	assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.NoError(t, conn.SetDeadline(time.Time{}))
	_, err = io.WriteString(conn, "ping")
	require.NoError(t, errors.Join(err, conn.(interface{ CloseWrite() error }).CloseWrite()))
	answer, err := io.ReadAll(conn)
	require.NoError(t, errors.Join(err, conn.Close(), listener.Close()))
	assert.Equal(t, "ping pong", string(answer))

	_, err = pool.DialContext(t.Context(), "tcp", listener.Addr().String())
	assert.ErrorContains(t, err, "refused")
	assert.NotErrorIs(t, err, errs.ErrConnectionLost)
	_, err = pool.DialContext(t.Context(), "udp", listener.Addr().String())
	assert.ErrorIs(t, err, errors.ErrUnsupported)
	_, err = pool.DialContext(t.Context(), "tcp", "6006")
	assert.ErrorIs(t, err, errs.ErrInvalid)
}
