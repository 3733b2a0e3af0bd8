package gpudev

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// reapEvery keeps a sweep's many reservations from each asking after every detached sandbox.
const reapEvery = time.Minute

// Reap ends the sandboxes in this state folder's journal whose owner is dead,
// whose time is up, or whose release was never confirmed, and returns them.
// Until its time is up it spares one that is detached, has OrphanTimeout off,
// or has a [Job] that nobody has waited for. That much also runs behind
// Reserve. Called directly, it first collects the runs that have ended with
// nobody attached: it fetches their outputs and releases their sandboxes.
//
// A release that is not confirmed is [ErrUnconfirmed], beside the others' Info.
func (c *Client) Reap(ctx context.Context) ([]Info, error) {
	ctx, exit, err := c.enter(ctx)
	if err != nil {
		return nil, err
	}
	defer exit()
	collected, collectErr := c.collectRuns(ctx)
	reaped, err := c.reapAll(ctx)
	return append(collected, reaped...), errors.Join(collectErr, err)
}

func (c *Client) reapAll(ctx context.Context) ([]Info, error) {
	defer c.journal.Prune()
	return c.reap(ctx, func(journal.Entry) bool { return true })
}

func (c *Client) reap(ctx context.Context, wanted func(journal.Entry) bool) ([]Info, error) {
	entries, journalErr := c.journal.Live()
	reaped, err := gather(entries, func(entry journal.Entry) ([]Info, error) {
		if !wanted(entry) || entry.End == nil && !overdue(entry, time.Now()) && c.journal.Alive(entry.Owner) {
			return nil, nil
		}
		s, err := c.handle(entry)
		if s == nil {
			return nil, err
		}
		if ended, err := s.reap(ctx); !ended {
			return nil, err
		}
		return []Info{s.Info()}, nil
	})
	return reaped, errors.Join(journalErr, err)
}

func (s *Sandbox) reap(ctx context.Context) (ended bool, err error) {
	// Asked before the entry is read again, since an owner may detach and then exit.
	orphaned := !s.isOwned() && !s.client.journal.Alive(s.snapshot().Owner)
	asking, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	// This ends it if it is overdue or has stopped, and learns of an extension if not.
	if err = s.refresh(asking); errors.Is(err, provider.ErrElsewhere) {
		return false, nil
	}
	switch entry := s.snapshot(); {
	case s.followEnd():
	case orphaned && !entry.Spared && len(entry.Jobs) == 0:
		s.end(fmt.Errorf("%w: the process that owned it is gone", ErrCancelled))
	case s.Err() == nil:
		return false, s.named(err)
	}
	err = s.awaitRelease(ctx)
	return err == nil, err
}

// reapBehind reaps in the background. It waits only for a dead owner's hold on disk.
func (c *Client) reapBehind(ctx context.Context, disk string) {
	if disk != "" {
		c.freeDisk(ctx, disk)
	}
	c.mu.Lock()
	due := time.Since(c.reapedAt) > reapEvery && (c.reaping == nil || isClosed(c.reaping))
	reaping := make(chan struct{})
	if due {
		c.reapedAt, c.reaping = time.Now(), reaping
	}
	c.mu.Unlock()
	if !due {
		return
	}
	c.spawn(func() {
		defer close(reaping)
		if _, err := c.reapAll(c.alive); err != nil {
			c.logger.Warn("could not reap", "error", err)
		}
	})
}

// freeDisk finishes the release of sandboxes that still hold a disk of this name.
func (c *Client) freeDisk(ctx context.Context, name string) {
	if _, err := c.reap(ctx, func(entry journal.Entry) bool { return entry.Disk == name }); err != nil {
		c.logger.Warn("could not reap the holder of a disk", "disk", name, "error", err)
	}
}
