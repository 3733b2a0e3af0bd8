package checkpoint

import (
	"context"
	"errors"
	"slices"

	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
)

var errSpoilt = errors.New("a copy is damaged")

// Restore sends the newest generation, and reports whether it holds more than logs.
// With mirror, the machine is left with nothing else.
func (c *Copier) Restore(ctx context.Context, mirror bool) (restored bool, _ error) {
	newest, intact, err := c.storage.load(ctx, 0)
	if err != nil {
		return false, err
	}
	if lost := len(newest.saves) - len(intact); lost > 0 {
		c.notify(event.New(event.Warning, "%d of its saves are not restored: their copies in %s have been changed or removed", lost, c.storage.names().home))
		next := c.storage.draft(newest)
		err := next.commit(ctx, intact)
		if next.close(); err != nil {
			return false, err
		}
		return c.Restore(ctx, mirror)
	}
	if len(newest.saves) == 0 {
		return false, nil
	}
	// Logs alone are no reason to delete what came with the code.
	restored = slices.ContainsFunc(newest.saves.files(), func(file filesync.File) bool { return !file.Log })
	if err := c.storage.send(ctx, newest, mirror && restored); errors.Is(err, errSpoilt) {
		return c.Restore(ctx, mirror)
	} else if err != nil {
		return false, err
	}

	// The files have new inodes there, and must not be taken for new saves.
	listing, err := c.folder.List(ctx)
	if err != nil {
		return false, err
	}
	c.restoredAt = listing.Now
	sent := versions(listing.Files)
	for _, s := range newest.saves {
		for i, file := range s.files {
			if now, found := sent[file.Path]; found && file.Link == "" && now.size == file.Size {
				s.files[i].Modified, s.files[i].Inode = now.modified, now.inode
			}
		}
	}
	return restored, c.storage.restamp(ctx, newest)
}

// Clear empties the machine's folder, for when it holds nothing whole.
func (c *Copier) Clear(ctx context.Context) error { return c.storage.clear(ctx) }

// WholeSaves leaves out of paths each save that has one of the spoilt paths.
func WholeSaves(paths, spoilt []string) []string {
	lost := map[string]bool{}
	for _, path := range spoilt {
		lost[saveOf(path)] = true
	}
	return slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return lost[saveOf(path)] })
}
