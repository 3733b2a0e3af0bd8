package project

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

const maxFiles, maxDepth = 2_000_000, 200

// outputsFolder is where the command puts runs' outputs. It ignores all that it holds, and is no part of the project.
const outputsFolder = "gpudev-outputs"

func workers() int { return min(max(runtime.GOMAXPROCS(0), 2), 16) }

// node is what one folder sends.
type node struct {
	path           string // "" or ends in a slash
	files          []File // with the subfolders themselves; sorted
	children       []*node
	held           []Held
	untracked      []string // those of files that the outermost checkout does not have
	emptySubmodule bool
	optional       bool // the folder is sent only if something in it is
}

// name is one name in a folder.
type name struct {
	name, path string // the path starts at the project's folder
	isFolder   bool
}

type walker struct {
	ctx   context.Context
	group *errgroup.Group
	count atomic.Int64
}

// walk lists a folder, and returns the untracked files among those listed.
func walk(ctx context.Context, top *folder) (listing Listing, untracked []string, err error) {
	w, tree := &walker{}, &node{}
	w.group, w.ctx = errgroup.WithContext(ctx)
	w.group.SetLimit(workers())
	w.group.Go(func() error { return w.visit(top, choice{}, tree) })
	if err := w.group.Wait(); err != nil {
		return Listing{}, nil, err
	}
	tree.prune()
	listing.Files = make([]File, 0, w.count.Load())
	tree.flatten(&listing, &untracked)
	slices.SortFunc(listing.HeldBack, func(a, b Held) int { return strings.Compare(a.Path, b.Path) })
	return listing, untracked, nil
}

// subfolder is a folder that waits to be visited.
type subfolder struct {
	*folder
	choice choice
}

func (w *walker) visit(f *folder, c choice, n *node) error {
	if err := w.ctx.Err(); err != nil {
		return err
	}
	subfolders, err := n.read(f, c)
	if err != nil {
		return err
	}
	if w.count.Add(int64(len(n.files))) > maxFiles || strings.Count(f.path, "/") > maxDepth {
		return errs.Invalid("%s has more than %d files and folders, or folders more than %d deep", f.dir, maxFiles, maxDepth).
			Hint("name what the run does not need in %s", ownIgnoreFile)
	}
	for _, sub := range subfolders {
		child := &node{path: sub.path, optional: !sub.choice.sent() || path.Base(sub.path) == outputsFolder}
		n.children = append(n.children, child)
		visit := func() error { return w.visit(sub.folder, sub.choice, child) }
		if !w.group.TryGo(visit) {
			if err := visit(); err != nil {
				return err
			}
		}
	}
	return nil
}

// read fills the node with what is directly in its folder.
func (n *node) read(f *folder, c choice) (subfolders []subfolder, err error) {
	dir, names, err := openDir(f.local(""), f.path)
	if err != nil {
		return nil, n.unreadable(f, c, err)
	}
	defer dir.close()
	n.emptySubmodule = len(names) == 0 && c.sent() && c.entry != nil && c.entry.IsSubmodule()
	slices.SortFunc(names, func(a, b name) int { return strings.Compare(a.name, b.name) })
	has := func(wanted string) bool {
		_, found := slices.BinarySearchFunc(names, wanted, func(e name, wanted string) int { return strings.Compare(e.name, wanted) })
		return found
	}
	if err := f.enter(c, has); err != nil {
		return nil, err
	}
	if f.path == "" {
		f.noteTopVenv(has)
	} else if reason := f.reasonToHold(c, has); reason != "" {
		n.hold(f, c, reason, names)
	}
	if !f.ignored && !f.excluded {
		n.files = make([]File, 0, len(names))
	}
	for _, e := range names {
		c := f.choose(e.name, e.path, e.isFolder)
		if !c.sent() && !c.search {
			continue
		}
		file, err := dir.lstat(e.name)
		if err == nil && file.Mode.Type() == fs.ModeSymlink {
			file.Target, err = os.Readlink(f.local(e.name))
			file.Target = filepath.ToSlash(file.Target)
		}
		if isAbsent(err) {
			continue
		} else if err != nil {
			return nil, errUnreadable(f.local(e.name), err)
		}
		file.Path, file.Vouched = e.path, c.vouched
		switch {
		case file.Mode.IsDir() != e.isFolder:
			return nil, errs.Errorf("%s changed while it was being listed", f.local(e.name)).Hint("try again")
		case e.isFolder:
			subfolders = append(subfolders, subfolder{f.child(e.name, c), c})
		case file.Mode.Type()&^fs.ModeSymlink != 0:
			continue
		case !c.vouched && !c.named && isCredential(e.path):
			n.held = append(n.held, Held{e.path, Credential})
			continue
		case !c.vouched && !c.named && f.isVenvPart(e.path, false):
			n.held = append(n.held, Held{e.path, VirtualEnv})
			continue
		case c.entry == nil || f.foreign:
			n.untracked = append(n.untracked, e.path)
		default:
			c.entry.note(f.checkout.index.Compare(c.entry.Entry, file.stat()))
		}
		n.files = append(n.files, file)
	}
	return subfolders, nil
}

