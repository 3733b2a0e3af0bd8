package filesync

import (
	"context"
	"io"
)

// pinnedTree reads a folder's files from wherever their versions were found. It is never listed or written to.
type pinnedTree struct {
	tree                   // the machine's root
	at   map[string]string // by a file's path in the folder
}

func (t *pinnedTree) moved(files []*entry) []*entry {
	moved := make([]*entry, len(files))
	for i, e := range files {
		moved[i] = new(*e)
		moved[i].path = t.at[e.path]
	}
	return moved
}

// byFolderPath turns an answer about where files are read into one about their paths in the folder.
func byFolderPath[T any](t *pinnedTree, paths []string, answer map[string]T) map[string]T {
	result := make(map[string]T, len(answer))
	for _, path := range paths {
		if value, ok := answer[t.at[path]]; ok {
			result[path] = value
		}
	}
	return result
}

func (t *pinnedTree) stat(ctx context.Context, paths []string) (map[string]*entry, error) {
	moved := make([]string, len(paths))
	for i, path := range paths {
		moved[i] = t.at[path]
	}
	found, err := t.tree.stat(ctx, moved)
	return byFolderPath(t, paths, found), err
}

func (t *pinnedTree) readFiles(ctx context.Context, files []*entry) ([]content, error) {
	return t.tree.readFiles(ctx, t.moved(files))
}

func (t *pinnedTree) readRange(ctx context.Context, path string, part span) (io.ReadCloser, error) {
	return t.tree.readRange(ctx, t.at[path], part)
}

func (t *pinnedTree) hashFiles(ctx context.Context, files []*entry) (map[string]digest, error) {
	sums, err := t.tree.hashFiles(ctx, t.moved(files))
	return byFolderPath(t, pathsOf(files), sums), err
}

func (t *pinnedTree) hashBlocks(ctx context.Context, path string, size, block int64) ([]digest, error) {
	return t.tree.hashBlocks(ctx, t.at[path], size, block)
}
