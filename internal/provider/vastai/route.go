package vastai

import (
	"bufio"
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/wait"
)

// headStart is how long a silent direct port is waited for before the proxy, which is slower, is tried too.
const headStart = 3 * time.Second

// proxy is Vast.ai's own way to an instance that also lists a direct port.
type proxy struct {
	addr   string
	needed bool // the last connection went through it
}

// proxies holds them by instance.
type proxies struct {
	mu    sync.Mutex
	known map[string]proxy
}

// update returns the proxy as change leaves it.
func (p *proxies) update(instance string, change func(*proxy)) proxy {
	p.mu.Lock()
	defer p.mu.Unlock()
	found := p.known[instance]
	change(&found)
	p.known[instance] = found
	return found
}

func (p *proxies) get(instance string) proxy {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.known[instance]
}

func (p *proxies) forget(instance string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.known, instance)
}

type dialFunc = func(context.Context) (net.Conn, error)

// dialEither connects by the direct port, or else by the proxy.
func dialEither(ctx context.Context, direct dialFunc, proxyAddr string) (_ net.Conn, proxied bool, _ error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type attempt struct {
		conn    net.Conn
		proxied bool
		err     error
	}
	attempts, directFailed, decided := make(chan attempt), make(chan struct{}), make(chan struct{})
	defer close(decided)
	try := func(dial dialFunc, proxied bool) {
		conn, err := awaitGreeting(ctx, dial)
		select {
		case attempts <- attempt{conn, proxied, err}:
		case <-decided:
			if err == nil {
				_ = conn.Close()
			}
		}
	}
	go try(direct, false)
	go try(func(ctx context.Context) (net.Conn, error) {
		wait.Sleep(ctx, headStart, directFailed)
		return new(net.Dialer).DialContext(ctx, "tcp", proxyAddr)
	}, true)

	var directErr, proxyErr error
	for range 2 {
		switch a := <-attempts; {
		case a.err == nil:
			return a.conn, a.proxied, nil
		case a.proxied:
			proxyErr = a.err
		default:
			directErr = a.err
			close(directFailed)
		}
	}
	return nil, false, errs.Errorf("%w; by the proxy %s: %w", directErr, proxyAddr, proxyErr)
}

// awaitGreeting returns once sshd has spoken, since Docker accepts connections to a port with nothing behind it.
func awaitGreeting(ctx context.Context, dial dialFunc) (net.Conn, error) {
	conn, err := dial(ctx)
	if err != nil {
		return nil, err
	}
	keep := context.AfterFunc(ctx, func() { _ = conn.Close() })
	reader := bufio.NewReader(conn)
	_, err = reader.Peek(1)
	if !keep() {
		return nil, ctx.Err()
	}
	if err != nil {
		return nil, errors.Join(errs.Errorf("sshd does not answer: %w", err), conn.Close())
	}
	return peeked{conn, reader}, nil
}

type peeked struct {
	net.Conn
	reader *bufio.Reader
}

func (p peeked) Read(b []byte) (int, error) { return p.reader.Read(b) }
