package filesync

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"math"
	"time"
)

// memoryFile is a source of one file, under any name. It is never written to.
type memoryFile struct {
	writer
	unhashed
	file entry
	data []byte
}

func newMemoryFile(data []byte, perm fs.FileMode) *memoryFile {
	return &memoryFile{data: data, file: entry{
		kind: regular, perm: perm.Perm(), stamp: stamp{size: int64(len(data)), mtime: time.Now().UnixNano()},
	}}
}

func (m *memoryFile) list(context.Context, query) (*listing, error) {
	// The data cannot change, so by this clock it is never fresh.
	l := newListing(math.MaxInt64)
	*l.root = m.file
	return l, nil
}

func (m *memoryFile) stat(_ context.Context, paths []string) (map[string]*entry, error) {
	return map[string]*entry{paths[0]: &m.file}, nil
}

func (m *memoryFile) realPaths(_ context.Context, paths []string) ([]string, error) {
	return paths, nil
}

func (m *memoryFile) readFiles(context.Context, []*entry) ([]content, error) {
	return []content{{data: m.data, whole: true, after: m.file.stamp}}, nil
}

func (m *memoryFile) readRange(_ context.Context, _ string, part span) (io.ReadCloser, error) {
	return io.NopCloser(bytes.NewReader(m.data[part.offset:][:part.length])), nil
}

// unhashed is part of a tree that is hashed by reading it.
type unhashed struct{}

func (unhashed) hashFiles(context.Context, []*entry) (map[string]digest, error) { return nil, nil }

func (unhashed) hashBlocks(context.Context, string, int64, int64) ([]digest, error) { return nil, nil }
