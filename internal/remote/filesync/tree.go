package filesync

import (
	"context"
	"crypto/sha256"
	"io"
	"io/fs"
	"maps"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// tree is a folder on one machine. Paths are relative to it.
type tree interface {
	reader
	writer
}

type reader interface {
	list(ctx context.Context, q query) (*listing, error)
	// stat follows links, and leaves out what it cannot reach.
	stat(ctx context.Context, paths []string) (map[string]*entry, error)
	// realPaths gives absolute paths without links. For a path that leads nowhere, any string will do.
	realPaths(ctx context.Context, paths []string) ([]string, error)
	// readFiles reads small files, each up to its listed size.
	readFiles(ctx context.Context, files []*entry) ([]content, error)
	readRange(ctx context.Context, path string, part span) (io.ReadCloser, error)
	// hashFiles and hashBlocks leave out what the machine cannot hash by itself.
	hashFiles(ctx context.Context, files []*entry) (map[string]digest, error)
	hashBlocks(ctx context.Context, path string, size, block int64) ([]digest, error)
}

type writer interface {
	apply(ctx context.Context, steps []step) error
	// put writes files and links whole or not at all, and then gives folders,
	// parents listed first, their modes and times. It returns the new files' stamps, if it knows them.
	put(ctx context.Context, files []payload, folders []*entry) (map[string]*entry, error)
	// writeRange writes into a file that exists.
	writeRange(ctx context.Context, path string, part span, data io.Reader) error
}

type digest = [sha256.Size]byte

type span struct{ offset, length int64 }

// content is one reading of a small file.
type content struct {
	data  []byte
	whole bool  // false if the file is gone or has shrunk
	after stamp // once it was read
}

// payload is a small file or a link on its way.
type payload struct {
	*entry
	temp  string
	data  []byte
	isNew bool // nothing had its name when the destination was listed
}

type action uint8

const (
	makeRoot action = iota
	makeFolder
	createFile // empty and private
	removeFile // no error if it is absent
	removeFolder
	setMode
	setTime
	rename
)

type step struct {
	action action
	path   string
	to     string
	perm   fs.FileMode
	mtime  int64
}

// finishFolders gives folders their times and modes, children first, since a mode may bar the way in.
func finishFolders(folders []*entry) []step {
	var times, modes []step
	for i := range folders {
		f := folders[len(folders)-1-i]
		times = append(times, step{action: setTime, path: f.path, mtime: f.mtime})
		modes = append(modes, step{action: setMode, path: f.path, perm: f.perm})
	}
	return append(times, modes...)
}

// query asks for the root, and if that is a folder, for what some folders hold.
type query struct {
	folders []string
	// deep allows a tree to list subfolders too, but none whose name matches a glob in prune.
	deep  bool
	prune []string
	// apart names subfolders, none within another, that a deep listing may walk at the same time as the rest.
	apart []string
	// only replaces the above. It asks for this one name in the root, and the temporary files there.
	only string
	// writers says when to look for open files, if the tree can do so in the same round trip.
	writers survey
}

type listing struct {
	root    *entry              // with links followed
	real    string              // the root's real path, if it is a folder
	now     int64               // the machine's clock, before it listed anything
	folders map[string][]*entry // a folder that does not exist has no key
	denied  map[string]bool
	count   int
	raced   bool // something vanished under the walk, which may have missed its new name

	open     openFiles
	surveyed bool // open includes a survey from after the walk
}

func newListing(now int64) *listing {
	return &listing{root: &entry{path: "."}, now: now, folders: map[string][]*entry{}, denied: map[string]bool{}, open: openFiles{}}
}

// listed notes that all that a folder holds is, or will be, in the listing.
func (l *listing) listed(dir string) {
	if _, ok := l.folders[dir]; !ok {
		l.folders[dir] = nil
	}
}

func (l *listing) add(e *entry) error {
	if err := checkPath(e.path); err != nil {
		return err
	}
	if e.size < 0 || len(e.link) > maxPath {
		return errs.Errorf("%w: about %q", errProtocol, e.path)
	}
	if l.count++; l.count > maxEntries {
		return errTooMany
	}
	dir := parent(e.path)
	l.folders[dir] = append(l.folders[dir], e)
	return nil
}

// extend lists those of q's folders that are not listed yet.
func (l *listing) extend(ctx context.Context, from reader, q query) error {
	var missing []string
	for _, dir := range q.folders {
		if _, ok := l.folders[dir]; !ok && !l.denied[dir] {
			missing = append(missing, dir)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	q.folders = missing
	more, err := from.list(ctx, q)
	if err != nil {
		return err
	}
	if more.root.kind != folder {
		return ErrChanged
	}
	if l.count += more.count; l.count > maxEntries {
		return errTooMany
	}
	maps.Copy(l.folders, more.folders)
	maps.Copy(l.denied, more.denied)
	l.raced, l.surveyed = l.raced || more.raced, false
	return nil
}

func errDenied(dir string) error {
	return errs.Errorf("folder %q: %w", dir, fs.ErrPermission).Hint("change its mode, or exclude it")
}
