package filesync

import (
	"context"
	"encoding/binary"
	"io"
	"io/fs"
	"math"
	"os"
	"time"
)

// Stored is a file, folder or link of a folder that exists only as a list.
type Stored struct {
	Path          string // with slashes
	Mode          fs.FileMode
	Size, ModTime int64
	Link          string
	// Copy is a local file that never changes, and SHA256 the hash of its content.
	Copy   string
	SHA256 digest
}

// UploadStored is Upload for a list of files, parents first. name stands for it in messages.
func (s *Syncer) UploadStored(ctx context.Context, name, remote string, files []Stored, options Options) (Result, error) {
	source := storedTree{localTree: &localTree{}, files: make(map[string]Stored, len(files))}
	for _, file := range files {
		if err := checkPath(file.Path); err != nil {
			return Result{}, err
		}
		source.files[file.Path] = file
	}
	return s.newTransfer(options).attempts(ctx, name, remote, func(a *attempt, here, there place, _ *visit) error {
		a.from, a.to, a.source, a.listedAt = here, there, source, time.Now()
		a.scan = newScan(source, Options{}, false, there)
		// The files cannot change, so by this clock none is fresh.
		a.scan.listing = newListing(math.MaxInt64)
		a.scan.listing.root = newFolder(".")
		for _, file := range files {
			a.scan.entries = append(a.scan.entries, file.entry())
		}
		existing, err := a.surveyFolder(ctx, nil)
		if err != nil {
			return err
		}
		p, err := a.plan(ctx, existing)
		if err != nil {
			return err
		}
		if err := a.carryOut(ctx, p); err != nil {
			return err
		}
		return a.checkSteady()
	})
}

func (f Stored) entry() *entry {
	e := newFolder(f.Path)
	switch e.perm = f.Mode.Perm(); {
	case f.Link != "":
		e.kind, e.link = symlink, f.Link
	case !f.Mode.IsDir():
		// A partial copy is named after the stamp, so that must differ for another content.
		e.kind, e.stamp = regular, stamp{size: f.Size, mtime: f.ModTime, inode: binary.LittleEndian.Uint64(f.SHA256[:])}
	}
	return e
}

// storedTree reads each file from its copy. It is never listed or written to.
type storedTree struct {
	*localTree
	files map[string]Stored
}

func (t storedTree) stat(_ context.Context, paths []string) (map[string]*entry, error) {
	found := make(map[string]*entry, len(paths))
	for _, path := range paths {
		found[path] = t.files[path].entry()
	}
	return found, nil
}

func (t storedTree) readFiles(ctx context.Context, files []*entry) ([]content, error) {
	contents := make([]content, len(files))
	for i, e := range files {
		data, err := os.ReadFile(t.files[e.path].Copy)
		if err != nil {
			return nil, err
		}
		contents[i] = content{data: data, whole: int64(len(data)) == e.size, after: e.stamp}
	}
	return contents, ctx.Err()
}

func (t storedTree) readRange(ctx context.Context, path string, part span) (io.ReadCloser, error) {
	return (&localTree{root: t.files[path].Copy}).readRange(ctx, ".", part)
}

func (t storedTree) hashFiles(_ context.Context, files []*entry) (map[string]digest, error) {
	sums := make(map[string]digest, len(files))
	for _, e := range files {
		sums[e.path] = t.files[e.path].SHA256
	}
	return sums, nil
}
