package sshconn

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// DialContext connects to addr as the machine sees it. ctx bounds the dial only.
func (p *Pool) DialContext(ctx context.Context, network, addr string) (net.Conn, error) {
	switch network {
	case "tcp", "tcp4", "tcp6":
		host, service, err := net.SplitHostPort(addr)
		if err != nil {
			return nil, errs.Invalid("%w", err).Hint("write host:port, as in localhost:6006")
		}
		port, err := net.DefaultResolver.LookupPort(ctx, network, service)
		if err != nil {
			return nil, errs.Invalid("the port of %q: %w", addr, err)
		}
		if host == "" {
			host = "localhost"
		}
		addr = net.JoinHostPort(host, fmt.Sprint(port))
	case "unix":
	default:
		return nil, errs.Unsupported("SSH carries tcp and unix connections, not %q", network)
	}
	var forwarded net.Conn
	err := p.withConn(ctx, forwarding, Persist, func(conn *Conn) (err error) {
		forwarded, err = await(ctx, p, func() (net.Conn, error) { return conn.forward(network, addr) }, func(late net.Conn) { _ = late.Close() })
		return err
	})
	return forwarded, err
}

func (c *Conn) forward(network, addr string) (net.Conn, error) {
	channel, err := c.client.Dial(network, addr)
	if err != nil {
		c.release()
		if refusal, ok := errors.AsType[*ssh.OpenChannelError](err); ok {
			if refusal.Reason == ssh.Prohibited {
				return nil, errs.Unsupported("the SSH server does not forward to %s (see AllowTcpForwarding)", addr)
			}
			return nil, errs.Errorf("dial %s inside: %s", addr, strings.ToLower(refusal.Message))
		}
		c.wire.fail(err)
		return nil, c.lostError()
	}
	f := &forwarded{conn: c, channel: channel, sent: make(chan struct{})}
	var received, toSend net.Conn
	f.Conn, received = net.Pipe()
	f.out, toSend = net.Pipe()
	f.unhook = context.AfterFunc(c.pool.ctx, func() {
		_ = received.Close()
		_ = toSend.Close()
	})
	c.pool.Go(func() {
		if pump(received, channel) == nil {
			f.broken = c.lostError()
		}
		_ = received.Close()
	})
	c.pool.Go(func() {
		defer close(f.sent)
		_ = pump(channel, toSend)
		_ = toSend.Close()
		if half, ok := channel.(interface{ CloseWrite() error }); ok {
			_ = half.CloseWrite()
		}
	})
	return f, nil
}

// forwarded adds the deadlines that a channel lacks, with a pipe each way.
type forwarded struct {
	net.Conn // the reading half
	out      net.Conn
	conn     *Conn
	channel  net.Conn
	sent     chan struct{}
	broken   error // set before the reading half ends
	unhook   func() bool
	once     sync.Once
}

func (f *forwarded) Read(p []byte) (int, error) {
	n, err := f.Conn.Read(p)
	if errors.Is(err, io.EOF) {
		if f.conn.pool.ctx.Err() != nil {
			return n, ErrClosed
		}
		if f.broken != nil {
			return n, f.broken
		}
	}
	return n, err
}

func (f *forwarded) Write(p []byte) (int, error)        { return f.out.Write(p) }
func (f *forwarded) CloseWrite() error                  { return f.out.Close() }
func (f *forwarded) LocalAddr() net.Addr                { return f.channel.LocalAddr() }
func (f *forwarded) RemoteAddr() net.Addr               { return f.channel.RemoteAddr() }
func (f *forwarded) SetWriteDeadline(t time.Time) error { return f.out.SetWriteDeadline(t) }

func (f *forwarded) SetDeadline(t time.Time) error {
	_ = f.out.SetWriteDeadline(t) // fails after CloseWrite, when it no longer matters
	return f.SetReadDeadline(t)
}

func (f *forwarded) Close() error {
	f.once.Do(func() {
		f.unhook()
		_ = f.Conn.Close()
		_ = f.out.Close()
		f.conn.pool.Go(func() {
			select { // as on a socket, what was written still goes out
			case <-f.sent:
			case <-time.After(time.Minute):
			}
			_ = f.channel.Close()
			f.conn.release()
		})
	})
	return nil
}
