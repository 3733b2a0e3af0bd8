package filesync

import (
	"context"
	"errors"
	"io/fs"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

const (
	// maxWalks bounds how often List starts again because something vanished.
	maxWalks = 3
	// An mtime further ahead than this was set on purpose, and says nothing of a writer.
	farAhead = int64(time.Minute)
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
	Now     int64    // the machine's clock before the walk; what changed later has Changed >= Now
	Files   []File   // sorted by Path; no folders
	Folders []string // parents first
	Skipped []Skip
}

// List describes the files and links that Download would copy from a folder of the
// sandbox, and also links that dangle inside it. What vanishes meanwhile is no error.
func (s *Syncer) List(ctx context.Context, remote string, options Options) (result Listing, err error) {
	if err := errors.Join(CheckPath("remote", remote), options.check()); err != nil {
		return result, err
	}
	err = s.newTransfer(options).persist(ctx, remote, func(there place, v *visit) error {
		for walks := 1; ; walks++ {
			found, err := v.walk(ctx, there, options)
			// A folder that went may live on under a name that the walk missed. One that came back can look unreadable.
			raced := errors.Is(err, fs.ErrPermission) || err == nil && (found.listing.raced || len(found.gone) > 0)
			if raced && walks < maxWalks {
				continue
			}
			if err == nil {
				result = found.describe()
			}
			return err
		}
	})
	return result, err
}

// walk scans a folder between two surveys of writers. The second finds an open file whose folder was renamed after the first.
func (v *visit) walk(ctx context.Context, there place, options Options) (_ *scan, err error) {
	s := newScan(there.at(there.path), options, true, place{system: runtime.GOOS})
	s.writers, s.keepDangling = beforeAndAfter, true
	before, now := openFiles{}, int64(0)
	if !v.gnu {
		if now, err = v.writers(ctx, before); err != nil {
			return nil, err
		}
	}
	if err := s.run(ctx); err != nil {
		return nil, err
	}
	if s.listing.root.kind == absent {
		return nil, &fs.PathError{Op: "read", Path: there.path, Err: fs.ErrNotExist}
	} else if s.listing.root.kind != folder {
		return nil, errs.Invalid("%s is not a folder", there.path)
	}
	if !v.gnu {
		s.listing.now, s.listing.open = now, before
	}
	return s, s.listing.finishSurvey(ctx, there)
}

func (s *scan) describe() Listing {
	// Files get their times from a clock that lags by up to a tick.
	result := Listing{Now: s.listing.now - int64(clockTick), Skipped: s.skipped}
	for _, e := range s.entries {
		if e.kind != folder {
			result.Files = append(result.Files, File{
				Path: e.path, Link: e.link, Size: e.size, Modified: e.mtime, Changed: e.changedBy(s.listing.now),
				Inode: e.inode, Mode: e.perm, Open: e.kind == regular && s.listing.open[s.realPath(e.path)],
			})
		} else {
			result.Folders = append(result.Folders, e.path)
		}
	}
	slices.SortFunc(result.Files, func(a, b File) int { return strings.Compare(a.Path, b.Path) })
	return result
}

// changedBy is the latest moment at which the file may have last changed.
func (s stamp) changedBy(now int64) int64 {
	latest := s.changedAt()
	if s.mtime <= now+farAhead {
		latest = max(latest, s.mtime)
	}
	if latest%second == 0 {
		latest += second
	}
	return latest
}
