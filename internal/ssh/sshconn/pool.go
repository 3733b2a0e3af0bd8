// Package sshconn keeps SSH connections to one machine: it dials as many as the
// work needs within sshd's limits, notices the dead ones, and replaces them.
package sshconn

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/ssh/sshkeys"
)

// Lane is a set of connections. A transfer would starve a command on a shared one.
type Lane int

// The lanes.
const (
	Interactive Lane = iota
	Bulk
	forwarding
	laneCount
)

const (
	sessionsPerConnection = 10 // sshd's MaxSessions
	dialsAtOnce           = 9  // sshd's MaxStartups drops some from the tenth on
	idleLifetime          = time.Minute
)

var errRetired = errors.New("idle")

// Config describes a Pool.
type Config struct {
	Access provider.Access
	Keys   *sshkeys.Ring
	Logger *slog.Logger
	// Verify, if set, must pass before a new connection is used.
	Verify func(ctx context.Context, conn *Conn) error
	// OnLost, if set, is told of each connection that dies. It must not block.
	OnLost func()
}

// Pool is safe for concurrent use.
type Pool struct {
	config Config
	addr   string
	dialer *Dialer
	ctx    context.Context
	cancel context.CancelCauseFunc

	tasksMu sync.RWMutex
	tasks   sync.WaitGroup

	mu      sync.Mutex
	lanes   [laneCount]lane
	dialing int
	proven  bool          // the last dial worked, so several at once are worth it
	changed chan struct{} // closed and replaced when a waiter should look again
}

type lane struct {
	conns            []*Conn
	waiting, dialing int
	failures         int
	lastFailure      error
}

// Conn is one connection of a pool.
type Conn struct {
	pool   *Pool
	lane   Lane
	client *ssh.Client
	wire   *wire

	// The pool's mutex guards these.
	channels     int
	idleSince    time.Time
	refusedAt    int // how many channels it had when it last refused one more
	refusedUntil time.Time
}

// New touches no network.
func New(config Config) *Pool {
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	return &Pool{
		config: config, addr: config.Access.Addr, dialer: &Dialer{Access: config.Access, Keys: config.Keys},
		ctx: ctx, cancel: cancel, changed: make(chan struct{}),
	}
}

// Context ends, with ErrClosed as its cause, when the pool is closed.
func (p *Pool) Context() context.Context { return p.ctx }

// Go runs task in a goroutine that Close waits for. It must end with Context.
func (p *Pool) Go(task func()) {
	p.tasksMu.RLock()
	defer p.tasksMu.RUnlock()
	if p.ctx.Err() != nil {
		go task()
		return
	}
	p.tasks.Go(task)
}

// Close ends every connection, and so frees every blocked call.
func (p *Pool) Close() {
	p.tasksMu.Lock()
	p.cancel(ErrClosed)
	p.tasksMu.Unlock()
	p.tasks.Wait()
}

// Effort says how hard a call tries to get a connection.
type Effort int

// The efforts.
const (
	Persist  Effort = iota // dial, and again for some seconds if that fails
	DialOnce               // dial if need be
	NoDial                 // use only room that is there
)

var errNoRoom = errors.New("no connection has room")

// withConn calls use with room for one channel, which use must see released,
// until it succeeds or the effort is spent. Nothing has run when it fails.
func (p *Pool) withConn(ctx context.Context, name Lane, effort Effort, use func(*Conn) error) error {
	var giveUp time.Time
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		conn, err := p.acquire(ctx, name, effort)
		if err == nil {
			if err = use(conn); err == nil {
				return nil
			}
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if giveUp.IsZero() {
			giveUp = time.Now().Add(timingFor(p.addr).redial)
		}
		retry := effort == Persist || effort == DialOnce && errors.Is(err, errSessionRefused)
		if !retry || !Transient(err) || time.Now().After(giveUp) || errors.Is(err, errSilent) && conn == nil {
			return err
		}
		if err := p.Sleep(ctx, pause/2+rand.N(pause)); err != nil {
			return err
		}
	}
}

// Sleep fails if ctx ends or the pool is closed first.
func (p *Pool) Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-p.ctx.Done():
		return ErrClosed
	}
}

