package checkpoint

import (
	"context"
	"time"

	"github.com/gpudev-go/gpudev/internal/remote/filesync"
)

// storage keeps a run's generations, and moves their files from and to one machine.
type storage interface {
	// load returns the newest generation, which is empty if there is none, and those of its saves whose copies are still whole.
	// The answer may be as old as maxAge, unless a draft has been used since.
	load(ctx context.Context, maxAge time.Duration) (newest generation, intact saves, _ error)
	// draft starts the generation after last, which load has just returned.
	draft(last generation) draft
	// tidy finishes what adding the newest generation may have left undone.
	tidy(ctx context.Context, newest generation) error
	// putAside keeps files that may be cut off beside the newest generation.
	putAside(ctx context.Context, files []filesync.File) error

	// send gives the machine the newest generation. errSpoilt says that load now finds fewer saves intact.
	send(ctx context.Context, newest generation, mirror bool) error
	// restamp records the times and inodes that the newest generation's files have got there.
	restamp(ctx context.Context, newest generation) error
	clear(ctx context.Context) error

	names() names
}

// draft is a generation in the making. Its files are those that it has fetched, and the last generation's.
type draft interface {
	fetch(ctx context.Context, files []filesync.File) (changed []string, _ error)
	// read returns a small file's text.
	read(ctx context.Context, file filesync.File) (string, error)
	// commit makes a generation of these saves count, and drops the older ones.
	commit(ctx context.Context, content saves) error
	// close keeps what has been fetched for the next draft, unless that is of no use.
	close()
}

// names are what messages call the checkpoint on the machine, the place of its copies, the newest generation and the saves beside it.
type names struct{ checkpoint, home, view, aside string }

// unverified is the folder beside a checkpoint's for the saves that a command's end may have cut off.
func unverified(checkpoint, runID string) string { return checkpoint + ".unverified-" + runID }
