package artifact

import (
	"context"
	"crypto/sha256"
	"errors"
	"io/fs"
	"maps"
	"slices"

	"github.com/gpudev-go/gpudev/internal/store"
)

// maxPacked bounds the pieces in one object, so that small files move side by side too.
const maxPacked = 256

// part is one piece of one of a tree's files.
type part struct {
	entry *store.Entry
	index int
}

func (p part) piece() *store.Piece { return &p.entry.Pieces[p.index] }

// start is where the piece lies in its file.
func (p part) start() int64 { return int64(p.index) * store.PieceSize }

// AddLocal sends a file or folder, with what its links lead to, less the pieces that are there already.
func (u *Upload) AddLocal(ctx context.Context, path string, onProgress Progress) (Contents, error) {
	source, err := listLocal(ctx, path, u.Skip)
	if err != nil {
		return Contents{}, err
	}
	packs, meter := planPacks(source.Tree), newMeter(source.Contents, onProgress)
	err = inParallel(ctx, len(packs), func(ctx context.Context, i int, buffer *buffer) error {
		if err := u.sendPack(ctx, source, packs[i], buffer); err != nil {
			return err
		}
		meter.add(sizeOf(packs[i]))
		return nil
	})
	if err == nil {
		err = source.checkUnchanged(ctx, u.Skip)
	}
	if err != nil {
		return Contents{}, u.failed(ctx, err)
	}
	for i, entry := range source.Tree {
		if entry.Mode.IsRegular() {
			source.Tree[i].Content = store.FileHash(entry.Pieces)
		}
	}
	return source.Contents, nil
}

// planPacks gives each file its pieces, and groups them by object. The same files give the same groups, which lets an upload resume.
func planPacks(tree store.Tree) (packs [][]part) {
	var room int64
	for i := range tree {
		entry := &tree[i]
		for left := entry.Size; left > 0; left -= store.PieceSize {
			size := min(left, store.PieceSize)
			if size > room || len(packs[len(packs)-1]) == maxPacked {
				packs, room = append(packs, nil), store.PieceSize
			}
			packs[len(packs)-1] = append(packs[len(packs)-1], part{entry, len(entry.Pieces)})
			entry.Pieces, room = append(entry.Pieces, store.Piece{Size: size}), room-size
		}
	}
	return packs
}

func sizeOf(parts []part) (size int64) {
	for _, part := range parts {
		size += part.piece().Size
	}
	return size
}

// sendPack stores the new pieces among parts as one object, which is named by their hashes.
func (u *Upload) sendPack(ctx context.Context, source local, parts []part, buffer *buffer) error {
	data, name := buffer.sized(sizeOf(parts))[:0], sha256.New()
	var fresh []*store.Piece
	for _, part := range parts {
		piece := part.piece()
		content := data[len(data) : int64(len(data))+piece.Size]
		if err := source.read(part, content); err != nil {
			return err
		}
		piece.Hash = sum(content)
		if known, found := u.known[piece.Hash]; found && u.canReuse(ctx, known) {
			*piece = known
			continue
		}
		piece.Offset, data = int64(len(data)), data[:len(data)+len(content)]
		name.Write(piece.Hash[:])
		fresh = append(fresh, piece)
	}
	key := u.Prefix() + store.Hash(name.Sum(nil)).String()[:32]
	for _, piece := range fresh {
		piece.Object = key
	}
	if u.sent[key] == int64(len(data)) {
		return nil
	}
	return u.store.blobs.Put(ctx, key, data)
}

// canReuse reads a folder's copy, since a disk does not guard its data as a bucket does.
func (u *Upload) canReuse(ctx context.Context, piece store.Piece) bool {
	if _, isBucket := u.store.Presigner(); isBucket {
		return true
	}
	body, err := u.store.blobs.Get(ctx, piece.Object, piece.Offset, piece.Size)
	if err != nil {
		return false
	}
	defer func() { _ = body.Close() }()
	found, err := store.Sum(body)
	return err == nil && found == piece.Hash
}

// AddStored takes over files whose objects lie anywhere in the same blob store. No data passes through the client.
func (u *Upload) AddStored(ctx context.Context, contents Contents) (Contents, error) {
	contents.Tree = slices.Clone(contents.Tree)
	copyOf := func(object string) string { return u.Prefix() + sum([]byte(object)).String()[:32] }
	needed := map[string]part{} // a part of each object, for messages
	for i := range contents.Tree {
		entry := &contents.Tree[i]
		source := *entry
		entry.Pieces = slices.Clone(entry.Pieces)
		for j, piece := range entry.Pieces {
			if known, found := u.known[piece.Hash]; found {
				entry.Pieces[j] = known
			} else if !isObjectKey(piece.Object, u.Prefix()) {
				entry.Pieces[j].Object, needed[piece.Object] = copyOf(piece.Object), part{&source, j}
			}
		}
	}
	objects := slices.Sorted(maps.Keys(needed))
	err := inParallel(ctx, len(objects), func(ctx context.Context, i int, _ *buffer) error {
		if u.sent[copyOf(objects[i])] > 0 {
			return nil
		}
		err := u.store.blobs.Copy(ctx, objects[i], copyOf(objects[i]))
		if part := needed[objects[i]]; errors.Is(err, fs.ErrNotExist) {
			return u.store.damaged(part.entry.Path, *part.piece())
		}
		return err
	})
	if err != nil {
		return Contents{}, u.failed(ctx, err)
	}
	return contents, nil
}
