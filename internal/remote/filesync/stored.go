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
	// Open, unless nil, stands in for Copy.
	Open func(context.Context) Content
	// OtherHash says that SHA256 tells contents apart, but is not their plain hash.
	OtherHash bool
}

// Content is an open Stored file. Its errors end the upload, unless they are fs.ErrNotExist.
type Content interface {
	io.ReaderAt
	io.Closer
}

func (f Stored) open(ctx context.Context) (Content, error) {
	if f.Open != nil {
		return f.Open(ctx), nil
	}
	return openForReading(f.Copy)
}

func (f Stored) read(ctx context.Context) ([]byte, error) {
	if f.Open == nil {
		return os.ReadFile(f.Copy)
	}
	file := f.Open(ctx)
	defer closeQuietly(file)
	data := make([]byte, f.Size)
	_, err := io.ReadFull(io.NewSectionReader(file, 0, f.Size), data)
	return data, err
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
	return contents, eachIndex(ctx, localWorkers, len(files), func(ctx context.Context, i int) error {
		data, err := t.files[files[i].path].read(ctx)
		contents[i] = content{data: data, whole: int64(len(data)) == files[i].size, after: files[i].stamp}
		return err
	})
}

func (t storedTree) readRange(ctx context.Context, path string, part span) (io.ReadCloser, error) {
	file, err := t.files[path].open(ctx)
	if err != nil {
		return nil, err
	}
	return &localRange{ctx, io.NewSectionReader(file, part.offset, part.length), file}, nil
}

func (t storedTree) hashFiles(_ context.Context, files []*entry) (map[string]digest, error) {
	sums := make(map[string]digest, len(files))
	for _, e := range files {
		if file := t.files[e.path]; !file.OtherHash {
			sums[e.path] = file.SHA256
		}
	}
	return sums, nil
}
