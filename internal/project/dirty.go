package project

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/gpudev-go/gpudev/internal/project/gitrepo"
)

// compareHead reads HEAD and compares it with the index, while the walk goes on.
func (f *folder) compareHead() <-chan Git {
	result := make(chan Git, 1)
	if f.checkout == nil {
		result <- Git{Dirty: f.orphan}
		return result
	}
	c, prefix := f.checkout, f.above
	if len(f.tracked) > 0 {
		// The index may spell the folder in another case.
		names := strings.SplitAfter(f.tracked[0].Path, "/")
		prefix = strings.Join(names[:min(strings.Count(prefix, "/"), len(names))], "")
	}
	go func() {
		commit, err := c.repo.Head()
		result <- Git{Commit: commit.String(), Dirty: err != nil || c.index.Staged(commit, prefix)}
	}()
	return result
}

// sendsAny reports whether one of some files is listed, and will not be held back for its content.
func (l *Listing) sendsAny(dir string, paths []string) bool {
	return slices.ContainsFunc(paths, func(path string) bool {
		i, found := l.find(path)
		return found && (l.Files[i].Vouched || !l.Files[i].Mode.IsRegular() || !holdsSecret(filepath.Join(dir, path), l.Files[i].Size, Sniff))
	})
}

func holdsSecret(path string, size int64, judge func([]byte, int64) Content) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	head, _ := io.ReadAll(io.LimitReader(file, SniffSize))
	return judge(head, size) == Secret
}

// modified reports whether the files differ from some of the checkout's entries. It is called after the walk.
func (c *checkout) modified(ctx context.Context, entries []tracked) bool {
	var unsure []*tracked
	for i := range entries {
		if state, seen := entries[i].noted(); seen && state == gitrepo.Modified {
			return true
		} else if !seen || state == gitrepo.Unsure {
			unsure = append(unsure, &entries[i])
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(workers())
	for batch := range slices.Chunk(unsure, 32) {
		group.Go(func() error {
			if slices.ContainsFunc(batch, func(t *tracked) bool { return ctx.Err() != nil || c.differs(ctx, t) }) {
				return context.Canceled // which stops the others
			}
			return nil
		})
	}
	return group.Wait() != nil
}

// differs looks at an entry that the walk did not settle.
func (c *checkout) differs(ctx context.Context, t *tracked) bool {
	path := filepath.Join(c.repo.Top, t.Path)
	file, err := lstat(path)
	if err != nil || !filepath.IsLocal(t.Path) {
		return !isAbsent(err) || !t.MayBeMissing()
	}
	if t.IsSubmodule() && file.Mode.IsDir() {
		return c.submoduleDiffers(ctx, t, path)
	}
	state := c.index.Compare(t.Entry, file.stat())
	return state == gitrepo.Modified || state == gitrepo.Unsure && !c.index.SameContent(ctx, t.Entry, path)
}

func (c *checkout) submoduleDiffers(ctx context.Context, t *tracked, path string) bool {
	walked, _ := c.submodules.Load(t)
	inner, _ := walked.(*checkout)
	if inner == nil {
		repo, err := gitrepo.Open(path)
		if repo == nil {
			return err != nil // else it is not checked out
		}
		if inner, err = newCheckout(repo); err != nil || repo.Top == c.repo.Top {
			return true
		}
	}
	commit, err := inner.repo.Head()
	return err != nil || commit != t.ID || inner.index.Staged(commit, "") || inner.modified(ctx, inner.tracked)
}

func (f *File) stat() gitrepo.Stat {
	return gitrepo.Stat{Mode: f.Mode, Size: f.Size, ModTime: f.ModTime, ChangeTime: f.ChangeTime, Inode: f.Inode}
}
