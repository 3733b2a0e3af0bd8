package direct

import (
	"context"
	"errors"
	"io"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
)

// Get says what a machine is to fetch.
type Get struct {
	Tree     store.Tree
	Dir      string
	Mirror   bool // all else in Dir is deleted
	Progress Progress
}

// Skipped counts the files that were right already, by the machine's word.
type Skipped struct {
	Files int
	Bytes int64
}

// Get has the machine fetch a tree, less the files that it has. A file gets its name once all its pieces are checked.
func (l *Link) Get(ctx context.Context, from *artifact.Store, get Get) (Skipped, error) {
	bucket, err := presignerOf(from)
	if err != nil {
		return Skipped{}, err
	}
	tree, err := WithFolders(get.Tree)
	if err != nil {
		return Skipped{}, err
	}
	t := &task{bucket: from.Location(), dir: get.Dir, progress: get.Progress}
	files, numbers := make([]orderedFile, len(tree)), map[string]int{}
	var objects []string
	for i, entry := range tree {
		files[i] = orderedFile{
			Path: []byte(entry.Path), Folder: entry.Mode.IsDir(), Mode: entry.Mode.Perm(), Size: entry.Size, ModTime: entry.ModTime,
			Pieces: []orderedPiece{},
		}
		if !isWhole(entry) {
			return Skipped{}, errs.Errorf("the record of %q %w", entry.Path, store.ErrDamaged)
		}
		for _, piece := range entry.Pieces {
			if _, seen := numbers[piece.Object]; !seen {
				numbers[piece.Object], objects = len(objects), append(objects, piece.Object)
			}
			files[i].Pieces = append(files[i].Pieces, orderedPiece{numbers[piece.Object], piece.Offset, piece.Size, piece.Hash})
			t.total += piece.Size
		}
	}
	t.order = func(ctx context.Context) (_ order, err error) {
		o := order{Verb: "get", Files: files, Mirror: get.Mirror, URLs: make([]string, len(objects))}
		for i, object := range objects {
			if o.URLs[i], _, err = bucket.PresignGet(ctx, object, validFor(t.total)); err != nil {
				return o, err
			}
			o.Probe = o.URLs[0]
		}
		return o, nil
	}
	t.hear = func(ctx context.Context, said line) error {
		if said.Failure == nil || said.Failure.Kind != damaged {
			return nil
		}
		return checkPiece(ctx, from, tree, said.Failure)
	}
	end, err := l.carryOut(ctx, t)
	return Skipped(end), err
}

// checkPiece reads a piece that a machine calls damaged, since the fault may lie with the machine or its network.
func checkPiece(ctx context.Context, from *artifact.Store, tree store.Tree, claim *failure) error {
	entry, found := tree.Find(string(claim.Path))
	if !found || claim.Piece < 0 || claim.Piece >= len(entry.Pieces) {
		return errs.Errorf("%w: it names a piece that was not asked for", errReport)
	}
	entry.Size, entry.Pieces = entry.Pieces[claim.Piece].Size, entry.Pieces[claim.Piece:][:1]
	file := from.OpenFile(ctx, entry)
	_, err := io.Copy(io.Discard, file)
	return errors.Join(err, file.Close())
}

// isWhole reports whether an entry is a folder, or a file whose pieces lie where the script takes them to.
func isWhole(entry store.Entry) bool {
	if entry.Mode.IsDir() {
		return len(entry.Pieces) == 0
	}
	rest := entry.Size
	for _, piece := range entry.Pieces {
		if piece.Size <= 0 || piece.Size != min(rest, store.PieceSize) || piece.Offset < 0 {
			return false
		}
		rest -= piece.Size
	}
	return rest == 0 && entry.Mode.IsRegular() && entry.Link == ""
}
