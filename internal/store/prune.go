package store

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/gpudev-go/gpudev/internal/state"
)

// Prune deletes every object that is in no pinned tree and in none that named returns. It returns their size.
// No Writer is open while named runs.
func (s Store) Prune(ctx context.Context, named func() ([]Hash, error), dryRun bool) (freed int64, _ error) {
	unlock, err := state.Lock(ctx, s.lockPath())
	if err != nil {
		return 0, err
	}
	defer unlock()
	// Pins first: whoever has released one by now has stored what names its tree.
	pinned, err := s.pinned()
	if err != nil {
		return 0, err
	}
	trees, err := named()
	if err != nil {
		return 0, err
	}
	needed, err := s.pathsIn(append(pinned, trees...))
	if err != nil {
		return 0, err
	}
	dropCache := sync.OnceValue(func() error { return os.RemoveAll(filepath.Join(s.dir, "cache")) })
	for _, folder := range []string{"objects", "tmp"} {
		err = errors.Join(err, fs.WalkDir(os.DirFS(filepath.Join(s.dir, folder)), ".", func(name string, entry fs.DirEntry, err error) error {
			path := filepath.Join(s.dir, folder, name)
			if err != nil || !entry.Type().IsRegular() || needed[path] {
				return errors.Join(ctx.Err(), unlessAbsent(err))
			}
			info, err := entry.Info()
			if err == nil && !dryRun {
				err = errors.Join(dropCache(), os.Remove(path))
			}
			if err == nil {
				freed += info.Size()
			}
			return err
		}))
	}
	return freed, err
}

// pinned also removes the pins of dead processes.
func (s Store) pinned() (trees []Hash, _ error) {
	pins, err := os.ReadDir(filepath.Join(s.dir, "pins"))
	for _, pin := range pins {
		path := filepath.Join(s.dir, "pins", pin.Name())
		name, _, _ := strings.Cut(pin.Name(), ".")
		if tree := new(Hash); tree.UnmarshalText([]byte(name)) == nil && state.Held(path) {
			trees = append(trees, *tree)
		} else {
			_ = os.Remove(path) // its holder may have been first
		}
	}
	return trees, unlessAbsent(err)
}

func (s Store) pathsIn(trees []Hash) (map[string]bool, error) {
	paths, read := map[string]bool{}, map[Hash]bool{}
	for _, hash := range trees {
		if read[hash] {
			continue
		}
		read[hash], paths[s.Path(hash)] = true, true
		// Without their list, its files are of no use to it.
		tree, err := s.ReadTree(hash)
		if err != nil && !errors.Is(err, ErrDamaged) {
			return nil, err
		}
		for _, entry := range tree {
			paths[s.Path(entry.Content)] = true
		}
	}
	return paths, nil
}

func unlessAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
