//go:build linux || darwin

package sshserver

import (
	"bytes"
	"errors"
	"io"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"
)

const (
	loginGrace  = 2 * time.Minute
	dialTimeout = 30 * time.Second
	acceptPause = 50 * time.Millisecond
)

// Config describes a server.
type Config struct {
	HostKey   ssh.Signer
	User      string // the only login name that is admitted
	Authorize func(ssh.PublicKey) bool

	Home  string   // where commands and relative SFTP paths start
	Shell string   // runs each command with -c
	Env   []string // the commands' whole environment, but for what SSH itself adds
	// Login makes a session without a command a login shell.
	Login bool
	// MaxSessions limits the sessions of one connection. 0: no limit.
	MaxSessions int
	// Spawn starts a process. The caller supplies it because a process that
	// adopts orphans must do all its waiting in one place.
	Spawn func(path string, argv []string, attr *syscall.ProcAttr) (pid int, exited <-chan syscall.WaitStatus, err error)
}

// OneOf returns a Config.Authorize that admits these keys, given in wire format.
func OneOf(keys [][]byte) func(ssh.PublicKey) bool {
	return func(key ssh.PublicKey) bool {
		offered := key.Marshal()
		return slices.ContainsFunc(keys, func(known []byte) bool { return bytes.Equal(known, offered) })
	}
}

// Server is a running server.
type Server struct {
	config   Config
	login    *ssh.ServerConfig
	listener net.Listener

	mu     sync.Mutex
	conns  map[net.Conn]struct{}
	closed bool
}

// Listen starts a server on a free port of the loopback address.
func Listen(config Config) (*Server, error) {
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &Server{config: config, listener: listener, conns: map[net.Conn]struct{}{}}
	s.login = &ssh.ServerConfig{
		ServerVersion: "SSH-2.0-gpudev",
		PublicKeyCallback: func(meta ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
			if meta.User() != config.User || !config.Authorize(key) {
				return nil, errors.New("unknown user or key")
			}
			return &ssh.Permissions{}, nil
		},
	}
	s.login.AddHostKey(config.HostKey)
	go Accept(listener, s.serve)
	return s, nil
}

// Accept gives each connection to serve, in a goroutine, until listener is closed.
func Accept(listener net.Listener, serve func(net.Conn)) {
	for {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			go serve(conn)
		case errors.Is(err, net.ErrClosed):
			return
		default:
			time.Sleep(acceptPause) // out of descriptors, for now
		}
	}
}

// Addr is the host:port on which the server listens.
func (s *Server) Addr() string { return s.listener.Addr().String() }

// DropConnections cuts every connection. Commands run on, and new connections are served.
func (s *Server) DropConnections() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for conn := range s.conns {
		_ = conn.Close()
	}
}

// Close stops listening and cuts every connection. It ends no process.
func (s *Server) Close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	_ = s.listener.Close()
	s.DropConnections()
}

func (s *Server) track(conn net.Conn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conns[conn] = struct{}{}
	return !s.closed
}

func (s *Server) forget(conn net.Conn) {
	_ = conn.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, conn)
}

func (s *Server) serve(conn net.Conn) {
	defer s.forget(conn)
	if !s.track(conn) {
		return
	}
	_ = conn.SetDeadline(time.Now().Add(loginGrace))
	_, channels, requests, err := ssh.NewServerConn(conn, s.login)
	if err != nil {
		return
	}
	_ = conn.SetDeadline(time.Time{})
	go ssh.DiscardRequests(requests) // a refusal is the answer that a keepalive expects

	var sessions atomic.Int64
	for asked := range channels {
		switch kind := asked.ChannelType(); {
		case kind == "direct-tcpip":
			go forward(asked)
		case kind != "session":
			_ = asked.Reject(ssh.UnknownChannelType, "unknown channel type")
		case s.config.MaxSessions > 0 && sessions.Load() >= int64(s.config.MaxSessions):
			_ = asked.Reject(ssh.ConnectionFailed, "open failed")
		default:
			sessions.Add(1)
			go func() {
				defer sessions.Add(-1)
				serveSession(&s.config, conn, asked)
			}()
		}
	}
}

func forward(asked ssh.NewChannel) {
	var target struct {
		Host       string
		Port       uint32
		OriginHost string
		OriginPort uint32
	}
	if err := ssh.Unmarshal(asked.ExtraData(), &target); err != nil {
		_ = asked.Reject(ssh.ConnectionFailed, "malformed request")
		return
	}
	conn, err := net.DialTimeout("tcp", net.JoinHostPort(target.Host, strconv.Itoa(int(target.Port))), dialTimeout)
	if err != nil {
		_ = asked.Reject(ssh.ConnectionFailed, err.Error())
		return
	}
	defer func() { _ = conn.Close() }()
	channel, requests, err := asked.Accept()
	if err != nil {
		return
	}
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		_, _ = io.Copy(conn, channel)
		_ = conn.(*net.TCPConn).CloseWrite()
	}()
	go func() {
		_, _ = io.Copy(channel, conn)
		_ = channel.CloseWrite()
		<-sent
		_ = channel.Close()
	}()
	ssh.DiscardRequests(requests)
	// What the client wrote before it closed is still delivered, unless nobody reads it.
	_ = conn.SetWriteDeadline(time.Now().Add(dialTimeout))
	<-sent
}
