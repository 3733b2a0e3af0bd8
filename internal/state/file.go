package state

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

// TempPrefix begins the name of a file that WriteFile has not finished.
const TempPrefix = ".tmp-"

// WriteFile replaces path whole or not at all, with mode 0600, and makes its
// parents. The content survives a crash of the machine.
func WriteFile(path string, data []byte) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(dir, TempPrefix+"*")
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Sync(), file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name())
	}
	return err
}

// SyncDir makes a new name in dir survive a crash, where the system can.
func SyncDir(dir string) {
	if file, err := os.Open(dir); err == nil {
		_ = file.Sync() // Windows cannot sync a folder
		_ = file.Close()
	}
}

// WriteJSON stores value as WriteFile does.
func WriteJSON[T any](path string, value T) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return errs.Errorf("encode %s: %w", path, err)
	}
	return WriteFile(path, append(data, '\n'))
}

// ReadJSON reads what WriteJSON stored. A missing file is fs.ErrNotExist.
func ReadJSON[T any](path string) (T, error) {
	var value T
	data, err := os.ReadFile(path)
	if err != nil {
		return value, err
	}
	if err := json.Unmarshal(human.Decode(data), &value); err != nil {
		return value, errs.Errorf("%s is damaged: %w", path, err)
	}
	return value, nil
}

// Lock waits for the exclusive lock on path, which goroutines and processes
// share alike. A process's locks end with it.
func Lock(ctx context.Context, path string) (unlock func(), err error) {
	return await(ctx, path, (*flock.Flock).TryLock)
}

// LockShared is Lock for any number of holders, who together keep Lock out.
func LockShared(ctx context.Context, path string) (unlock func(), err error) {
	return await(ctx, path, (*flock.Flock).TryRLock)
}

func await(ctx context.Context, path string, take func(*flock.Flock) (bool, error)) (unlock func(), err error) {
	for {
		unlock, err := try(path, take)
		if unlock != nil || err != nil {
			return unlock, err
		}
		select {
		case <-ctx.Done():
			return nil, errs.Errorf("wait for %s: %w", path, context.Cause(ctx))
		case <-time.After(2 * time.Millisecond):
		}
	}
}

// TryLock is Lock without the wait: unlock is nil if another has the lock.
func TryLock(path string) (unlock func(), err error) { return try(path, (*flock.Flock).TryLock) }

func try(path string, take func(*flock.Flock) (bool, error)) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	lock := flock.New(path)
	got, err := take(lock)
	if err != nil {
		return nil, errs.Errorf("lock %s: %w", path, err)
	}
	if !got {
		return nil, nil
	}
	return func() { _ = lock.Unlock() }, nil
}

// Held reports whether a live process has the exclusive lock on path. In
// doubt it says yes, since a no can end somebody's machine.
func Held(path string) bool {
	lock := flock.New(path, flock.SetFlag(os.O_RDONLY))
	got, err := lock.TryRLock()
	if got {
		_ = lock.Unlock()
	}
	return !got && !errors.Is(err, os.ErrNotExist)
}
