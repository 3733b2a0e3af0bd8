package checkpoint

import (
	"errors"
	"io"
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
	wanted := entries(newest.saves.files())
	if !newest.claimed {
		if err := g.moveAside(func(name string) bool { return !holds(view, dir, name, wanted[name]) }); err != nil {
			return err
		}
	}
	stage := filepath.Join(view, staging)
	defer func() { _ = tree.Remove(stage) }()
	// Folders come first, so that a pointer never leads to one that is yet to come.
	folders := slices.DeleteFunc(slices.Sorted(maps.Keys(newest.saves)), func(name string) bool { return name == topLevel })
	for _, name := range slices.Concat(folders, slices.Sorted(maps.Keys(entries(newest.saves[topLevel].files)))) {
		if holds(view, dir, name, wanted[name]) {
			continue
		}
		err := tree.Remove(stage)
		for _, file := range wanted[name] {
			err = errors.Join(err, share(filepath.Join(dir, file.Path), filepath.Join(stage, file.Path)))
		}
		if err != nil {
			return err
		}
		if err := replace(filepath.Join(stage, name), filepath.Join(view, name)); err != nil {
			return err
		}
	}
	for _, name := range newest.retired {
		if err := discard(filepath.Join(view, name), stage); err != nil {
			return err
		}
	}
	return nil
}

// discard takes a folder away in one step, so that nobody sees a part of it.
func discard(path, stage string) error {
	if err := errors.Join(tree.Remove(stage), os.Rename(path, stage)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// moveAside keeps what lay in the view before the run, where it would pass for the run's own.
func (g Generations) moveAside(foreign func(name string) bool) error {
	view, aside := g.View(), g.View()+".before-"+g.RunID
	if real, err := filepath.EvalSymlinks(view); err == nil {
		aside = real + ".before-" + g.RunID
	}
	found, err := os.ReadDir(view)
	moved := false
	for _, entry := range found {
		if name := entry.Name(); err == nil && name != staging && foreign(name) {
			err = errors.Join(os.MkdirAll(aside, 0o777), os.Rename(filepath.Join(view, name), filepath.Join(aside, name)))
			moved = true
		}
	}
	if moved && err == nil {
		g.Notify(event.New(event.Notice, "what lay in %s before the run is now in %s", view, aside))
	}
	return err
}

// holds reports whether the view has exactly the generation's files under a top-level name.
func holds(view, dir, name string, files []filesync.File) bool {
	count := 0
	_ = filepath.WalkDir(filepath.Join(view, name), func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			count++
		}
		return nil
	})
	return count > 0 && count == len(files) && !slices.ContainsFunc(files, func(file filesync.File) bool {
		return !sameCopy(filepath.Join(view, file.Path), filepath.Join(dir, file.Path))
	})
}

func sameCopy(x, y string) bool {
	first, firstErr := os.Lstat(x)
	second, secondErr := os.Lstat(y)
	if firstErr != nil || secondErr != nil || first.Mode().Type() != second.Mode().Type() {
		return false
	}
	if first.Mode().Type() == fs.ModeSymlink {
		firstText, _ := os.Readlink(x)
		secondText, _ := os.Readlink(y)
		return firstText == secondText
	}
	if os.SameFile(first, second) {
		return true
	}
	// Where hard links work, two files are two versions, whatever their times say.
	return first.Size() == second.Size() && first.ModTime().Equal(second.ModTime()) && !canLink(y, filepath.Dir(x))
}

func canLink(file, dir string) bool {
	probe := filepath.Join(dir, staging+"-link")
	defer func() { _ = os.Remove(probe) }()
	return os.Link(file, probe) == nil
}

// share gives a file or link another name: by a hard link, or where the file system has none, by a copy.
func share(source, target string) error {
	info, err := os.Lstat(source)
	if err = errors.Join(err, os.MkdirAll(filepath.Dir(target), 0o777)); err != nil {
		return err
	}
	if info.Mode().Type() == fs.ModeSymlink {
		text, err := os.Readlink(source)
		if err != nil {
			return err
		}
		return os.Symlink(text, target)
	}
	if os.Link(source, target) == nil {
		return nil
	}
	from, err := os.Open(source)
	if err != nil {
		return err
	}
	defer func() { _ = from.Close() }()
	to, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, info.Mode().Perm())
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return errors.Join(err, to.Sync(), to.Close(), os.Chtimes(target, info.ModTime(), info.ModTime()))
}

// replace puts a file or folder in the place of another, which is left beside or at the source.
func replace(source, target string) error {
	if os.Rename(source, target) == nil || exchange(source, target) == nil {
		return nil
	}
	if err := os.Rename(target, source+".old"); err != nil {
		return err
	}
	return os.Rename(source, target)
}
