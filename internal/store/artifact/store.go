// Package artifact keeps numbered versions of named folders in a blob store:
// models, stored files, and the outputs and checkpoints of runs. Any number of
// clients may share one store, with no lock.
//
//	versions/<kind>/<name>/<number>          a Version, written last; a tombstone once deleted
//	objects/<kind>/<name>/<upload>/<object>  pieces of files, or a version's tree
//	pins/<kind>/<name>/<holder>              spares an upload's objects, and a version's
//	notes/<kind>/<name>/<number>/<key>       what was added to a version later
//
// Objects belong to one name, and a key never gets other content. Files are cut into pieces of 8 MiB, each with
// its SHA-256, and small ones are packed together. A version shares pieces only with the one that was its name's newest.
// An object is freed once no version or pin names it, and a dead client's pin expires after a week.
package artifact

import (
	"context"
	"io"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gpudev-go/gpudev/internal/store/blob"
	"github.com/gpudev-go/gpudev/internal/store/s3blob"
)

// workers is how many objects move at once. Each holds one piece in memory.
const workers = 8

// Store is the artifacts of one folder or bucket.
type Store struct {
	blobs    blob.Store
	location string
	resumes  string // a local folder, for the ids of interrupted uploads
}

// Open touches nothing. The location "" means a folder in stateDir; any other is s3://bucket/prefix.
func Open(stateDir, location string) (*Store, error) {
	if location = strings.TrimSpace(location); location == "" {
		return OpenFolder(stateDir), nil
	}
	bucket, err := s3blob.Open(location)
	if err != nil {
		return nil, err
	}
	return New(stateDir, bucket.String(), bucket), nil
}

// OpenFolder is Open for the state folder's own store.
func OpenFolder(stateDir string) *Store {
	return New(stateDir, "", blob.NewFolder(filepath.Join(stateDir, "artifacts")))
}

// New is Open for any blob store.
func New(stateDir, location string, blobs blob.Store) *Store {
	return &Store{blobs: blobs, location: location, resumes: filepath.Join(stateDir, "uploads")}
}

// Location is what Open takes to reach the same store.
func (s *Store) Location() string { return s.location }

// Blobs is where it lies.
func (s *Store) Blobs() blob.Store { return s.blobs }

// Presigner reports whether machines can be given URLs into it.
func (s *Store) Presigner() (blob.Presigner, bool) {
	presigner, can := s.blobs.(blob.Presigner)
	return presigner, can
}

// Check makes one request, to see that the store can be read.
func (s *Store) Check(ctx context.Context) error {
	_, err := s.blobs.List(ctx, "pins/")
	return err
}

// Close ends a bucket's idle connections. The store stays usable.
func (s *Store) Close() {
	if closer, has := s.blobs.(io.Closer); has {
		_ = closer.Close()
	}
}

func (s *Store) objects(ctx context.Context, name Name) ([]blob.Info, error) {
	return s.blobs.List(ctx, name.under("objects"))
}

// IntactSizes has the size of each of a name's objects that no reader has found damaged.
func (s *Store) IntactSizes(ctx context.Context, name Name) (map[string]int64, error) {
	objects, err := s.objects(ctx, name)
	return intactSizes(objects, "", time.Time{}), err
}

// inParallel calls work for 0 to count-1, until one fails. The calls of one worker share a buffer.
func inParallel(ctx context.Context, count int, work func(ctx context.Context, i int, buffer *buffer) error) error {
	group, ctx := errgroup.WithContext(ctx)
	queue := make(chan int, count)
	for i := range count {
		queue <- i
	}
	close(queue)
	for range min(workers, count) {
		group.Go(func() error {
			var buffer buffer
			for i := range queue {
				if err := ctx.Err(); err != nil {
					return err
				}
				if err := work(ctx, i, &buffer); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

type buffer []byte

// sized returns room for size bytes, with any content.
func (b *buffer) sized(size int64) []byte {
	if int64(len(*b)) < size {
		*b = make([]byte, size)
	}
	return (*b)[:size]
}
