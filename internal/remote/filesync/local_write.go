package filesync

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// Everything that a download writes goes through os.Root, which no name or link can lead out of.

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
	placed := make(map[string]*entry, len(files))
	for len(files) > 0 {
		// Each folder is opened once, since os.Root walks a path anew for every call.
		dir, n := parent(files[0].path), 1
		for n < len(files) && parent(files[n].path) == dir {
			n++
		}
		err := t.inRoot(func(root *os.Root) error {
			sub, err := root.OpenRoot(dir)
			if err != nil {
				return err
			}
			defer closeQuietly(sub)
			for _, file := range files[:n] {
				if placed[file.path], err = t.putOne(sub, file); err != nil {
					return renamed(err, file.temp, file.path)
				}
			}
			return ctx.Err()
		})
		if err != nil {
			return nil, err
		}
		files = files[n:]
	}
	return placed, t.apply(ctx, finishFolders(folders))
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
	file, err := dir.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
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
