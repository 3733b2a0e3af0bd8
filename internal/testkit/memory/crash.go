package memory

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// OrphanTimeout is how long a machine outlives its owner, once no job spares it.
const OrphanTimeout = 10 * time.Minute

var errKilled = errors.New("the client has been killed")

// life is the client's. While it is dead, nothing that it does has any effect.
type life struct {
	mu     sync.Mutex
	dead   bool
	fuse   int // effects until its death; 0: never
	cancel context.CancelFunc
}

// err is nil for a live client, and for a nil life.
func (l *life) err() error {
	if l == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.dead {
		return errKilled
	}
	return nil
}

// act goes before each change to a machine or a store.
func (l *life) act() error {
	if l == nil {
		return nil
	}
	l.mu.Lock()
	if l.fuse--; l.fuse == 0 {
		l.dead = true
		l.cancel()
	}
	l.mu.Unlock()
	return l.err()
}

func (l *life) set(dead bool, fuse int, cancel context.CancelFunc) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dead, l.fuse, l.cancel = dead, fuse, cancel
}

// Kill runs work as a client that gets KILL just before its nth change to a machine or a store, or after d if that is sooner.
func (r Rig) Kill(ctx context.Context, n int, d time.Duration, work func(context.Context)) (killed bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	client := r.Cloud.client
	client.set(false, n, cancel)
	timer := time.AfterFunc(d, func() {
		client.set(true, 0, cancel)
		cancel()
	})
	work(ctx)
	timer.Stop()
	killed = client.err() != nil
	client.set(false, 0, nil)
	r.Cloud.orphanAll()
	return killed
}

func (c *Cloud) orphanAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range c.machines {
		if m.entry.Owner != "" {
			m.entry.Owner = "dead"
		}
		if !m.entry.Released && !m.watched {
			m.watched = true
			go m.watchOwner()
		}
	}
}

// watchOwner is the watchdog's part.
func (m *Machine) watchOwner() {
	for heard := time.Now(); time.Since(heard) < OrphanTimeout; {
		select {
		case <-m.life.Done():
			return
		case <-time.After(time.Minute):
		}
		m.locked(func() {
			if m.entry.Owner == liveOwner || len(m.sparing) > 0 {
				heard = time.Now()
			}
		})
	}
	m.end(errs.ErrCancelled)
}
