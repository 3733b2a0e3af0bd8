package checkpoint

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/tree"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
)

// staging lies in the view, which may be on another file system than the generations.
const staging = ".gpudev-staging"

// entries sorts files by the top-level name that holds them.
func entries(files []filesync.File) map[string][]filesync.File {
	byName := map[string][]filesync.File{}
	for _, file := range files {
		name, _, _ := strings.Cut(file.Path, "/")
		byName[name] = append(byName[name], file)
	}
	return byName
}

// show makes the view hold a generation, one top-level name at a time. It can be repeated after a crash.
func (g Generations) show(newest generation) error {
	if len(newest.saves) == 0 && len(newest.retired) == 0 {
		return nil
	}
	if err := g.fillView(newest); err != nil {
		return errs.Errorf("update %s: %w", g.View(), err)
	}
	g.prune(newest) // only now, since the older ones tell which files in the view are the run's
	if newest.claimed && len(newest.retired) == 0 {
		return nil
	}
	newest.claimed, newest.retired = true, nil
	return g.store(newest)
}

func (g Generations) fillView(newest generation) error {
	view, dir := g.View(), g.dir(newest)
	if err := os.MkdirAll(view, 0o777); err != nil {
		return err
	}
	wanted, outgoing := entries(newest.saves.files()), newest.retired
	if !newest.claimed {
		found, err := os.ReadDir(view)
		if err != nil {
			return err
		}
		for _, entry := range found {
			if name := entry.Name(); name != staging {
				outgoing = append(outgoing, name)
			}
		}
	}
	// Folders come first, so that a pointer never leads to one that is yet to come.
	var folders, files []string
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		switch {
		case shows(view, dir, wanted[name]) && !g.showsOlder(name, newest):
		case wanted[name][0].Path == name:
			files = append(files, name)
		default:
			folders = append(folders, name)
		}
	}
	if err := g.moveForeignAside(slices.Concat(outgoing, folders, files)); err != nil {
		return err
	}

	stage := filepath.Join(view, staging)
	defer func() { _ = tree.Remove(stage) }()
	for _, name := range slices.Concat(folders, files) {
		err := tree.Remove(stage)
		for _, file := range wanted[name] {
			err = cmp.Or(err, share(filepath.Join(dir, file.Path), filepath.Join(stage, file.Path)))
		}
		if err != nil {
			return err
		}
		if err := replace(filepath.Join(stage, name), filepath.Join(view, name)); err != nil {
			return err
		}
	}
	for _, name := range outgoing {
		if wanted[name] != nil {
			continue
		}
		// In one step, so that nobody sees a part of it.
		if err := errors.Join(tree.Remove(stage), os.Rename(filepath.Join(view, name), stage)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// shows reports whether the view has these files of the generation in dir.
func shows(view, dir string, files []filesync.File) bool {
	return !slices.ContainsFunc(files, func(file filesync.File) bool {
		return !sameCopy(filepath.Join(view, file.Path), filepath.Join(dir, file.Path))
	})
}

// eachFile visits what lies under a top-level name of the view, by its path there.
func (g Generations) eachFile(name string, visit func(path string) error) error {
	return filepath.WalkDir(filepath.Join(g.View(), name), func(full string, entry fs.DirEntry, err error) error {
		if errors.Is(err, fs.ErrNotExist) || err == nil && entry.IsDir() {
			return nil
		}
		path, relErr := filepath.Rel(g.View(), full)
		if err = cmp.Or(err, relErr); err != nil {
			return err
		}
		return visit(path)
	})
}

func (g Generations) owns(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return sameCopy(filepath.Join(g.View(), path), filepath.Join(dir, path)) })
}

// showsOlder reports whether the view still has a file that only an older generation has.
func (g Generations) showsOlder(name string, newest generation) (found bool) {
	_ = g.eachFile(name, func(path string) error { // what cannot be read is left as it is
		if _, err := os.Lstat(filepath.Join(g.dir(newest), path)); err != nil && g.owns(path, g.dirs()) {
			found = true
		}
		return nil
	})
	return found
}

// moveForeignAside keeps the files under these names that the run has not put there.
func (g Generations) moveForeignAside(names []string) error {
	view, err := filepath.EvalSymlinks(g.View())
	if err != nil {
		return err
	}
	aside, dirs, moved := view+".before-"+g.RunID, g.dirs(), false
	for _, name := range names {
		err = cmp.Or(err, g.eachFile(name, func(path string) error {
			if g.owns(path, dirs) {
				return nil
			}
			target := filepath.Join(aside, path)
			for _, err := os.Lstat(target); err == nil; _, err = os.Lstat(target) {
				target += "~"
			}
			moved = true
			return errors.Join(os.MkdirAll(filepath.Dir(target), 0o777), os.Rename(filepath.Join(view, path), target))
		}))
	}
	if moved && err == nil {
		g.Notify(event.New(event.Notice, "files in %s that this run did not save are now in %s", g.View(), aside))
	}
	return err
}
