//go:build linux || darwin

package local

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/tree"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state"
)

// The names in a disk's folder, besides homeDir.
const (
	holderFile  = "holder"  // locked by the sandbox that has the disk, whose id it holds
	readersFile = "readers" // share-locked by each clone that is being made of it
	createdFile = "created" // its time is the disk's; locked by whoever stages it
)

// disks keeps each disk as a folder. One appears and disappears by a single
// rename, from or to the staging folder.
type disks struct{ root string }

func (d disks) folder(name string) string { return filepath.Join(d.root, "disks", name) }

func (d disks) home(name string) string { return filepath.Join(d.folder(name), homeDir) }

func (d disks) staging() string { return filepath.Join(d.root, "staging") }

// alone runs a short step while no other process takes, probes or renames a disk.
func (d disks) alone(ctx context.Context, step func() error) error {
	unlock, err := state.Lock(ctx, filepath.Join(d.root, "disks.lock"))
	if err != nil {
		return err
	}
	defer unlock()
	return step()
}

// hold locks a disk for the sandbox id, and makes it first unless it is required to exist.
func (d disks) hold(ctx context.Context, name, id string, required bool) (held *os.File, err error) {
	err = d.alone(ctx, func() error {
		if !required && !exists(d.folder(name)) {
			if err := d.create(name); err != nil {
				return errs.Errorf("create disk %q: %w", name, err)
			}
		}
		if held, err = d.take(name); err != nil {
			return err
		}
		if _, err := held.WriteAt([]byte(id), 0); err != nil {
			unlock(held)
			return err
		}
		return nil
	})
	return held, err
}

func (d disks) create(name string) error {
	dir, guard, err := d.stage()
	if err != nil {
		return err
	}
	defer unlock(guard)
	if err := os.Mkdir(filepath.Join(dir, homeDir), 0o755); err != nil {
		return err
	}
	return d.publish(dir, name)
}

func (d disks) take(name string) (*os.File, error) {
	held, err := tryLock(filepath.Join(d.folder(name), holderFile), unix.LOCK_EX)
	if errors.Is(err, errHeld) {
		return nil, errs.Errorf("%w: sandbox %s has %q", errs.ErrDiskInUse, d.describe(name).Holder, name).Hint("cancel that sandbox, or clone the disk")
	}
	return held, notFound(name, err)
}

func notFound(name string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return errs.Errorf("disk %q: %w on this machine", name, errs.ErrNotFound).Hint("{Client.Disks} lists those there are")
	}
	return err
}

// stage makes a folder for a new disk, safe from tidy while guard is locked. It is called alone.
func (d disks) stage() (dir string, guard *os.File, err error) {
	dir = filepath.Join(d.staging(), rand.Text())
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", nil, err
	}
	guard, err = lockNew(filepath.Join(dir, createdFile))
	return dir, guard, err
}

// publish cannot replace a disk, since a folder that is not empty is never renamed over.
func (d disks) publish(dir, name string) error {
	if err := os.MkdirAll(filepath.Dir(d.folder(name)), 0o700); err != nil {
		return err
	}
	err := os.Rename(dir, d.folder(name))
	if errors.Is(err, fs.ErrExist) {
		return diskExists(name)
	}
	return err
}

func diskExists(name string) error {
	return errs.Errorf("%w: %q", errs.ErrDiskExists, name).Hint("choose another name, or delete it first")
}

// tidy removes what crashed processes left in the staging folder.
func (d disks) tidy(ctx context.Context) {
	abandoned := map[string]*os.File{}
	_ = d.alone(ctx, func() error {
		entries, err := os.ReadDir(d.staging())
		for _, entry := range entries {
			dir := filepath.Join(d.staging(), entry.Name())
			if guard, err := tryLock(filepath.Join(dir, createdFile), unix.LOCK_EX); err == nil {
				abandoned[dir] = guard
			}
		}
		return err
	})
	for dir, guard := range abandoned {
		_ = d.discard(dir, guard)
	}
}

// discard removes a staged folder. Its guard goes last, so that tidy keeps away meanwhile.
func (d disks) discard(dir string, guard *os.File) error {
	defer unlock(guard)
	if err := tree.Remove(filepath.Join(dir, homeDir)); err != nil {
		return err
	}
	return d.alone(context.Background(), func() error { return tree.Remove(dir) })
}

