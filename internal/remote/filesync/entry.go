package filesync

import (
	"errors"
	"io/fs"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// Limits on a tree, whichever side lists it.
const (
	maxEntries = 2_000_000
	maxDepth   = 200
	maxPath    = 4096
)

var (
	errProtocol = errors.New("the sandbox sent a malformed answer")
	errTooMany  = errs.Invalid("more than %d files and folders; exclude some, or copy the folder in parts", maxEntries)
)

type kind uint8

const (
	absent kind = iota
	regular
	folder
	symlink
	special
)

// entry is one name in a tree.
type entry struct {
	path string // slash-separated and relative to the root, which is "."
	link string // a symlink's text
	stamp
	perm fs.FileMode
	kind kind
}

// stamp changes when a file does. Times are Unix nanoseconds. Over SFTP, mtime
// has whole seconds, and ctime and inode are zero.
type stamp struct {
	size, mtime, ctime int64
	inode              uint64
}

func newEntry(path string, info fs.FileInfo) *entry {
	e := &entry{path: path, perm: info.Mode().Perm(), kind: special}
	e.mtime = info.ModTime().UnixNano()
	switch info.Mode().Type() {
	case 0:
		e.kind, e.size = regular, info.Size()
	case fs.ModeDir:
		e.kind = folder
	case fs.ModeSymlink:
		e.kind = symlink
	}
	return e
}

const (
	second = int64(time.Second)
	// clockTick bounds the step of the clock from which file times are taken.
	clockTick = 20 * time.Millisecond
)

func (s stamp) changedAt() int64 {
	if s.ctime != 0 {
		return s.ctime
	}
	return s.mtime
}

// fresh reports whether a file changed so shortly before now that it could
// change again and keep this stamp.
func (s stamp) fresh(now int64) bool {
	// One long write sets the time as it begins: allow it 2 ns a byte.
	margin := int64(clockTick) + 2*min(s.size, 2<<30)
	if s.changedAt()%second == 0 {
		margin += 3 * second
	}
	return s.changedAt() > now-margin
}

// grewFrom reports whether the file may be the earlier one, appended to.
func (s stamp) grewFrom(earlier stamp) bool {
	return s.inode == earlier.inode && s.size > earlier.size
}

// sameTime compares a source's time with its copy's, as finely as the copy's side keeps it.
func sameTime(original, copied int64) bool {
	if copied%second == 0 {
		return time.Unix(0, original).Unix() == copied/second
	}
	return max(original-copied, copied-original) < int64(time.Microsecond)
}

func join(dir, name string) string {
	if dir == "." {
		return name
	}
	return dir + "/" + name
}

// split is the inverse of join. Unlike package path, it cleans nothing.
func split(path string) (dir, name string) {
	i := strings.LastIndexByte(path, '/')
	if i < 0 {
		return ".", path
	}
	return path[:i], path[i+1:]
}

func parent(path string) string {
	dir, _ := split(path)
	return dir
}

func depth(path string) int {
	if path == "." {
		return 0
	}
	return strings.Count(path, "/") + 1
}

// within returns path relative to root, if it is root or lies in it. Both are absolute and clean.
func within(root, path string) (string, bool) {
	if path == root {
		return ".", true
	}
	return strings.CutPrefix(path, strings.TrimSuffix(root, "/")+"/")
}

// checkPath refuses a listed path that could lead out of its tree, or that passes the limits.
func checkPath(path string) error {
	if len(path) > maxPath || depth(path) > maxDepth {
		return errs.Invalid("%.100q… is longer than %d bytes or deeper than %d folders; exclude it", path, maxPath, maxDepth)
	}
	for name := range strings.SplitSeq(path, "/") {
		if name == "" || name == "." || name == ".." || strings.ContainsRune(name, 0) {
			return errs.Errorf("%w: it lists the path %q", errProtocol, path)
		}
	}
	return nil
}
