package checkpoint

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
	"github.com/gpudev-go/gpudev/internal/store/blob"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

// blobs is a blob.Store in memory.
type blobs struct {
	mu      sync.Mutex
	objects map[string][]byte
	refuses string // writes under this prefix, unless it is ""
}

func (s *blobs) edit(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

func (s *blobs) write(key string, data []byte, replace bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.refuses != "" && strings.HasPrefix(key, s.refuses) {
		return errFault
	}
	if _, taken := s.objects[key]; taken && !replace {
		return fs.ErrExist
	}
	s.objects[key] = slices.Clone(data)
	return nil
}

func (s *blobs) Put(_ context.Context, key string, data []byte) error {
	return s.write(key, data, true)
}

func (s *blobs) Create(_ context.Context, key string, data []byte) error {
	return s.write(key, data, false)
}

func (s *blobs) Get(_ context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	data, found := s.objects[key]
	if !found {
		return nil, fs.ErrNotExist
	}
	if length < 0 {
		length = int64(len(data))
	}
	return io.NopCloser(io.NewSectionReader(bytes.NewReader(data), offset, length)), nil
}

func (s *blobs) List(_ context.Context, prefix string) (found []blob.Info, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for _, key := range slices.Sorted(maps.Keys(s.objects)) {
		if strings.HasPrefix(key, prefix) {
			found = append(found, blob.Info{Key: key, Size: int64(len(s.objects[key])), ModTime: now})
		}
	}
	return found, nil
}

func (s *blobs) Delete(_ context.Context, keys ...string) error {
	s.edit(func() {
		for _, key := range keys {
			delete(s.objects, key)
		}
	})
	return nil
}

func (s *blobs) Copy(ctx context.Context, from, to string) error {
	body, err := s.Get(ctx, from, 0, -1)
	if err != nil {
		return err
	}
	data, _ := io.ReadAll(body)
	return s.Put(ctx, to, data)
}

func (*blobs) String() string { return "the bucket" }

func newBucket(t *testing.T, location string) *artifact.Store {
	return artifact.New(t.TempDir(), location, &blobs{objects: map[string][]byte{}})
}

func inBucket(t *testing.T, body func(*bench)) {
	withBench(t, func(b *bench) {
		b.versions = &Versions{Artifacts: newBucket(b.t, "s3://one"), Name: "run-test-1", Checkpoint: "ckpt", RunID: "run-test", Notify: b.generations.Notify}
	}, body)
}

func (b *bench) blobs() *blobs { return b.versions.Artifacts.Blobs().(*blobs) }

// bucketMachine is a BucketFolder.
type bucketMachine struct {
	*machine
	bench *bench
}

func (m bucketMachine) Receive(ctx context.Context, upload *artifact.Upload, files []filesync.File) (store.Tree, []string, error) {
	dir, err := os.MkdirTemp(m.bench.generations.OutputDir, "")
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	changed, err := m.Fetch(ctx, dir, files)
	if err != nil {
		return nil, nil, err
	}
	sent, err := upload.AddLocal(ctx, dir, nil)
	return sent.Tree, changed, err
}

func (m bucketMachine) SendStored(ctx context.Context, files store.Tree, links []filesync.File, mirror bool) error {
	if mirror {
		clear(m.nodes)
	}
	for _, entry := range files {
		text, err := io.ReadAll(m.bench.versions.Artifacts.OpenFile(ctx, entry))
		if err != nil {
			return err
		}
		m.write(entry.Path, string(text))
	}
	for _, link := range links {
		m.write(link.Path, "-> "+link.Link)
	}
	return nil
}

func (b *bench) text(entry store.Entry) string {
	text, err := io.ReadAll(b.versions.Artifacts.OpenFile(b.t.Context(), entry))
	require.NoError(b.t, err)
	return string(text)
}

// stored is beside for a bucket.
func (b *bench) stored(suffix string) (found folders.Content) {
	newest, err := b.versions.Newest(b.t.Context())
	require.NoError(b.t, err)
	found = folders.Content{}
	if suffix != "" {
		for name, entry := range newest.aside {
			found[name] = b.text(entry)
		}
	} else {
		for _, file := range newest.saves.files() {
			if found[file.Path] = "-> " + file.Link; !isLink(file) {
				found[file.Path] = b.text(newest.copies[file.Path])
			}
		}
	}
	if len(found) == 0 {
		return nil
	}
	return found
}
