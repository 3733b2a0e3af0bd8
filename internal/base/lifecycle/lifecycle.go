// Package lifecycle owns a client's calls, its background work and its event
// queue, and ends them in order.
package lifecycle

import (
	"context"
	"errors"
	"sync"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/wait"
)

// ErrClosed is the cause that Shutdown gives.
var ErrClosed error = errs.Errorf("%w: the client is closed", errs.ErrInvalid).Hint("make a new one with New")

// Group is all that one client has going on.
type Group struct {
	events *eventQueue

	accepting, alive         context.Context
	stopAccepting, stopAlive context.CancelCauseFunc
	calls, background        sync.WaitGroup

	mu     sync.Mutex
	sealed bool // no more goroutines may start
}

// New starts nothing.
func New(listener event.Listener) *Group {
	g := &Group{events: newEventQueue(listener)}
	g.accepting, g.stopAccepting = context.WithCancelCause(context.Background())
	g.alive, g.stopAlive = context.WithCancelCause(context.Background())
	return g
}

// Enter admits a call that Shutdown must interrupt and wait for.
func (g *Group) Enter(ctx context.Context) (_ context.Context, exit func(), _ error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.accepting.Err() != nil {
		return nil, nil, ErrClosed
	}
	g.calls.Add(1)
	ctx, cancel := wait.EndingWith(ctx, g.accepting)
	return ctx, func() {
		cancel()
		g.events.flush()
		g.calls.Done()
	}, nil
}

// Go runs work in a goroutine that Shutdown waits for. It is false if it is too late for that.
func (g *Group) Go(work func()) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.sealed {
		g.background.Go(work)
	}
	return !g.sealed
}

// Alive is the context of background work.
func (g *Group) Alive() context.Context { return g.alive }

// Post queues an event for the client's listener, and then for also. It never blocks.
func (g *Group) Post(news event.Event, also event.Listener) { g.events.post(news, also) }

// FlushEvents lets the events so far be printed before the caller's own next line.
func (g *Group) FlushEvents() { g.events.flush() }

// Shutdown is called once. In this order it:
//  1. refuses new calls, interrupts the others and waits for them;
//  2. calls release, which may still start background work;
//  3. ends Alive and waits for the background work;
//  4. calls free, for what that work was using;
//  5. delivers the last events.
func (g *Group) Shutdown(release, free func() error) error {
	g.mu.Lock()
	g.stopAccepting(ErrClosed)
	g.mu.Unlock()
	g.calls.Wait()

	err := release()

	g.mu.Lock()
	g.sealed = true
	g.mu.Unlock()
	g.stopAlive(ErrClosed)
	g.background.Wait()

	err = errors.Join(err, free())
	g.events.close()
	return err
}
