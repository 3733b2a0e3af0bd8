package artifact

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"sync"

	"github.com/gpudev-go/gpudev/internal/store/blob"
)

func notesPrefix(name Name, number int) string {
	return name.under("notes") + fmt.Sprintf("%08d/", number)
}

// AddNote keeps data with a version, under a key of up to 80 bytes. It replaces what that key had.
func (s *Store) AddNote(ctx context.Context, version Version, key string, data []byte) error {
	return s.blobs.Put(ctx, notesPrefix(version.Name, version.Number)+escape(key), data)
}

// Notes returns a version's by their keys.
func (s *Store) Notes(ctx context.Context, version Version) (map[string][]byte, error) {
	objects, err := s.blobs.List(ctx, notesPrefix(version.Name, version.Number))
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	notes := map[string][]byte{}
	return notes, inParallel(ctx, len(objects), func(ctx context.Context, i int, _ *buffer) error {
		key, ours := unescape(path.Base(objects[i].Key))
		data, err := blob.ReadAll(ctx, s.blobs, objects[i].Key, 4*maxRecordSize)
		if !ours || errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		mu.Lock()
		defer mu.Unlock()
		notes[key] = data
		return err
	})
}
