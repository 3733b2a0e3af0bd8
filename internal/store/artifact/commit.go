package artifact

import (
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/store"
)

// Commit makes the next version. Its pieces must be Known, or lie under Prefix.
func (u *Upload) Commit(ctx context.Context, contents Contents, origin *Origin) (Version, error) {
	s := u.store
	contents.Tree = slices.Clone(contents.Tree)
	sortTree(contents.Tree)
	if err := contents.check(u.name); err != nil {
		return Version{}, errs.About(u.name.title(), err)
	}
	if time.Since(u.pinnedAt) > uploadLife {
		return Version{}, errs.Errorf("the upload of %s has taken over six days, so parts of it may have been freed", u.name.title()).Hint("start it again")
	}
	list, err := contents.encode()
	if err != nil {
		return Version{}, err
	}
	version := Version{
		Format: format, Name: u.name, CreatedAt: time.Now().UTC(), Single: contents.Single, Digest: contents.Tree.ID(), Origin: origin,
		Tree: store.Piece{Object: u.Prefix() + "tree-" + randomID(), Size: int64(len(list)), Hash: sum(list)},
	}
	version.Files, version.Size = contents.Totals()
	if err := u.checkArrived(ctx, contents.Tree); err != nil {
		return Version{}, err
	}
	if err := s.blobs.Put(ctx, version.Tree.Object, list); err != nil {
		return Version{}, u.failed(ctx, err)
	}
	if version, err = s.createRecord(ctx, version); err != nil {
		return Version{}, u.failed(ctx, err)
	}
	_ = u.dropPin(ctx) // else it expires
	return version, nil
}

func (u *Upload) checkArrived(ctx context.Context, tree store.Tree) error {
	objects, err := u.store.blobs.List(ctx, u.Prefix())
	if err != nil {
		return err
	}
	sizes := intactSizes(objects, "", time.Time{})
	for _, entry := range tree {
		for _, piece := range entry.Pieces {
			if u.known[piece.Hash] != piece && piece.Offset > sizes[piece.Object]-piece.Size {
				return u.store.damaged(entry.Path, piece)
			}
		}
	}
	return nil
}

// createRecord takes the first number that nobody else has.
func (s *Store) createRecord(ctx context.Context, version Version) (Version, error) {
	for spread := 100 * time.Millisecond; ; spread = min(2*spread, 2*time.Second) {
		records, err := s.list(ctx, version.Name)
		if err != nil {
			return version, err
		}
		for _, record := range records {
			version.Number = max(version.Number, record.number)
		}
		version.Number++
		text, err := version.encode()
		if err == nil {
			err = s.blobs.Create(ctx, recordKey(version.Name, version.Number), text)
		}
		if !errors.Is(err, fs.ErrExist) {
			return version, err
		}
		// Some servers make the losers of a race wait for seconds, so they had better not meet again.
		if !wait.Sleep(ctx, rand.N(spread), nil) {
			return version, ctx.Err()
		}
	}
}
