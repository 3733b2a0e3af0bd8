package store

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/state"
)

// Writer adds objects, from any number of goroutines. Nothing is pruned while one is open.
type Writer struct {
	Store
	unlock  func()
	touched sync.Map // folders with new names
}

// Write waits for a Prune that is under way.
func (s Store) Write(ctx context.Context) (*Writer, error) {
	unlock, err := state.LockShared(ctx, s.lockPath())
	if err != nil {
		return nil, err
	}
	return &Writer{Store: s, unlock: unlock}, nil
}

func (s Store) lockPath() string { return filepath.Join(s.dir, "lock") }

// Close makes what was added survive a power cut.
func (w *Writer) Close() {
	defer w.unlock()
	for dir := range w.touched.Range {
		state.SyncDir(dir.(string))
	}
}

// Add stores a small content, unless it is there.
func (w *Writer) Add(data []byte) (Hash, error) {
	if hash := Hash(sha256.Sum256(data)); w.Intact(hash) {
		return hash, nil
	}
	return w.Copy(bytes.NewReader(data))
}

// Copy stores a content of any size, whether or not it is there. An object has its name only once it is whole on the disk.
func (w *Writer) Copy(content io.Reader) (Hash, error) {
	temp, err := w.create(filepath.Join(w.dir, "tmp", rand.Text()))
	if err != nil {
		return Hash{}, err
	}
	defer func() { _ = os.Remove(temp.Name()) }()
	hash, err := Sum(io.TeeReader(content, temp))
	if err != nil {
		return hash, errors.Join(err, temp.Close())
	}
	path := w.Path(hash)
	if err := errors.Join(flush(temp), temp.Close(), os.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
		return hash, err
	}
	for _, dir := range []string{filepath.Dir(path), filepath.Dir(filepath.Dir(path)), w.dir} {
		w.touched.Store(dir, true)
	}
	// Windows refuses to replace the same object while another process reads it.
	if err := os.Rename(temp.Name(), path); err != nil && !w.Intact(hash) {
		return hash, err
	}
	return hash, nil
}

func (*Writer) create(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
}

// Pin keeps a tree and its files from Prune until release is called, or this process ends.
func (w *Writer) Pin(tree Hash) (release func(), _ error) {
	path := filepath.Join(w.dir, "pins", tree.String()+"."+rand.Text())
	unlock, err := state.TryLock(path)
	if unlock == nil {
		return nil, errors.Join(errs.Errorf("cannot pin %v", tree), err)
	}
	return func() {
		unlock()
		_ = os.Remove(path) // else Prune does
	}, nil
}
