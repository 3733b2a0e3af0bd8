package sshconn

import (
	"context"
	"errors"
	"io"
	"sync"

	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// Program is what a session runs: a line for the login shell, or a subsystem.
type Program struct {
	Line      string
	Subsystem string
	Terminal  *Terminal
}

// Terminal describes a pseudo-terminal.
type Terminal struct {
	Name          string // $TERM
	Columns, Rows int
}

// Exit is how a session's process ended.
type Exit struct {
	Code   int
	Signal string // without "SIG"
}

// Session is a running program. Its streams go through pipes, so that Abort
// frees a blocked call even when the link is frozen. The caller must call
// Abort or Close in the end.
type Session struct {
	// Stdout and Stderr share one window, so both must be read. They end with
	// io.EOF only if they are whole, and else with ErrConnectionLost.
	Stdout, Stderr io.Reader
	Stdin          io.WriteCloser

	conn           *Conn
	channel        ssh.Channel
	stdout, stderr *io.PipeWriter
	stdin          *io.PipeReader

	exited chan struct{}
	exit   Exit
	closed chan struct{}
	broken error // set before closed, if the channel went with its connection

	abortOnce sync.Once
	aborted   chan struct{}
	cause     error
	unhook    func() bool
}

// Open starts a program. The server's reply to a Line is not waited for, which
// saves a round trip.
func (p *Pool) Open(ctx context.Context, lane Lane, effort Effort, program Program) (session *Session, err error) {
	err = p.withConn(ctx, lane, effort, func(conn *Conn) (err error) {
		session, err = conn.open(ctx, program)
		return err
	})
	return session, err
}

// Open starts a program on this connection, for Config.Verify.
func (c *Conn) Open(ctx context.Context, program Program) (*Session, error) {
	c.pool.mu.Lock()
	c.channels++
	c.pool.mu.Unlock()
	return c.open(ctx, program)
}

func (c *Conn) open(ctx context.Context, program Program) (*Session, error) {
	return await(ctx, c.pool, func() (*Session, error) {
		channel, requests, err := c.client.OpenChannel("session", nil)
		if err != nil {
			defer c.release()
			if refusal, ok := errors.AsType[*ssh.OpenChannelError](err); ok {
				c.noteRefusal()
				return nil, c.lost(errs.Errorf("%w: %s", errSessionRefused, refusal.Message))
			}
			c.wire.fail(err)
			return nil, c.lostError()
		}
		session := c.newSession(channel, requests)
		if err := session.start(program); err != nil {
			session.Close()
			return nil, err
		}
		return session, nil
	}, (*Session).Close)
}

func (c *Conn) newSession(channel ssh.Channel, requests <-chan *ssh.Request) *Session {
	s := &Session{conn: c, channel: channel, exited: make(chan struct{}), closed: make(chan struct{}), aborted: make(chan struct{})}
	s.Stdout, s.stdout = io.Pipe()
	s.Stderr, s.stderr = io.Pipe()
	s.stdin, s.Stdin = io.Pipe()
	s.unhook = context.AfterFunc(c.pool.ctx, func() { s.abort(ErrClosed) })
	c.pool.Go(func() { s.serve(requests) })
	c.pool.Go(func() { s.receive(s.stdout, channel) })
	c.pool.Go(func() { s.receive(s.stderr, channel.Stderr()) })
	c.pool.Go(s.send)
	return s
}

func (s *Session) start(program Program) error {
	if t := program.Terminal; t != nil {
		if err := s.ask("pty-req", "a terminal", ssh.Marshal(struct {
			Name                         string
			Columns, Rows, Width, Height uint32
			Modes                        string
		}{Name: t.Name, Columns: uint32(t.Columns), Rows: uint32(t.Rows), Modes: "\x00"})); err != nil {
			return err
		}
	}
	if program.Subsystem != "" {
		return s.ask("subsystem", program.Subsystem, ssh.Marshal(struct{ Name string }{program.Subsystem}))
	}
	if _, err := s.channel.SendRequest("exec", false, ssh.Marshal(struct{ Line string }{program.Line})); err != nil {
		return s.conn.lost(err)
	}
	return nil
}

func (s *Session) ask(request, what string, payload []byte) error {
	granted, err := s.channel.SendRequest(request, true, payload)
	if err != nil {
		return s.conn.lost(err)
	}
	if !granted {
		return errs.Unsupported("the SSH server at %s does not offer %s", s.conn.pool.addr, what)
	}
	return nil
}

func (s *Session) serve(requests <-chan *ssh.Request) {
	exited := false
	for request := range requests {
		if exit, ok := parseExit(request); ok && !exited {
			s.exit, exited = exit, true
			close(s.exited)
		}
		if request.WantReply {
			s.conn.pool.Go(func() { _ = request.Reply(false, nil) })
		}
	}
	s.broken = s.conn.lostError()
	if s.broken == nil && !exited {
		s.broken = s.conn.lost(errors.New("the session ended with no exit status"))
	}
	close(s.closed)
	_ = s.stdin.CloseWithError(s.broken)
	s.conn.release()
}

func parseExit(request *ssh.Request) (Exit, bool) {
	switch request.Type {
	case "exit-status":
		var status struct{ Code uint32 }
		err := ssh.Unmarshal(request.Payload, &status)
		return Exit{Code: int(status.Code)}, err == nil
	case "exit-signal":
		var signal struct {
			Name string
			Rest []byte `ssh:"rest"`
		}
		err := ssh.Unmarshal(request.Payload, &signal)
		return Exit{Code: -1, Signal: signal.Name}, err == nil
	}
	return Exit{}, false
}

var buffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

func pump(to io.Writer, from io.Reader) error {
	buffer := buffers.Get().(*[64 << 10]byte)
	defer buffers.Put(buffer)
	_, err := io.CopyBuffer(to, from, buffer[:])
	return err
}

func (s *Session) receive(to *io.PipeWriter, from io.Reader) {
	if pump(to, from) != nil {
		_ = pump(io.Discard, from) // or the window stays shut, and the program never ends
	}
	// A channel reads as ended when its connection dies, too.
	<-s.closed
	_ = to.CloseWithError(s.broken)
}

func (s *Session) send() {
	if pump(s.channel, s.stdin) == nil {
		_ = s.channel.CloseWrite()
		return
	}
	<-s.closed
}

// Wait returns once the process has ended, whoever still holds its output.
func (s *Session) Wait() (Exit, error) {
	var err error
	select {
	case <-s.exited:
	case <-s.closed:
		err = s.broken
	case <-s.aborted:
		err = s.cause
	}
	select {
	case <-s.exited:
		return s.exit, nil
	default:
		return Exit{}, err
	}
}

// Alive reports whether the process runs and can be reached, as far as is known.
func (s *Session) Alive() bool {
	select {
	case <-s.exited:
	case <-s.closed:
	case <-s.aborted:
	default:
		return s.conn.wire.failure() == nil
	}
	return false
}

// Resize changes the terminal's size. It can block until the connection ends.
func (s *Session) Resize(columns, rows int) {
	size := struct{ Columns, Rows, Width, Height uint32 }{Columns: uint32(columns), Rows: uint32(rows)}
	_, _ = s.channel.SendRequest("window-change", false, ssh.Marshal(size))
}

// Abort makes blocked and later calls fail with cause, and closes the channel.
// That signals nothing: the process only finds its streams closed.
func (s *Session) Abort(cause error) {
	s.unhook()
	s.abort(cause)
}

// Close is Abort, for a session that is no longer needed.
func (s *Session) Close() { s.Abort(io.ErrClosedPipe) }

func (s *Session) abort(cause error) {
	s.abortOnce.Do(func() {
		s.cause = cause
		close(s.aborted)
		_ = s.stdout.CloseWithError(cause)
		_ = s.stderr.CloseWithError(cause)
		_ = s.stdin.CloseWithError(cause)
		s.conn.pool.Go(func() { _ = s.channel.Close() })
	})
}
