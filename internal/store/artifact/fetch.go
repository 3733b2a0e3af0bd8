package artifact

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/store"
)

const (
	// damagedMark follows an object's key, for an empty object that says so.
	damagedMark = ".damaged"
	// maxGap is how many bytes that nobody wants are cheaper to read than another request.
	maxGap = 256 << 10
)

// planRanges groups parts that one request of up to a piece's size can fetch.
func planRanges(parts []part) (ranges [][]part) {
	slices.SortFunc(parts, func(a, b part) int {
		return cmp.Or(strings.Compare(a.piece().Object, b.piece().Object), cmp.Compare(a.piece().Offset, b.piece().Offset))
	})
	var first store.Piece
	var end int64
	for _, p := range parts {
		piece := *p.piece()
		if piece.Object != first.Object || piece.Offset > end+maxGap || piece.Offset+piece.Size > first.Offset+store.PieceSize {
			ranges, first, end = append(ranges, nil), piece, 0
		}
		ranges[len(ranges)-1], end = append(ranges[len(ranges)-1], p), max(end, piece.Offset+piece.Size)
	}
	return ranges
}

// fetchRange gives found the content of each part of one of planRanges' groups, once that is checked.
func (s *Store) fetchRange(ctx context.Context, parts []part, buffer *buffer, found func(part, []byte) error) error {
	first, end := *parts[0].piece(), int64(0)
	for _, p := range parts {
		end = max(end, p.piece().Offset+p.piece().Size)
	}
	data := buffer.sized(end - first.Offset)
	length, err := s.readRange(ctx, first.Object, first.Offset, data)
	if errors.Is(err, fs.ErrNotExist) {
		return s.damaged(parts[0].entry.Path, first)
	} else if err != nil {
		return err
	}
	for _, p := range parts {
		piece := *p.piece()
		start := piece.Offset - first.Offset
		content := data[start : start+piece.Size]
		if start+piece.Size > int64(length) || sum(content) != piece.Hash {
			s.MarkDamaged(ctx, piece.Object)
			return s.damaged(p.entry.Path, piece)
		}
		if err := found(p, content); err != nil {
			return err
		}
	}
	return nil
}

// readRange fills into, or as much of it as the object has.
func (s *Store) readRange(ctx context.Context, key string, offset int64, into []byte) (length int, _ error) {
	body, err := s.blobs.Get(ctx, key, offset, int64(len(into)))
	if err != nil {
		return 0, err
	}
	defer func() { _ = body.Close() }()
	// io.ReadFull would give a short object and a broken connection the same error.
	for err == nil && length < len(into) {
		var n int
		n, err = body.Read(into[length:])
		length += n
	}
	if length == len(into) || errors.Is(err, io.EOF) {
		return length, nil
	}
	return 0, err
}

// MarkDamaged keeps later versions from building on an object, if this client may write.
func (s *Store) MarkDamaged(ctx context.Context, object string) {
	_ = s.blobs.Put(ctx, object+damagedMark, nil)
}

func (s *Store) damaged(file string, piece store.Piece) error {
	return errs.Errorf("the stored copy of %.200q %w (%s in %v)", file, store.ErrDamaged, piece.Object, s.blobs).
		Hint("unless it was deleted meanwhile, publish or put its source again, which makes a new version")
}
