package artifact

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/store"
)

// local is a file or folder on this computer, as it was listed.
type local struct {
	Contents
	root string
}

func (l local) pathOf(name string) string {
	if l.Single {
		return l.root
	}
	return filepath.Join(l.root, filepath.FromSlash(name))
}

// listLocal follows links, as a model in a download cache is made of them. What it cannot store is an error.
func listLocal(ctx context.Context, root string, skip func(string, bool) bool) (local, error) {
	l := local{root: root}
	info, err := os.Stat(root)
	if err != nil {
		return l, err
	}
	var visit func(name string, info fs.FileInfo, above []fs.FileInfo) error
	visit = func(name string, info fs.FileInfo, above []fs.FileInfo) error {
		switch {
		case len(l.Tree) == maxEntries || len(above) > maxDepth:
			return errs.Invalid("%s has over %d files and folders, or is over %d deep", root, maxEntries, maxDepth).Hint("pack them into archives")
		case info.Mode().IsRegular():
			l.Tree = append(l.Tree, store.Entry{Path: name, Mode: info.Mode().Perm(), Size: info.Size(), ModTime: info.ModTime().UnixNano()})
			return nil
		case !info.IsDir():
			return errs.Invalid("%s is neither a file nor a folder", l.pathOf(name))
		case slices.ContainsFunc(above, func(dir fs.FileInfo) bool { return os.SameFile(dir, info) }):
			return errs.Invalid("%s is a link to a folder that holds it", l.pathOf(name))
		case name != ".":
			l.Tree = append(l.Tree, store.Entry{Path: name, Mode: fs.ModeDir | info.Mode().Perm()})
		}
		children, err := os.ReadDir(l.pathOf(name))
		for _, child := range children {
			name := path.Join(name, child.Name())
			found, err := os.Stat(l.pathOf(name))
			if strings.HasPrefix(child.Name(), partialPrefix) || skip != nil && skip(name, err == nil && found.IsDir()) {
				continue
			}
			if err != nil && child.Type() == fs.ModeSymlink {
				return errs.Invalid("%s is a link that leads nowhere", l.pathOf(name))
			}
			if err == nil {
				err = visit(name, found, append(above, info))
			}
			if err != nil {
				return err
			}
		}
		return errors.Join(err, ctx.Err())
	}
	name := "."
	if !info.IsDir() {
		name, l.Single = filepath.Base(root), true
	}
	err = visit(name, info, nil)
	sortTree(l.Tree)
	return l, err
}

func (l local) read(p part, into []byte) error {
	// Without O_NONBLOCK, a file that has become a pipe would wait for a writer.
	file, err := os.OpenFile(l.pathOf(p.entry.Path), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err == nil {
		_, err = file.ReadAt(into, p.start())
		_ = file.Close()
	}
	if errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist) {
		return changed(l.pathOf(p.entry.Path))
	}
	return err
}

// checkUnchanged keeps a save that is under way from becoming a version.
func (l local) checkUnchanged(ctx context.Context, skip func(string, bool) bool) error {
	now, err := listLocal(ctx, l.root, skip)
	if err != nil {
		return err
	}
	if len(now.Tree) != len(l.Tree) {
		return changed(l.root)
	}
	for i, was := range l.Tree {
		if is := now.Tree[i]; is.Path != was.Path || is.Size != was.Size || is.ModTime != was.ModTime {
			return changed(l.pathOf(was.Path))
		}
	}
	return nil
}

func changed(path string) error {
	return errs.Errorf("%s changed while it was being read, so nothing was stored", path).Hint("wait until its writer is done")
}
