package filesync

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

// Everything that a download writes goes through os.Root, which no name or link can lead out of.

// localWriters is for each batch, of which several run at once.
const localWriters = 2

func (t *localTree) inRoot(work func(root *os.Root) error) error {
	root, err := os.OpenRoot(t.full("."))
	if err != nil {
		return err
	}
	defer closeQuietly(root)
	return work(root)
}

func (t *localTree) apply(ctx context.Context, steps []step) error {
	if len(steps) == 0 {
		return nil
	}
	if steps[0].action == makeRoot {
		if err := os.MkdirAll(t.full("."), 0o777); err != nil {
			return err
		}
		steps = steps[1:]
	}
	return t.inRoot(func(root *os.Root) error {
		for _, s := range steps {
			if err := errors.Join(ctx.Err(), t.applyStep(root, s)); err != nil {
				return err
			}
		}
		return nil
	})
}

func (t *localTree) applyStep(root *os.Root, s step) error {
	switch s.action {
	case makeFolder:
		return root.MkdirAll(s.path, 0o700)
	case createFile:
		return root.WriteFile(s.path, nil, 0o600)
	case removeFile, removeFolder:
		if err := root.Remove(s.path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	case setMode:
		return root.Chmod(s.path, s.perm)
	case setTime:
		return root.Chtimes(s.path, time.Time{}, time.Unix(0, s.mtime))
	default:
		return root.Rename(s.path, s.to)
	}
}

func (t *localTree) put(ctx context.Context, files []payload, folders []*entry) (map[string]*entry, error) {
	if len(files) == 0 {
		return nil, t.apply(ctx, finishFolders(folders))
	}
	// Each folder is opened once, since os.Root walks a path anew for every call.
	var groups [][]payload
	for rest := files; len(rest) > 0; {
		dir, n := parent(rest[0].path), 1
		for n < len(rest) && parent(rest[n].path) == dir {
			n++
		}
		groups, rest = append(groups, rest[:n]), rest[n:]
	}
	var mu sync.Mutex
	placed := make(map[string]*entry, len(files))
	err := t.inRoot(func(root *os.Root) error {
		return each(ctx, localWriters, groups, func(_ context.Context, group []payload) error {
			copies, err := t.putTogether(root, group)
			mu.Lock()
			defer mu.Unlock()
			for _, e := range copies {
				placed[e.path] = e
			}
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	return placed, t.apply(ctx, finishFolders(folders))
}

// putTogether places files of one folder.
func (t *localTree) putTogether(root *os.Root, files []payload) ([]*entry, error) {
	dir, err := root.OpenRoot(parent(files[0].path))
	if err != nil {
		return nil, err
	}
	defer closeQuietly(dir)
	quick := newCreator(dir)
	defer quick.close()
	copies := make([]*entry, len(files))
	for i, file := range files {
		if file.isNew && file.kind == regular && !t.durable {
			copies[i] = quick.create(file)
		}
		if copies[i] == nil {
			if copies[i], err = t.putOne(dir, file); err != nil {
				return nil, renamed(err, file.temp, file.path)
			}
		}
	}
	return copies, nil
}

func (t *localTree) putOne(dir *os.Root, p payload) (*entry, error) {
	_, temp := split(p.temp)
	_, name := split(p.path)
	var err error
	if p.kind == symlink {
		err = dir.Symlink(filepath.FromSlash(p.link), temp)
	} else {
		err = t.writeTemp(dir, temp, p)
	}
	if err == nil {
		err = dir.Rename(temp, name)
	}
	if err != nil {
		_ = dir.Remove(temp)
		return nil, err
	}
	info, err := dir.Lstat(name)
	if err != nil {
		return nil, err
	}
	return localEntry(p.path, info), nil
}

func (t *localTree) writeTemp(dir *os.Root, temp string, p payload) error {
	// O_NONBLOCK does nothing to a file, but spares Go four system calls to set and clear it.
	file, err := dir.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL|syscall.O_NONBLOCK, 0o600)
	if err != nil {
		return err
	}
	if _, err = file.Write(p.data); err == nil {
		err = file.Chmod(p.perm)
	}
	if err := t.closeWritten(file, err); err != nil {
		return err
	}
	return dir.Chtimes(temp, time.Time{}, time.Unix(0, p.mtime))
}

func (t *localTree) closeWritten(file *os.File, err error) error {
	if err == nil && t.durable {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

func (t *localTree) writeRange(_ context.Context, path string, part span, data io.Reader) error {
	return t.inRoot(func(root *os.Root) error {
		file, err := root.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		return t.closeWritten(file, copyExactly(io.NewOffsetWriter(file, part.offset), data, part.length))
	})
}
