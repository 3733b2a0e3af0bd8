package artifact

import (
	"context"
	"io"
	"sync"

	"github.com/gpudev-go/gpudev/internal/store"
)

// File reads a stored file. It gives no byte before that byte's piece is checked.
type File struct {
	*io.SectionReader
	pieces *pieceReader
}

// OpenFile touches nothing. The file's reads end with ctx.
func (s *Store) OpenFile(ctx context.Context, entry store.Entry) *File {
	pieces := &pieceReader{fetch: func(index int, buffer *buffer) (content []byte, _ error) {
		err := s.fetchRange(ctx, []part{{&entry, index}}, buffer, func(_ part, checked []byte) error {
			content = checked
			return nil
		})
		return content, err
	}}
	return &File{io.NewSectionReader(pieces, 0, entry.Size), pieces}
}

// Close frees its memory.
func (f *File) Close() error {
	f.pieces.mu.Lock()
	defer f.pieces.mu.Unlock()
	f.pieces.cache = [2]cachedPiece{}
	return nil
}

// pieceReader keeps two neighbouring pieces, as parallel reads cross a border out of order.
type pieceReader struct {
	fetch func(index int, buffer *buffer) ([]byte, error)
	mu    sync.Mutex
	cache [2]cachedPiece
}

type cachedPiece struct {
	index   int
	content []byte // nil: none
	buffer  buffer
}

func (r *pieceReader) ReadAt(into []byte, offset int64) (n int, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for n < len(into) {
		at := offset + int64(n)
		index := int(at / store.PieceSize)
		cached := &r.cache[index%len(r.cache)]
		if cached.content == nil || cached.index != index {
			cached.index = index
			cached.content, err = r.fetch(index, &cached.buffer)
			if err != nil {
				return n, err
			}
		}
		n += copy(into[n:], cached.content[at%store.PieceSize:])
	}
	return n, nil
}
