package sandbox

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// reapEvery keeps a sweep's many reservations from each asking after every detached sandbox.
const reapEvery = time.Minute

// Reap ends the sandboxes whose owner is dead, whose time is up, or whose release was never confirmed.
func (m *Manager) Reap(ctx context.Context) ([]State, error) {
	defer m.journal.Prune(m.BeforePrune)
	return m.reap(ctx, func(journal.Entry) bool { return true })
}

func (m *Manager) reap(ctx context.Context, wanted func(journal.Entry) bool) ([]State, error) {
	entries, journalErr := m.journal.Live()
	reaped, err := wait.Gather(entries, func(entry journal.Entry) ([]State, error) {
		if !wanted(entry) || entry.End == nil && !entry.Overdue(time.Now()) && m.journal.Alive(entry.Owner) {
			return nil, nil
		}
		s, err := m.handle(entry)
		if s == nil {
			return nil, err
		}
		if ended, err := s.reap(ctx); !ended {
			return nil, err
		}
		return []State{s.State()}, nil
	})
	return reaped, errors.Join(journalErr, err)
}

func (s *Sandbox) reap(ctx context.Context) (ended bool, err error) {
	// Asked before the entry is read again, since an owner may detach and then exit.
	owner := s.record.snapshot().Owner
	orphaned := !s.Owned() && !s.manager.journal.Alive(owner)
	asking, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	// This ends it if it is overdue or has stopped, and learns of an extension if not.
	if err = s.Refresh(asking); errors.Is(err, provider.ErrElsewhere) {
		return false, nil
	}
	entry := s.record.snapshot()
	orphaned = orphaned && entry.Owner == owner // a resumed sweep may have adopted it meanwhile
	switch {
	case s.followEnd():
	case orphaned && endsWithOwner(entry):
		s.end(errs.Errorf("%w: the process that owned it is gone", errs.ErrCancelled))
	case orphaned && err == nil && lateToBoot(entry, time.Now()) && slices.Contains([]provider.Status{provider.Pending, provider.Preparing}, s.State().Status()):
		s.end(errs.Errorf("%w: it had not started within {Spec.ReadyTimeout}", errs.ErrTimeout))
	case s.Err() == nil:
		return false, err
	}
	err = s.awaitRelease(ctx)
	return err == nil, err
}

func endsWithOwner(entry journal.Entry) bool { return !entry.Spared && len(entry.Jobs) == 0 }

// lateToBoot is true of a machine that is billed, and whose time to start has passed with no login.
func lateToBoot(entry journal.Entry, now time.Time) bool {
	if entry.ReadyBy.IsZero() || entry.StartedAt.IsZero() {
		return false
	}
	// Counted from the bill's start, since a detached request may have queued for long.
	return now.Sub(entry.StartedAt) > entry.ReadyBy.Sub(entry.CreatedAt)
}

// reapInBackground waits only for a dead owner's hold on disk.
func (m *Manager) reapInBackground(ctx context.Context, disk string) {
	if disk != "" {
		m.freeDisk(ctx, disk)
	}
	m.mu.Lock()
	due := time.Since(m.reapedAt) > reapEvery && (m.reaping == nil || wait.IsClosed(m.reaping))
	reaping := make(chan struct{})
	if due {
		m.reapedAt, m.reaping = time.Now(), reaping
	}
	m.mu.Unlock()
	if !due {
		return
	}
	m.group.Go(func() {
		defer close(reaping)
		if _, err := m.Reap(m.group.Alive()); err != nil {
			m.logger.Warn("could not reap", "error", err)
		}
	})
}

// freeDisk finishes the release of sandboxes that still hold a disk of this name.
func (m *Manager) freeDisk(ctx context.Context, name string) {
	if _, err := m.reap(ctx, func(entry journal.Entry) bool { return entry.Disk == name }); err != nil {
		m.logger.Warn("could not reap the holder of a disk", "disk", name, "error", err)
	}
}
