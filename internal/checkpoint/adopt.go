package checkpoint

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/tree"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
)

// Adopt makes the first generation of files that are here already: each path in the checkpoint, with where it lies.
func (g Generations) Adopt(sources map[string]string) error {
	files, err := describe(sources)
	if err != nil {
		return err
	}
	return g.add(generation{}, group(files), func(file filesync.File) string { return sources[file.Path] })
}

func describe(sources map[string]string) (files []filesync.File, _ error) {
	for _, path := range slices.Sorted(maps.Keys(sources)) {
		info, err := os.Lstat(sources[path])
		if err != nil {
			return nil, err
		}
		link, _ := os.Readlink(sources[path]) // "" for a file
		files = append(files, filesync.File{
			Path: path, Link: filepath.ToSlash(link), Size: info.Size(), Modified: info.ModTime().UnixNano(), Log: filesync.IsLog(path),
		})
	}
	return files, nil
}

// AdoptStored makes the first generation of another run's whole saves in a bucket.
func (g Generations) AdoptStored(ctx context.Context, from Stored) error {
	dir := g.Scratch()
	copies, err := from.download(ctx, dir)
	if err != nil {
		return err
	}
	for _, link := range linksAmong(from.intact.files()) {
		copies[link.Path] = filepath.Join(dir, link.Path)
		if err := makeLink(dir, link); err != nil {
			return err
		}
	}
	return errors.Join(g.Adopt(copies), tree.Remove(dir))
}

// makeLink stays inside dir, whatever a shared bucket says.
func makeLink(dir string, link filesync.File) error {
	if !filepath.IsLocal(filepath.Join(filepath.Dir(link.Path), link.Link)) || filepath.IsAbs(link.Link) {
		return errs.Invalid("the link %q leads out of its folder", link.Path)
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	return errors.Join(root.MkdirAll(filepath.Dir(link.Path), 0o777), root.RemoveAll(link.Path), root.Symlink(filepath.FromSlash(link.Link), link.Path))
}

// Scratch is a folder for a checkpoint that is on its way from one kind of storage to another.
func (g Generations) Scratch() string { return g.path("earlier") }

// download returns where each of the whole saves' files lies, but for the links.
func (s Stored) download(ctx context.Context, dir string) (map[string]string, error) {
	files, sources := only(s.intact.files(), s.copies), map[string]string{}
	for path := range files {
		sources[path] = filepath.Join(dir, path)
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	return sources, s.artifacts.Download(ctx, artifact.Contents{Tree: placed(".", files)}, dir, artifact.DownloadOptions{Overwrite: true})
}

// Adopt is Generations.Adopt. The files are gathered in scratch, by hard links where that is possible.
func (v Versions) Adopt(ctx context.Context, sources map[string]string, scratch string) error {
	files, err := describe(sources)
	if err = errors.Join(err, tree.Remove(scratch), os.MkdirAll(scratch, 0o777)); err != nil {
		return err
	}
	defer func() { _ = tree.Remove(scratch) }()
	for _, file := range slices.DeleteFunc(slices.Clone(files), isLink) {
		if err := share(sources[file.Path], filepath.Join(scratch, file.Path)); err != nil {
			return err
		}
	}
	return v.addFirst(ctx, files, nil, scratch)
}

// AdoptStored is Generations.AdoptStored. Within one bucket the server makes the copies; from another they pass through scratch.
func (v Versions) AdoptStored(ctx context.Context, from Stored, scratch string) error {
	files := from.intact.files()
	for i := range files {
		files[i].Inode = 0 // another machine's
	}
	if from.artifacts.Location() == v.Artifacts.Location() {
		return v.addFirst(ctx, files, from.copies, "")
	}
	if _, err := from.download(ctx, scratch); err != nil {
		return err
	}
	if err := v.addFirst(ctx, files, nil, scratch); err != nil {
		return err
	}
	return tree.Remove(scratch)
}

// addFirst takes the files from dir, or if that is "", from copies.
func (v Versions) addFirst(ctx context.Context, files []filesync.File, copies map[string]store.Entry, dir string) error {
	upload, err := v.begin(ctx)
	if err != nil {
		return err
	}
	defer upload.Close()
	if dir != "" {
		sent, err := upload.AddLocal(ctx, dir, nil)
		if err != nil {
			return err
		}
		copies = byPath(sent.Tree)
	}
	return v.commit(ctx, upload, Stored{generation: generation{saves: group(files)}, copies: copies})
}