func (d disks) describe(name string) provider.Disk {
	disk := provider.Disk{Name: name}
	if info, err := os.Stat(filepath.Join(d.folder(name), createdFile)); err == nil {
		disk.CreatedAt = info.ModTime()
	}
	if holder := filepath.Join(d.folder(name), holderFile); state.Held(holder) {
		id, _ := os.ReadFile(holder)
		disk.InUse, disk.Holder = true, string(id)
	}
	return disk
}

func (d disks) Disks(ctx context.Context) (all []provider.Disk, err error) {
	err = d.alone(ctx, func() error {
		entries, err := os.ReadDir(d.folder(""))
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		for _, entry := range entries {
			if entry.IsDir() {
				all = append(all, d.describe(entry.Name()))
			}
		}
		return err
	})
	return all, err
}

func (d disks) CreateDisk(ctx context.Context, wanted provider.NewDisk) (disk provider.Disk, err error) {
	if wanted.Location != "" {
		return disk, errs.Invalid("local disks have no location such as %q", wanted.Location).Hint("write %q", wanted.Name)
	}
	d.tidy(ctx)
	err = d.alone(ctx, func() error {
		if exists(d.folder(wanted.Name)) {
			return diskExists(wanted.Name)
		}
		if err := d.create(wanted.Name); err != nil {
			return err
		}
		disk = d.describe(wanted.Name)
		return nil
	})
	return disk, err
}

func (d disks) CloneDisk(ctx context.Context, clone provider.Clone) (disk provider.Disk, err error) {
	if clone.Location != "" {
		return disk, notFound(clone.Location+"/"+clone.Source, fs.ErrNotExist)
	}
	d.tidy(ctx)
	var dir string
	var reading, guard *os.File
	err = d.alone(ctx, func() error {
		if reading, err = tryLock(filepath.Join(d.folder(clone.Source), readersFile), unix.LOCK_SH); err != nil {
			return notFound(clone.Source, err)
		}
		if exists(d.folder(clone.Target)) {
			return diskExists(clone.Target)
		}
		dir, guard, err = d.stage()
		return err
	})
	if reading != nil {
		defer unlock(reading)
	}
	if err != nil {
		return disk, err
	}
	unsteady, err := tree.Copy(ctx, d.home(clone.Source), filepath.Join(dir, homeDir))
	if err == nil {
		err = d.alone(ctx, func() error {
			if err := d.publish(dir, clone.Target); err != nil {
				return err
			}
			unlock(guard)
			disk = d.describe(clone.Target)
			return nil
		})
	}
	if err != nil {
		return disk, errors.Join(err, d.discard(dir, guard))
	}
	if len(unsteady) > 0 && clone.Notify != nil {
		clone.Notify(fmt.Sprintf("%d of the files in %s were being written all through the clone, and may be incomplete in %s: %s",
			len(unsteady), clone.Source, clone.Target, strings.Join(unsteady[:min(len(unsteady), 5)], ", ")))
	}
	return disk, nil
}

func (d disks) DeleteDisk(ctx context.Context, location, name string) error {
	if location != "" {
		return notFound(location+"/"+name, fs.ErrNotExist)
	}
	d.tidy(ctx)
	dir := filepath.Join(d.staging(), rand.Text())
	var guard *os.File
	err := d.alone(ctx, func() error {
		held, err := d.take(name)
		if err != nil {
			return err
		}
		defer unlock(held)
		readers, err := tryLock(filepath.Join(d.folder(name), readersFile), unix.LOCK_EX)
		if errors.Is(err, errHeld) {
			return errs.Errorf("%w: %q is being cloned", errs.ErrDiskInUse, name).Hint("try again when that is done")
		}
		if err != nil {
			return err
		}
		defer unlock(readers)
		if err := errors.Join(os.MkdirAll(d.staging(), 0o700), os.Rename(d.folder(name), dir)); err != nil {
			return err
		}
		guard, err = lockNew(filepath.Join(dir, createdFile))
		return err
	})
	if err != nil {
		return err
	}
	return d.discard(dir, guard)
}