func (p *Pool) acquire(ctx context.Context, name Lane, effort Effort) (*Conn, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	l := &p.lanes[name]
	l.waiting++
	defer func() { l.waiting-- }()
	for failures := l.failures; ; {
		if p.ctx.Err() != nil {
			return nil, ErrClosed
		}
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		if i := slices.IndexFunc(l.conns, (*Conn).hasRoom); i >= 0 {
			l.conns[i].channels++
			return l.conns[i], nil
		}
		if effort == NoDial {
			return nil, errNoRoom
		}
		if l.failures != failures {
			return nil, l.lastFailure
		}
		for l.dialing == 0 && p.dialing < dialsAtOnce ||
			p.proven && name != forwarding && l.dialing*sessionsPerConnection < l.waiting && p.dialing < dialsAtOnce {
			l.dialing++
			p.dialing++
			p.Go(func() { p.connect(name) })
		}
		changed := p.changed
		p.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		case <-p.ctx.Done():
		}
		p.mu.Lock()
	}
}

func (c *Conn) hasRoom() bool {
	switch {
	case c.wire.failure() != nil:
		return false
	case c.lane == forwarding:
		return true
	case time.Now().Before(c.refusedUntil):
		return c.channels < c.refusedAt
	}
	return c.channels < sessionsPerConnection
}

func (p *Pool) announce() {
	close(p.changed)
	p.changed = make(chan struct{})
}

func (p *Pool) connect(name Lane) {
	conn, err := p.dial(name)
	p.config.Logger.Debug("ssh dial", "address", p.addr, "lane", int(name), "error", err)
	p.mu.Lock()
	defer p.mu.Unlock()
	l := &p.lanes[name]
	l.dialing--
	p.dialing--
	if p.proven = err == nil; p.proven {
		conn.idleSince = time.Now()
		l.conns = append(slices.DeleteFunc(l.conns, func(c *Conn) bool { return c.wire.failure() != nil }), conn)
	} else {
		l.failures++
		l.lastFailure = err
	}
	p.announce()
}

func (p *Pool) dial(name Lane) (*Conn, error) {
	client, link, err := p.dialer.dial(p.ctx)
	if err != nil {
		return nil, err
	}
	conn := &Conn{pool: p, lane: name, client: client, wire: link}
	p.Go(conn.watch)
	if p.config.Verify != nil {
		ctx, cancel := context.WithTimeoutCause(p.ctx, 2*timingFor(p.addr).handshake, errSilent)
		defer cancel()
		if err := p.config.Verify(ctx, conn); err != nil {
			link.fail(errRetired)
			return nil, lost(p.addr+" did not prove to be this sandbox", err)
		}
	}
	return conn, nil
}

func (c *Conn) watch() {
	p := c.pool
	stop := context.AfterFunc(p.ctx, func() { c.wire.fail(ErrClosed) })
	c.keepAlive()
	stop()
	_ = c.client.Wait()
	if cause := c.wire.failure(); p.ctx.Err() == nil && !errors.Is(cause, errRetired) {
		p.config.Logger.Debug("ssh connection lost", "address", p.addr, "error", cause)
		if p.config.OnLost != nil {
			p.config.OnLost()
		}
	}
}

// lostError is nil while the connection lives.
func (c *Conn) lostError() error {
	if cause := c.wire.failure(); cause != nil {
		return c.lost(cause)
	}
	return nil
}

func (c *Conn) release() {
	c.pool.mu.Lock()
	defer c.pool.mu.Unlock()
	c.channels--
	c.idleSince = time.Now()
	c.pool.announce()
}

// noteRefusal lowers the limit for a while only: sshd also refuses a session
// when it has not yet cleared away one that ended.
func (c *Conn) noteRefusal() {
	c.pool.mu.Lock()
	defer c.pool.mu.Unlock()
	c.refusedAt, c.refusedUntil = c.channels-1, time.Now().Add(time.Second)
}

// retireIfIdle gives back what a burst left over, and keeps a lane's first connection.
func (p *Pool) retireIfIdle(c *Conn) {
	p.mu.Lock()
	l := &p.lanes[c.lane]
	i := slices.Index(l.conns, c)
	idle := i > 0 && c.channels == 0 && time.Since(c.idleSince) > idleLifetime && l.conns[0].wire.failure() == nil
	if idle {
		l.conns = slices.Delete(l.conns, i, i+1)
	}
	p.mu.Unlock()
	if idle {
		c.wire.fail(errRetired)
	}
}

// await is for the calls of x/crypto/ssh, which take no context. If ctx ends
// first, a late success is handed to discard.
func await[T any](ctx context.Context, p *Pool, call func() (T, error), discard func(T)) (T, error) {
	type result struct {
		value T
		err   error
	}
	results := make(chan result)
	p.Go(func() {
		value, err := call()
		select {
		case results <- result{value, err}:
		case <-ctx.Done():
			if err == nil {
				discard(value)
			}
		}
	})
	select {
	case r := <-results:
		return r.value, r.err
	case <-ctx.Done():
		var none T
		return none, context.Cause(ctx)
	}
}
