package sshtarget

import (
	"context"
	"errors"
	"io"
	"net"
	"runtime"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
	"github.com/gpudev-go/gpudev/internal/ssh/sshkeys"
)

type dialFunc = func(context.Context) (net.Conn, error)

// throughHost gives each connection one of its own to the jump host, so that
// closing it frees blocked calls, and its keepalives cover the whole way.
func throughHost(jump provider.Access, keys *sshkeys.Ring, addr string) dialFunc {
	dialer := &sshconn.Dialer{Access: jump, Keys: keys}
	return func(ctx context.Context) (net.Conn, error) {
		client, err := dialer.Dial(ctx)
		if err != nil {
			return nil, errs.Errorf("jump host: %w", err)
		}
		conn, err := client.DialContext(ctx, "tcp", addr)
		if err != nil {
			_ = client.Close()
			return nil, errs.Errorf("from the jump host %s: %w", jump.Addr, err)
		}
		return jumpedConn{conn, client}, nil
	}
}

type jumpedConn struct {
	net.Conn
	client *ssh.Client
}

func (c jumpedConn) Close() error { return c.client.Close() }

func throughCommand(line string) dialFunc {
	if runtime.GOOS != "windows" && !strings.HasPrefix(line, "exec ") {
		line = "exec " + line // as ssh does, so that the process to end is the proxy itself
	}
	return func(context.Context) (net.Conn, error) {
		ctx, kill := context.WithCancel(context.Background())
		near, far := net.Pipe()
		conn := &commandConn{Conn: near, kill: kill, ended: make(chan struct{})}
		cmd := shellCommand(ctx, line)
		cmd.Stdout, cmd.Stderr = far, &conn.stderr
		stdin, err := cmd.StdinPipe()
		if err == nil {
			err = cmd.Start()
		}
		if err != nil {
			kill()
			return nil, errs.Errorf("start ProxyCommand: %w", err)
		}
		go func() {
			_, _ = io.Copy(stdin, far)
			_ = stdin.Close()
		}()
		go func() {
			conn.exit = cmd.Wait()
			close(conn.ended)
			_ = far.Close()
		}()
		return conn, nil
	}
}

type commandConn struct {
	net.Conn
	kill   context.CancelFunc
	ended  chan struct{}
	exit   error // set, like stderr, before ended is closed
	stderr head
}

func (c *commandConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	return n, c.explain(err)
}

func (c *commandConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	return n, c.explain(err)
}

func (c *commandConn) explain(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrClosedPipe) {
		if <-c.ended; c.exit != nil {
			return errs.Errorf("ProxyCommand: %w: %s", c.exit, strings.TrimSpace(string(c.stderr)))
		}
	}
	return err
}

func (c *commandConn) Close() error {
	c.kill()
	err := c.Conn.Close()
	<-c.ended
	return err
}

// head keeps the first KiB of what is written to it.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	*h = append(*h, p[:min(len(p), 1<<10-len(*h))]...)
	return len(p), nil
}
