// Package relay is a TCP relay on loopback that behaves like a distant, slow
// or failing link. It models neither packet loss nor slow start.
package relay

import (
	"context"
	"net"
	"sync"
	"testing"
	"time"
)

// Config describes a link. The zero value adds nothing.
type Config struct {
	RoundTrip     time.Duration
	BitsPerSecond int64 // each way, shared by all connections; 0: no limit
}

// Relay forwards connections from Addr to one upstream address.
type Relay struct {
	Addr string

	upstream string
	listener net.Listener
	ctx      context.Context
	cancel   context.CancelFunc
	running  sync.WaitGroup

	mu       sync.Mutex
	config   Config
	busy     [2]time.Time // when each direction's bottleneck will be free
	conns    map[*conn]struct{}
	accepted int
	bytes    int64
	refusing bool
	thawed   chan struct{} // nil unless frozen
	triggers []trigger
}

type trigger struct {
	at  int64
	act func()
}

// Start runs a relay until the test ends.
func Start(t testing.TB, upstream string, config Config) *Relay {
	t.Helper()
	r, err := Listen(upstream, config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.Close)
	return r
}

// Listen runs a relay until Close is called.
func Listen(upstream string, config Config) (*Relay, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	r := &Relay{Addr: listener.Addr().String(), upstream: upstream, listener: listener, config: config, conns: map[*conn]struct{}{}}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	r.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			r.running.Go(func() { r.serve(client) })
		}
	})
	return r, nil
}

// Close ends every connection, and waits.
func (r *Relay) Close() {
	r.cancel()
	_ = r.listener.Close()
	r.running.Wait()
}

// Cut closes the present connections, losing what is in flight. New ones work.
func (r *Relay) Cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for c := range r.conns {
		c.cut()
	}
}

// Refuse says whether new connections are closed at once.
func (r *Relay) Refuse(refuse bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.refusing = refuse
}

// Freeze silently holds all traffic, of new connections too, until Thaw.
func (r *Relay) Freeze() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.thawed == nil {
		r.thawed = make(chan struct{})
	}
}

// Thaw lets held traffic go on.
func (r *Relay) Thaw() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.thawed != nil {
		close(r.thawed)
		r.thawed = nil
	}
}

// Forget silences the present connections for good, as a NAT that lost its table does. New ones work.
func (r *Relay) Forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for c := range r.conns {
		c.forgotten.Store(true)
	}
}

// SetRate changes BitsPerSecond.
func (r *Relay) SetRate(bitsPerSecond int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.config.BitsPerSecond = bitsPerSecond
}

// SetRoundTrip changes RoundTrip.
func (r *Relay) SetRoundTrip(roundTrip time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.config.RoundTrip = roundTrip
}

// After calls act once, when n more bytes have been delivered, counting both
// directions: r.After(1000, r.Cut). The returned function withdraws it.
func (r *Relay) After(n int64, act func()) (withdraw func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var once sync.Once
	r.triggers = append(r.triggers, trigger{r.bytes + n, func() { once.Do(act) }})
	return func() { once.Do(func() {}) }
}

// Bytes is how much has been delivered, counting both directions.
func (r *Relay) Bytes() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.bytes
}

// Accepted is how many connections have been relayed.
func (r *Relay) Accepted() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.accepted
}
