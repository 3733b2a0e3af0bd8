package artifact

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/blob"
)

const (
	maxEntries = 1_000_000
	maxDepth   = 100
	// noteMark ends a tree's lines. JSON cannot hold it.
	noteMark = "\x00"
)

// Contents is stored files and folders. A file's folders need not be listed.
type Contents struct {
	Tree store.Tree
	// Single says that it stands for a lone file, the tree's only entry, and not for a folder.
	Single bool
	// Note is committed and read together with the tree. It does not count for the digest, and the methods here drop it.
	Note []byte
}

// Totals counts the files and their bytes.
func (c Contents) Totals() (files int, size int64) {
	for _, entry := range c.Tree {
		if entry.Mode.IsRegular() {
			files, size = files+1, size+entry.Size
		}
	}
	return files, size
}

// Sub returns the file or folder at a path. "" and "." mean the whole.
func (c Contents) Sub(name string) (sub Contents, found bool) {
	if name = path.Clean(name); name == "." {
		return c, true
	}
	for _, entry := range c.Tree {
		rest, inside := strings.CutPrefix(entry.Path, name+"/")
		switch {
		case entry.Path == name && entry.Mode.IsRegular():
			return Contents{Tree: store.Tree{entry}}.As(path.Base(name)), true
		case inside:
			entry.Path = rest
			sub.Tree = append(sub.Tree, entry)
		}
		found = found || inside || entry.Path == name
	}
	return sub, found
}

// As gives a lone file another name.
func (c Contents) As(fileName string) Contents {
	entry := c.Tree[0]
	entry.Path = fileName
	return Contents{Tree: store.Tree{entry}, Single: true}
}

// Under returns a folder that holds c at a path.
func (c Contents) Under(folder string) Contents {
	var tree store.Tree
	if folder = path.Clean(folder); folder != "." {
		tree = append(tree, store.Entry{Path: folder, Mode: fs.ModeDir | 0o755})
	}
	for _, entry := range c.Tree {
		entry.Path = path.Join(folder, entry.Path)
		tree = append(tree, entry)
	}
	return Contents{Tree: tree}
}

// Merge returns a folder with the entries of both. Where they share a path, b's counts.
func Merge(a, b Contents) Contents {
	tree := slices.Concat(b.Tree, a.Tree)
	sortTree(tree)
	return Contents{Tree: slices.CompactFunc(tree, func(x, y store.Entry) bool { return x.Path == y.Path })}
}

func sortTree(tree store.Tree) {
	slices.SortStableFunc(tree, func(a, b store.Entry) int { return strings.Compare(a.Path, b.Path) })
}

func sum(data []byte) store.Hash { return sha256.Sum256(data) }

// check refuses a sorted tree that could write outside a folder, or read outside a name: others write to a shared bucket.
func (c Contents) check(name Name) error {
	if len(c.Tree) > maxEntries {
		return errs.Invalid("it has over %d files and folders", maxEntries)
	}
	if c.Single && (len(c.Tree) != 1 || !c.Tree[0].Mode.IsRegular()) {
		return errs.Invalid("it is not one file")
	}
	objects := name.under("objects")
	for i, entry := range c.Tree {
		if !isCleanPath(entry.Path) || i > 0 && entry.Path <= c.Tree[i-1].Path || entry.Link != "" || entry.Mode&fs.ModeType&^fs.ModeDir != 0 {
			return errs.Invalid("%.200q is not a file or folder with a path of its own", entry.Path)
		}
		left := entry.Size
		for _, piece := range entry.Pieces {
			if left <= 0 || piece.Size != min(left, store.PieceSize) || piece.Offset < 0 || !isObjectKey(piece.Object, objects) {
				return errs.Invalid("%.200q has a piece that is not valid", entry.Path)
			}
			left -= piece.Size
		}
		if entry.Mode.IsRegular() && (left != 0 || entry.Content != store.FileHash(entry.Pieces)) {
			return errs.Invalid("the pieces of %.200q do not make it up", entry.Path)
		}
	}
	return nil
}

func isObjectKey(key, prefix string) bool {
	return strings.HasPrefix(key, prefix) && isCleanPath(key) && !strings.Contains(key, `\`)
}

// Read lists a version's files.
func (s *Store) Read(ctx context.Context, version Version) (Contents, error) {
	contents, err := s.readTree(ctx, version.Name, version.Tree)
	if contents.Single = version.Single; err == nil {
		if invalid := contents.check(version.Name); invalid != nil {
			err = errs.Errorf("the list of its files %w: %v", store.ErrDamaged, invalid)
		}
	}
	if errors.Is(err, store.ErrDamaged) {
		if _, gone := s.readRecord(ctx, version.Name, version.Number); errors.Is(gone, errs.ErrNotFound) {
			return Contents{}, gone
		}
	}
	if err != nil {
		return Contents{}, errs.About(version.title(), err)
	}
	return contents, nil
}

func (s *Store) readTree(ctx context.Context, name Name, list store.Piece) (Contents, error) {
	damaged := errs.Errorf("the list of its files, %.300s in %v, %w", list.Object, s.blobs, store.ErrDamaged)
	if !isObjectKey(list.Object, name.under("objects")) {
		return Contents{}, damaged
	}
	text, err := blob.ReadAll(ctx, s.blobs, list.Object, list.Size)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Contents{}, err
	}
	lines, note, _ := bytes.Cut(text, []byte(noteMark))
	tree, invalid := store.DecodeTree(lines)
	if err != nil || invalid != nil || sum(text) != list.Hash {
		return Contents{}, damaged
	}
	return Contents{Tree: tree, Note: note}, nil
}

// encode gives the object that readTree reads.
func (c Contents) encode() ([]byte, error) {
	text, err := c.Tree.Encode()
	if len(c.Note) > 0 {
		text = slices.Concat(text, []byte(noteMark), c.Note)
	}
	return text, err
}
