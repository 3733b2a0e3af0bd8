//go:build linux || darwin

package tree

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	// attempts is how often a file or folder that changes under the copy is read.
	attempts = 4
	// batch is how many entries of one folder go to a worker at a time.
	batch = 256
)

// Copy makes the new folder target a copy of source, with its modes, times,
// links, hard links and holes, and with its owners if the caller is root.
// Sockets and devices are left out. After an error, part of the copy is left.
//
// The source may be in use. A file that is rewritten while it is read is read
// again; unsteady lists those that never held still.
func Copy(ctx context.Context, source, target string) (unsteady []string, err error) {
	c := &copier{source: source, target: target, asRoot: os.Geteuid() == 0, linked: map[identity]string{}}
	err = c.run(ctx, func() error { return c.entry("") })
	for tries := attempts; err == nil && len(c.gone) > 0 && tries > 1; tries-- {
		err = c.run(ctx, c.replaceGone)
	}
	if err != nil {
		return nil, err
	}
	for _, path := range c.gone {
		c.unsteady = append(c.unsteady, path[1:])
	}
	// Last and deepest first, since a new entry changes a folder's time, and its mode may forbid one.
	for _, folder := range slices.Backward(c.folders) {
		if err := c.finish(target+folder.path, &folder.stat); err != nil {
			return nil, err
		}
	}
	return c.unsteady, nil
}

// Paths in a copier are relative to both roots, and empty or led by a slash.
type copier struct {
	ctx            context.Context
	group          *errgroup.Group
	source, target string
	asRoot         bool
	noReflinks     atomic.Bool

	mu       sync.Mutex
	folders  []folder
	unsteady []string
	gone     []string // folders that vanished while they were copied

	linking sync.Mutex
	linked  map[identity]string
}

type folder struct {
	path string
	stat unix.Stat_t
}

// identity includes the time, since a busy source uses its inode numbers again.
type identity struct {
	device, inode uint64
	modified      unix.Timespec
}

// errVanished says that an entry was removed or replaced after it was listed.
var errVanished = errors.New("removed during the copy")

// run returns once work is done, and all that it has shared.
func (c *copier) run(ctx context.Context, work func() error) error {
	c.group, c.ctx = errgroup.WithContext(ctx)
	c.group.SetLimit(min(max(runtime.GOMAXPROCS(0), 4), 16))
	c.group.Go(work)
	return c.group.Wait()
}

// replaceGone drops the partial copies of vanished folders, and copies what is
// new beside them: a checkpoint's folder is renamed once it is whole.
func (c *copier) replaceGone() error {
	gone, parents := map[string]bool{}, map[string]bool{}
	for _, path := range c.gone {
		if err := os.RemoveAll(c.target + path); err != nil {
			return err
		}
		gone[path], parents[parent(path)] = true, true
	}
	dropped := func(path string) bool {
		for path != "" && !gone[path] {
			path = parent(path)
		}
		return path != ""
	}
	c.gone = nil
	c.folders = slices.DeleteFunc(c.folders, func(f folder) bool { return dropped(f.path) })
	c.unsteady = slices.DeleteFunc(c.unsteady, func(name string) bool { return dropped("/" + name) })
	maps.DeleteFunc(c.linked, func(_ identity, path string) bool { return dropped(path) })
	for path := range parents {
		if dropped(path) {
			continue
		}
		names, err := list(c.target + path)
		if err == nil {
			err = c.fill(path, copied(nil, names, nil), attempts)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func parent(path string) string { return path[:strings.LastIndexByte(path, '/')] }

// share gives work to an idle worker, or else does it.
func (c *copier) share(work func() error) error {
	if c.group.TryGo(work) {
		return nil
	}
	return work()
}

func (c *copier) entry(path string) error {
	if c.ctx.Err() != nil {
		return context.Cause(c.ctx)
	}
	var stat unix.Stat_t
	if err := unix.Lstat(c.source+path, &stat); err != nil {
		return readError(c.source+path, err)
	}
	target := c.target + path
	var err error
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return c.file(path, &stat)
	case unix.S_IFDIR:
		if err := os.Mkdir(target, 0o700); err != nil {
			return err
		}
		c.mu.Lock()
		c.folders = append(c.folders, folder{path, stat})
		c.mu.Unlock()
		return c.share(func() error { return c.fill(path, nil, attempts) })
	case unix.S_IFLNK:
		var points string
		if points, err = os.Readlink(c.source + path); err != nil {
			return readError(c.source+path, err)
		}
		err = os.Symlink(points, target)
	case unix.S_IFIFO:
		err = pathError("mkfifo", target, unix.Mkfifo(target, 0o600))
	default:
		return nil
	}
	if err != nil {
		return err
	}
	return c.finish(target, &stat)
}

// fill copies the entries of a folder that are not in done. If one has
// vanished it lists the folder again: a program that keeps only its newest
// checkpoint has written another by then.
func (c *copier) fill(path string, done map[string]bool, tries int) error {
	names, err := list(c.source + path)
	if errors.Is(err, errVanished) && path != "" {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.gone = append(c.gone, path)
		return nil
	}
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return done[name] })

	var mu sync.Mutex
	var vanished []string
	pending := (len(names) + batch - 1) / batch
	for part := range slices.Chunk(names, batch) {
		work := func() error {
			gone, err := c.entries(path, part)
			mu.Lock()
			vanished = append(vanished, gone...)
			pending--
			again := pending == 0 && len(vanished) > 0 && tries > 1
			mu.Unlock()
			if err != nil || !again {
				return err
			}
			return c.fill(path, copied(done, names, vanished), tries-1)
		}
		if err := c.share(work); err != nil {
			return err
		}
	}
	return nil
}

func (c *copier) entries(path string, names []string) (vanished []string, err error) {
	for _, name := range names {
		if err := c.entry(path + "/" + name); errors.Is(err, errVanished) {
			vanished = append(vanished, name)
		} else if err != nil {
			return nil, err
		}
	}
	return vanished, nil
}

func copied(done map[string]bool, tried, vanished []string) map[string]bool {
	if done == nil {
		done = map[string]bool{}
	}
	for _, name := range tried {
		done[name] = true
	}
	for _, name := range vanished {
		delete(done, name)
	}
	return done
}

func list(path string) ([]string, error) {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, readError(path, err)
	}
	defer func() { _ = dir.Close() }()
	names, err := dir.Readdirnames(-1)
	return names, readError(path, err)
}

// finish gives target the owner, mode and times in stat.
func (c *copier) finish(target string, stat *unix.Stat_t) error {
	if c.asRoot && (stat.Uid != 0 || stat.Gid != 0) {
		_ = unix.Lchown(target, int(stat.Uid), int(stat.Gid)) // root in a container may not
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFLNK {
		if err := unix.Chmod(target, uint32(stat.Mode)&0o7777); err != nil { //nolint:unconvert // 16 bits on macOS
			return pathError("chmod", target, err)
		}
	}
	times := []unix.Timespec{stat.Atim, stat.Mtim}
	return pathError("set the times of", target, unix.UtimesNanoAt(unix.AT_FDCWD, target, times, unix.AT_SYMLINK_NOFOLLOW))
}

func readError(path string, err error) error {
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return errVanished
	}
	return pathError("read", path, err)
}

func pathError(op, path string, err error) error {
	if err == nil || errors.As(err, new(*fs.PathError)) {
		return err
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}