// reasonToHold says why the untracked part of a folder should stay here, or "".
func (f *folder) reasonToHold(c choice, has func(name string) bool) Reason {
	switch {
	case !c.sent() || f.released:
	case f.isVenv(has):
		return VirtualEnv
	case isCredentialFolder(f.path) && c.entry == nil && !has("__init__.py"):
		return Credential
	}
	return ""
}

// hold keeps back what is untracked in a folder, unless a "!" line names the folder.
func (n *node) hold(f *folder, c choice, reason Reason, names []name) {
	if c.named {
		f.released = true
		return
	}
	if slices.ContainsFunc(names, func(e name) bool {
		c := f.choose(e.name, e.path, e.isFolder)
		return c.sent() && !c.vouched && !c.named
	}) {
		n.held = append(n.held, Held{path.Clean(f.path), reason})
	}
	f.ignored, f.held, n.optional = true, true, true
}

// unreadable returns nil for a folder that has gone, or from which nothing would be sent.
func (n *node) unreadable(f *folder, c choice, err error) error {
	n.optional = true
	switch {
	case f.path == "":
	case isAbsent(err):
		return nil
	case !errors.Is(err, fs.ErrPermission) || len(f.tracked) > 0 || c.named || c.search:
	case path.Base(f.path) == "lost+found":
		return nil
	case isCredentialFolder(f.path):
		n.held = append(n.held, Held{path.Clean(f.path), Credential})
		return nil
	}
	return errUnreadable(f.local(""), err)
}

func errUnreadable(path string, err error) error {
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		err = inner.Err
	}
	return errs.Errorf("cannot read %s: %w", path, err).Hint("make it readable, or name it in %s", ownIgnoreFile)
}

func isAbsent(err error) bool {
	return err != nil && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR))
}

// prune drops the optional folders that send nothing.
func (n *node) prune() {
	empty := map[string]bool{}
	for _, child := range n.children {
		if child.prune(); child.optional && len(child.files) == 0 {
			empty[path.Clean(child.path)] = true
		}
	}
	if len(empty) > 0 {
		n.files = slices.DeleteFunc(n.files, func(f File) bool { return empty[f.Path] })
	}
}

// flatten appends the files in the order of their paths, where "a.txt" comes between "a" and "a/b".
func (n *node) flatten(l *Listing, untracked *[]string) {
	l.HeldBack, *untracked = append(l.HeldBack, n.held...), append(*untracked, n.untracked...)
	if n.emptySubmodule {
		l.EmptySubmodules = append(l.EmptySubmodules, path.Clean(n.path))
	}
	slices.SortFunc(n.children, func(a, b *node) int { return strings.Compare(a.path, b.path) })
	files := n.files
	for _, child := range n.children {
		before := 0
		for before < len(files) && files[before].Path < child.path {
			before++
		}
		l.Files, files = append(l.Files, files[:before]...), files[before:]
		child.flatten(l, untracked)
	}
	l.Files = append(l.Files, files...)
}
