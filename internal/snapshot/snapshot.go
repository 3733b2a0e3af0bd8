// Package snapshot stores a project folder as it is at one moment.
//
// Files whose stamps have not changed are not read again. On Windows every file is, and none is executable.
// A Git LFS pointer, or a submodule that is not checked out, is taken as it is, with a notice.
package snapshot

import (
	"context"
	"maps"
	"path/filepath"
	"slices"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/project"
	"github.com/gpudev-go/gpudev/internal/store"
)

// Source is a folder, with the rules for what of it is taken.
type Source struct {
	Dir string
	project.Options
	// Notice hears what is left out or looks wrong. It may be nil.
	Notice func(errs.Text)
}

// Snapshot is a stored folder.
type Snapshot struct {
	ID   string // the same for the same files, whatever their times
	Tree store.Hash
	Git  project.Git
}

const idLength = 16

// Take stores what is not stored yet.
func Take(ctx context.Context, to *store.Writer, source Source) (Snapshot, error) {
	r, err := newReader(ctx, to.Store, source)
	if err != nil {
		return Snapshot{}, err
	}
	r.writer = to
	last := r.cache.summary()
	if last.Listing != r.digest || !to.Intact(last.Tree) {
		tree, err := r.read(ctx)
		if err != nil {
			return Snapshot{}, err
		}
		last = summary{Listing: r.digest, ID: tree.ID().String()[:idLength], Findings: r.findings()}
		if last.Tree, err = to.AddTree(tree); err != nil {
			return Snapshot{}, err
		}
		r.remember(last)
	}
	r.report(last.Findings)
	return Snapshot{ID: last.ID, Tree: last.Tree, Git: r.listing.Git}, nil
}

// Changes names the files in which a folder differs from a tree, and stores nothing.
func Changes(ctx context.Context, files store.Store, source Source, since store.Hash) ([]string, error) {
	source.Notice = nil
	r, err := newReader(ctx, files, source)
	if err != nil {
		return nil, err
	}
	if last := r.cache.summary(); last.Listing == r.digest && last.Tree == since {
		return nil, nil
	}
	before, err := files.ReadTree(since)
	if err != nil {
		return nil, err
	}
	now, err := r.read(ctx)
	differing := map[string]string{}
	for _, entry := range slices.Concat(before, now) {
		if identity := entry.Identity(); differing[entry.Path] == identity {
			delete(differing, entry.Path)
		} else {
			differing[entry.Path] += identity
		}
	}
	return slices.Sorted(maps.Keys(differing)), err
}

// Open returns a tree whose files are all intact. One that is not is taken from dir, if that still has it.
func Open(ctx context.Context, files store.Store, hash store.Hash, dir string) (store.Tree, error) {
	tree, err := files.ReadTree(hash)
	if err != nil {
		return nil, err
	}
	damaged := slices.DeleteFunc(slices.Clone(tree), func(e store.Entry) bool { return !e.Mode.IsRegular() || ctx.Err() != nil || files.Intact(e.Content) })
	if len(damaged) == 0 {
		return tree, ctx.Err()
	}
	writer, err := files.Write(ctx)
	if err != nil {
		return nil, err
	}
	defer writer.Close()
	for _, entry := range damaged {
		_, _ = readFile(ctx, writer, filepath.Join(dir, entry.Path), true) // the next line says whether it helped
		if !files.Intact(entry.Content) {
			return nil, errs.Errorf("the copy of %q in %s %w", entry.Path, files.Path(entry.Content), store.ErrDamaged)
		}
	}
	return tree, nil
}
