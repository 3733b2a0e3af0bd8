// Package sandbox chooses among the providers' offers, reserves a machine, and
// sees to it that the machine is released.
//
// A Sandbox is a handle on one machine, in three parts: its record (what is
// known of it), its link (SSH) and its lease (who owns it, and its release).
// A part knows nothing of the others; the methods of Sandbox join them.
//
// Locks are taken in this order: the journal's for the deadline, the limits', lease.watchdogMu,
// record.writeMu, the journal's for the entry, and last one mu, of a part or of the Manager. Nothing blocks under a mu.
package sandbox

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// Sandbox is the engine of a gpudev.Sandbox, whose comments are the contract of its methods.
type Sandbox struct {
	id      string
	manager *Manager
	backend *backend // nil for a machine from Connect
	onEvent event.Listener
	private atomic.Bool // lent to a driver, so that Get must not hand it out

	record *record
	link   *link
	lease  *lease

	wrapOnce sync.Once
	wrapper  Wrapper

	watchOnce sync.Once
	recheck   chan struct{} // wakes the watcher
	news      chan struct{} // wakes the caller that connects
}

func (m *Manager) newSandbox(b *backend, entry journal.Entry, journaled bool) *Sandbox {
	s := &Sandbox{
		id: entry.ID, manager: m, backend: b,
		record: newRecord(entry, m.logger), link: newLink(), lease: newLease(),
		recheck: make(chan struct{}, 1), news: make(chan struct{}, 1),
	}
	if journaled {
		s.record.journal = m.journal
	}
	if entry.Released {
		s.lease.stop(entry.End.Failure)
		s.lease.endOnce.Do(func() { close(s.lease.released) })
		s.lease.closeDone()
	}
	return s
}

// ID returns the reservation's id.
func (s *Sandbox) ID() string { return s.id }

// Wrapper is the API's handle on a Sandbox.
type Wrapper interface{ ID() string }

// Wrapper returns the first one that was ever offered.
func (s *Sandbox) Wrapper(offered Wrapper) Wrapper {
	s.wrapOnce.Do(func() { s.wrapper = offered })
	return s.wrapper
}

// State returns what was last seen of the sandbox.
func (s *Sandbox) State() State { return s.record.state() }

// Done is closed once the release is confirmed or overdue, or the handle is let go.
func (s *Sandbox) Done() <-chan struct{} {
	s.startWatching()
	return s.lease.done
}

// Err is nil while the sandbox lives, and then says why it ended.
func (s *Sandbox) Err() error { return context.Cause(s.lease.life) }

// external reports whether this is the user's own machine, from Connect, which nothing ever ends.
func (s *Sandbox) external() bool { return s.backend == nil }

// alive ends when the client gives up on its background work.
func (s *Sandbox) alive() context.Context { return s.manager.group.Alive() }

func (s *Sandbox) emit(news event.Event) {
	entry := s.record.snapshot()
	news.Time = time.Now()
	news.SandboxID, news.SandboxName, news.Elapsed = s.id, entry.Name, max(entry.Clock(news.Time).Sub(entry.CreatedAt), 0)
	s.manager.group.Post(news, s.onEvent)
}
