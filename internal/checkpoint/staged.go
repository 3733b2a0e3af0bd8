package checkpoint

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
)

// Finish is Copier.Finish for a folder that a machine has put in the same bucket, and needs no machine.
// tree has the listed files that are no links. Repeating it changes nothing.
func (v Versions) Finish(ctx context.Context, listing filesync.Listing, tree store.Tree, ending Ending, period time.Duration) (Left, error) {
	newest, err := v.Newest(ctx)
	if err != nil {
		return Left{}, err
	}
	folder, copied := staged{listing, byPath(tree)}, versions(newest.intact.files())
	folder.listing.Files = slices.Clone(listing.Files)
	// A copy was listed in another way, which may know no inodes and only whole seconds.
	for i, file := range listing.Files {
		was, found := copied[file.Path]
		sameSecond := was.modified/int64(time.Second) == file.Modified/int64(time.Second)
		coarse := was.modified%int64(time.Second) == 0 && sameSecond
		if found && !isLink(file) && (coarse || was.modified == file.Modified) && newest.copies[file.Path].Content == folder.files[file.Path].Content {
			folder.listing.Files[i].Modified, folder.listing.Files[i].Inode = was.modified, was.inode
		}
	}
	return NewBucketCopier(v, folder, period).Finish(ctx, ending)
}

// staged is a BucketFolder whose machine may have gone.
type staged struct {
	listing filesync.Listing
	files   map[string]store.Entry
}

func (s staged) List(context.Context) (filesync.Listing, error) { return s.listing, nil }

// Receive leaves it to the commit to copy the objects that it needs.
func (s staged) Receive(_ context.Context, _ *artifact.Upload, files []filesync.File) (tree store.Tree, changed []string, _ error) {
	for _, file := range files {
		if entry, found := s.files[file.Path]; found {
			tree = append(tree, entry)
		} else {
			changed = append(changed, file.Path)
		}
	}
	return tree, changed, nil
}

func (staged) SendStored(context.Context, store.Tree, []filesync.File, bool) error {
	return errors.ErrUnsupported
}
