package filesync

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

const localWorkers = 4

// localTree is a folder on this machine.
type localTree struct {
	unhashed
	root    string
	durable bool // files reach the disk before they replace others
}

// full does not clean the path, since ".." must start from where the root really is.
func (t *localTree) full(path string) string {
	if path == "." {
		return filepath.FromSlash(t.root)
	}
	return filepath.FromSlash(strings.TrimSuffix(t.root, "/") + "/" + path)
}

func localEntry(path string, info fs.FileInfo) *entry {
	e := newEntry(path, info)
	describeLocal(e, info)
	return e
}

func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ELOOP)
}

func (t *localTree) list(ctx context.Context, q query) (*listing, error) {
	l := newListing(time.Now().UnixNano())
	info, err := os.Stat(t.full("."))
	if isAbsent(err) {
		return l, nil
	} else if err != nil {
		return nil, err
	}
	if l.root = localEntry(".", info); l.root.kind != folder {
		return l, nil
	}
	real, err := filepath.EvalSymlinks(t.full("."))
	if err != nil {
		return nil, err
	}
	l.real = filepath.ToSlash(real)
	if q.only != "" {
		return l, t.listOnly(l, q.only)
	}

	var mu sync.Mutex
	return l, each(ctx, localWorkers, q.folders, func(_ context.Context, dir string) error {
		infos, err := readFolder(t.full(dir))
		mu.Lock()
		defer mu.Unlock()
		switch {
		case errors.Is(err, fs.ErrPermission):
			l.denied[dir] = true
			return nil
		case isAbsent(err):
			return nil
		case err != nil:
			return err
		}
		l.listed(dir)
		return t.addAll(l, dir, infos)
	})
}

func readFolder(name string) ([]fs.FileInfo, error) {
	dir, err := openForReading(name)
	if err != nil {
		return nil, err
	}
	defer closeQuietly(dir)
	return dir.Readdir(-1)
}

func (t *localTree) listOnly(l *listing, only string) error {
	names := []string{only}
	children, _ := os.ReadDir(t.full(".")) // a folder can be writable and yet not readable
	for _, child := range children {
		if _, ok := parseTemp(child.Name()); ok {
			names = append(names, child.Name())
		}
	}
	var infos []fs.FileInfo
	for _, name := range names {
		if info, err := os.Lstat(t.full(name)); err == nil {
			infos = append(infos, info)
		} else if !isAbsent(err) {
			return err
		}
	}
	return t.addAll(l, ".", infos)
}

func (t *localTree) addAll(l *listing, dir string, infos []fs.FileInfo) error {
	for _, info := range infos {
		e := localEntry(join(dir, info.Name()), info)
		if e.kind == symlink {
			text, err := os.Readlink(t.full(e.path))
			if isAbsent(err) {
				continue
			} else if err != nil {
				return err
			}
			e.link = filepath.ToSlash(text)
		}
		if err := l.add(e); err != nil {
			return err
		}
	}
	return nil
}

func (t *localTree) stat(_ context.Context, paths []string) (map[string]*entry, error) {
	found := map[string]*entry{}
	for _, path := range paths {
		if info, err := os.Stat(t.full(path)); err == nil {
			found[path] = localEntry(path, info)
		}
	}
	return found, nil
}

func (t *localTree) realPaths(_ context.Context, paths []string) ([]string, error) {
	reals := make([]string, len(paths))
	for i, path := range paths {
		real, _ := filepath.EvalSymlinks(t.full(path))
		reals[i] = filepath.ToSlash(real)
	}
	return reals, nil
}

// openForReading does not wait for a writer if the file has become a pipe.
func openForReading(name string) (*os.File, error) {
	return os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

func (t *localTree) readFiles(ctx context.Context, files []*entry) ([]content, error) {
	return t.readInto(ctx, files, new(arena))
}

func (t *localTree) readInto(ctx context.Context, files []*entry, memory *arena) ([]content, error) {
	memory.reset(files)
	contents := make([]content, len(files))
	for i, e := range files {
		var err error
		if contents[i], err = t.readFile(e, memory.take(e.size)); err != nil && !isAbsent(err) {
			return nil, err
		}
	}
	return contents, ctx.Err()
}

func (t *localTree) readFile(e *entry, data []byte) (content, error) {
	file, err := openForReading(t.full(e.path))
	if err != nil {
		return content{}, err
	}
	defer closeQuietly(file)
	n, err := file.ReadAt(data, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return content{}, err
	}
	info, err := file.Stat()
	if err != nil {
		return content{}, err
	}
	return content{data: data, whole: n == len(data), after: localEntry(e.path, info).stamp}, nil
}

func (t *localTree) readRange(ctx context.Context, path string, part span) (io.ReadCloser, error) {
	file, err := openForReading(t.full(path))
	if err != nil {
		return nil, err
	}
	return &localRange{ctx, io.NewSectionReader(file, part.offset, part.length), file}, nil
}

type localRange struct {
	ctx  context.Context
	data io.Reader
	io.Closer
}

func (r *localRange) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.data.Read(p)
}
