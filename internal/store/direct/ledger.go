package direct

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/blob"
)

const (
	ledgerPrefix  = "sent-"
	ledgerEvery   = 5 * time.Second
	ledgerTimeout = 5 * time.Second
	largestPage   = 256 << 20
	worthNoting   = 1 << 20
)

// ledger notes, among an upload's objects, which pieces they hold, so that a later call need not send them again.
// No machine has a URL for its pages.
type ledger struct {
	blobs     blob.Store
	prefix    string
	unwritten []store.Piece
	writtenAt time.Time
}

func newLedger(blobs blob.Store, prefix string) *ledger {
	return &ledger{blobs: blobs, prefix: prefix, writtenAt: time.Now()}
}

// sizes has those of an upload's objects, by key.
type sizes map[string]int64

func (s sizes) hold(piece store.Piece) bool {
	return piece.Size > 0 && piece.Offset >= 0 && piece.Offset <= s[piece.Object]-piece.Size
}

func (l *ledger) list(ctx context.Context) (sizes, error) {
	objects, err := l.blobs.List(ctx, l.prefix)
	found := sizes{}
	for _, object := range objects {
		found[object.Key] = object.Size
	}
	return found, err
}

// read leaves out pieces whose objects have gone.
func (l *ledger) read(ctx context.Context) (map[store.Hash]store.Piece, error) {
	objects, err := l.list(ctx)
	if err != nil {
		return nil, err
	}
	pieces := map[store.Hash]store.Piece{}
	for key := range objects {
		if !strings.HasPrefix(key, l.prefix+ledgerPrefix) {
			continue
		}
		text, err := blob.ReadAll(ctx, l.blobs, key, largestPage)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		var page []store.Piece
		if json.Unmarshal(text, &page) != nil {
			continue // its pieces are sent again
		}
		for _, piece := range page {
			if objects.hold(piece) {
				pieces[piece.Hash] = piece
			}
		}
	}
	return pieces, nil
}

func (l *ledger) add(piece store.Piece) { l.unwritten = append(l.unwritten, piece) }

func (l *ledger) writeIfDue(ctx context.Context) {
	if time.Since(l.writtenAt) > ledgerEvery {
		l.write(ctx)
	}
}

// write works after the end of ctx too. If it fails, the pieces are only sent again.
func (l *ledger) write(ctx context.Context) {
	if len(l.unwritten) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), ledgerTimeout)
	defer cancel()
	if page, err := json.Marshal(l.unwritten); err == nil {
		_ = l.blobs.Put(ctx, NewSlots(l.prefix+ledgerPrefix, 1)[0], page)
	}
	l.unwritten, l.writtenAt = nil, time.Now()
}
