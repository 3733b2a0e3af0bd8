package model

import (
	"context"
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/snapshot"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
)

// File is a gpudev.StoredFile, which documents the fields.
type File struct {
	Name      string
	IsDir     bool
	Size      int64
	FileCount int
	ModTime   time.Time
}

func fileOf(version artifact.Version) File {
	return File{Name: version.Name.Name, IsDir: !version.Single, Size: version.Size, FileCount: version.Files, ModTime: version.CreatedAt}
}

func filesOf(contents artifact.Contents, folder string) (files []File) {
	for _, entry := range contents.Tree {
		if entry.Mode.IsRegular() {
			files = append(files, File{Name: path.Join(folder, entry.Path), Size: entry.Size, FileCount: 1, ModTime: time.Unix(0, entry.ModTime)})
		}
	}
	return files
}

func storageName(name string) artifact.Name { return artifact.Name{Kind: artifact.Storage, Name: name} }

// within reports whether a name is a prefix, or lies under it. All lie under "".
func within(prefix, name string) bool { return prefix == "" || strings.HasPrefix(name+"/", prefix+"/") }

// namesUnder is errs.ErrNotFound if there is none, unless the prefix is "".
func (l Library) namesUnder(ctx context.Context, prefix string) ([]string, error) {
	names, err := l.store().Names(ctx, artifact.Storage)
	names = slices.DeleteFunc(names, func(name string) bool { return !within(prefix, name) })
	if err == nil && len(names) == 0 && prefix != "" {
		err = l.errNotStored(prefix)
	}
	return names, err
}

func (l Library) errNotStored(name string) error {
	return errs.OfKind(errs.ErrNotFound, "nothing is stored as %.200q in %v", name, l.store().Blobs()).Hint("{Client.ListStorage} shows what is")
}

// findStored returns a name or a path inside one. found is false if it lies in no name, and so may be a prefix.
func (l Library) findStored(ctx context.Context, ref string) (_ artifact.Contents, found bool, _ error) {
	version, sub, err := l.store().FindStored(ctx, ref)
	if errors.Is(err, errs.ErrNotFound) {
		return artifact.Contents{}, false, nil
	} else if err != nil {
		return artifact.Contents{}, false, err
	}
	whole, err := l.store().Read(ctx, version)
	if err != nil {
		return artifact.Contents{}, false, err
	}
	contents, found := whole.Sub(sub)
	if !found || whole.Single && sub != "" {
		return artifact.Contents{}, false, l.errNotStored(ref)
	}
	return contents, true, nil
}

// ListStored returns the names under a prefix, or the files inside one. It may return some beside an error.
func (l Library) ListStored(ctx context.Context, prefix string) ([]File, error) {
	prefix = strings.TrimRight(prefix, "/")
	switch {
	case prefix == runsName:
		return l.listRuns(ctx, false)
	case within(runsName, prefix):
		d, err := l.findRun(ctx, prefix)
		return filesAt(d.contents, d.title), err
	case prefix != "":
		if contents, found, err := l.findStored(ctx, prefix); found || err != nil {
			return filesAt(contents, prefix), err
		}
	}
	names, err := l.namesUnder(ctx, prefix)
	if err != nil {
		return nil, err
	}
	files, err := gather(names, func(name string) ([]File, error) {
		version, err := l.store().Find(ctx, storageName(name), 0)
		if errors.Is(err, errs.ErrNotFound) {
			return nil, nil // it has just been deleted
		} else if err != nil {
			return nil, err
		}
		return []File{fileOf(version)}, nil
	})
	if prefix != "" {
		return files, err
	}
	runs, runsErr := l.listRuns(ctx, true)
	return append(files, runs...), errors.Join(err, runsErr)
}

// filesAt names the files of what lies at ref.
func filesAt(contents artifact.Contents, ref string) []File {
	if contents.Single {
		return filesOf(contents.As(path.Base(ref)), path.Dir(ref))
	}
	return filesOf(contents, ref)
}

// GetStored copies a name, a path inside one, or all names under a prefix.
func (l Library) GetStored(ctx context.Context, ref, local string, overwrite bool) error {
	ref = strings.TrimRight(ref, "/")
	into := local != "" && os.IsPathSeparator(local[len(local)-1])
	if local == "" {
		local = path.Base(ref)
	}
	local, err := runner.LocalPath(local)
	if err != nil {
		return err
	}
	find, fetch := l.findAll, l.fetch
	if within(runsName, ref) {
		find, fetch = l.findRun, l.fetchModel
	}
	d, err := find(ctx, ref)
	if err != nil {
		return err
	}
	d.dir, d.overwrite = local, overwrite
	if info, err := os.Stat(local); d.contents.Single && (into || err == nil && info.IsDir()) {
		d.contents = d.contents.As(path.Base(ref))
	} else if d.contents.Single {
		d.contents, d.dir = d.contents.As(filepath.Base(local)), filepath.Dir(local)
	}
	return fetch(ctx, d)
}

// findAll is findStored that also takes a prefix, as a folder of its names.
func (l Library) findAll(ctx context.Context, ref string) (download, error) {
	contents, found, err := l.findStored(ctx, ref)
	d := download{from: l.store(), title: ref, contents: contents}
	if found || err != nil {
		return d, err
	}
	names, err := l.namesUnder(ctx, ref)
	if err != nil {
		return d, err
	}
	tree, err := gather(names, func(name string) ([]store.Entry, error) {
		contents, found, err := l.findStored(ctx, name)
		at := strings.TrimPrefix(name, ref+"/")
		switch {
		case !found:
			return nil, err
		case contents.Single:
			return contents.As(at).Tree, nil
		}
		return contents.Under(at).Tree, nil
	})
	d.contents = artifact.Merge(artifact.Contents{}, artifact.Contents{Tree: tree})
	return d, err
}

// Remove deletes a name with all its versions.
func (l Library) Remove(ctx context.Context, name string) error {
	name = strings.TrimRight(name, "/")
	if within(runsName, name) {
		return l.removeRun(ctx, name)
	}
	newest, sub, err := l.store().FindStored(ctx, name)
	switch {
	case errors.Is(err, errs.ErrNotFound):
		names, err := l.namesUnder(ctx, name)
		if err != nil {
			return err
		}
		return errs.Invalid("%q is only the start of other names", name).Hint("delete each of %s", snapshot.List(names))
	case err != nil && !errors.Is(err, store.ErrDamaged):
		return err
	case sub != "":
		return errs.Invalid("%q lies inside %q, which is stored as a whole", name, newest.Name.Name).Hint("put that again without it, or delete all of it")
	}
	// The newest goes last, so that an interruption does not bring an older one back.
	older, err := l.versionsBefore(ctx, newest.Name, newest.Number)
	if err == nil {
		err = l.delete(ctx, append(older, newest)...)
	}
	if err == nil {
		l.tidy(ctx, artifact.Storage)
	}
	return err
}

// versionsBefore gives only names and numbers, oldest first, which is enough to delete them.
func (l Library) versionsBefore(ctx context.Context, name artifact.Name, end int) (versions []artifact.Version, _ error) {
	numbers, err := l.store().Numbers(ctx, name)
	for _, number := range numbers {
		if number < end {
			versions = append(versions, artifact.Version{Name: name, Number: number})
		}
	}
	return versions, err
}
