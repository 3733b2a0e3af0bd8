package blob

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/state"
)

const (
	// abandonedAfter is when a temporary file is taken for a dead writer's.
	abandonedAfter = 24 * time.Hour
	// reserveKey is a file that gives up its room on a full disk, where deleting a version begins with a write.
	reserveKey  = "reserve"
	reserveSize = 64 << 10
)

// Folder is a Store with a file for each object. What it has stored survives a power cut.
type Folder struct {
	dir  string
	tidy sync.Once
}

// NewFolder touches nothing.
func NewFolder(dir string) *Folder { return &Folder{dir: dir} }

func (f *Folder) String() string { return f.dir }

func (f *Folder) path(key string) string { return filepath.Join(f.dir, filepath.FromSlash(key)) }

// Put implements Store. An object can be replaced by a small, shorter one even on a full disk.
func (f *Folder) Put(ctx context.Context, key string, data []byte) error {
	err := f.write(ctx, key, bytes.NewReader(data))
	if !IsFull(err) || len(data) > reserveSize {
		return err
	}
	if old, absent := os.Stat(f.path(key)); absent != nil || old.Size() <= int64(len(data)) || os.Remove(f.path(reserveKey)) != nil {
		return err
	}
	return f.write(ctx, key, bytes.NewReader(data))
}

func (f *Folder) fillReserve() {
	if info, err := os.Stat(f.path(reserveKey)); err == nil && info.Size() == reserveSize {
		return
	}
	noise := make([]byte, reserveSize) // which no file system can compress
	_, _ = rand.Read(noise)
	_ = os.WriteFile(f.path(reserveKey), noise, 0o600) // the next writer tries again
}

// Create implements Store.
func (f *Folder) Create(ctx context.Context, key string, data []byte) error {
	unlock, err := state.Lock(ctx, f.path("lock"))
	if err != nil {
		return err
	}
	defer unlock()
	if _, err := os.Lstat(f.path(key)); err == nil {
		return &fs.PathError{Op: "create", Path: f.path(key), Err: fs.ErrExist}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return f.Put(ctx, key, data)
}

// Copy implements Store.
func (f *Folder) Copy(ctx context.Context, from, to string) error {
	file, err := os.Open(f.path(from))
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	return f.write(ctx, to, file)
}

func (f *Folder) write(ctx context.Context, key string, content io.Reader) error {
	if err := errors.Join(ctx.Err(), os.MkdirAll(f.path("tmp"), 0o700)); err != nil {
		return err
	}
	f.tidy.Do(func() {
		f.removeAbandoned()
		f.fillReserve()
	})
	temp, err := os.CreateTemp(f.path("tmp"), "")
	if err != nil {
		return err
	}
	if _, err = io.Copy(temp, content); err == nil {
		err = temp.Sync()
	}
	if err = errors.Join(err, temp.Close()); err == nil {
		err = f.place(temp.Name(), key)
	}
	if err != nil {
		_ = os.Remove(temp.Name())
	}
	return err
}

func (f *Folder) place(temp, key string) (err error) {
	// A Delete may remove the folder while it is empty.
	for range 10 {
		if err = os.MkdirAll(f.path(path.Dir(key)), 0o700); err == nil {
			err = os.Rename(temp, f.path(key))
		}
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrExist) {
			break
		}
	}
	for ; err == nil && key != "."; key = path.Dir(key) {
		state.SyncDir(f.path(path.Dir(key)))
	}
	return err
}

func (f *Folder) removeAbandoned() {
	temps, _ := f.List(context.Background(), "tmp/") // the next writer tries again
	for _, temp := range temps {
		if time.Since(temp.ModTime) > abandonedAfter {
			_ = os.Remove(f.path(temp.Key))
		}
	}
}

// Get implements Store.
func (f *Folder) Get(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	file, err := os.Open(f.path(key))
	if err != nil {
		return nil, err
	}
	if length < 0 {
		length = math.MaxInt64 - offset
	}
	return struct {
		io.Reader
		io.Closer
	}{io.NewSectionReader(file, offset, length), file}, nil
}

// List implements Store.
func (f *Folder) List(ctx context.Context, prefix string) (found []Info, _ error) {
	err := fs.WalkDir(os.DirFS(f.path(prefix)), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			var info fs.FileInfo
			if info, err = entry.Info(); err == nil {
				found = append(found, Info{prefix + name, info.Size(), info.ModTime()})
			}
		}
		if err == nil || errors.Is(err, fs.ErrNotExist) {
			return ctx.Err()
		}
		return &fs.PathError{Op: "list", Path: f.path(prefix), Err: err}
	})
	slices.SortFunc(found, func(a, b Info) int { return strings.Compare(a.Key, b.Key) })
	return found, err
}

// Delete implements Store.
func (f *Folder) Delete(ctx context.Context, keys ...string) error {
	for _, key := range keys {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := os.Remove(f.path(key)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if dir := path.Dir(key); dir != "." {
			_ = os.Remove(f.path(dir)) // only if it is empty
		}
	}
	f.fillReserve()
	return nil
}
