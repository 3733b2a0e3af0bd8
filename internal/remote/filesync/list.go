package filesync

import (
	"context"
	"errors"
	"io/fs"
)

// File is one version of a file or link in a folder.
type File struct {
	Path string // slash-separated, relative to the folder
	Link string // a link's text, which stays inside the folder; "": a regular file
	Size int64
	// Modified is the mtime in Unix nanoseconds, by the machine's clock, and rounded down where only seconds are known.
	Modified int64
	// Changed is the latest moment at which the file may have last changed. It
	// follows the ctime, which Fetch moves too, so it is no part of the version.
	Changed int64
	Inode   uint64 // 0: unknown
	Mode    fs.FileMode
	Open    bool // some process has it open for writing
	Log     bool // set by the caller, for Fetch: if it has grown since, its first Size bytes will do
}

// Listing is what a folder held.
type Listing struct {
	Now     int64  // the machine's clock before the walk; what changed later has Changed >= Now
	Files   []File // sorted by Path; no folders
	Skipped []Skip
}

// List describes the files and links in a folder of the sandbox.
func (s *Syncer) List(ctx context.Context, remote string, options Options) (Listing, error) {
	return Listing{}, errors.ErrUnsupported
}
