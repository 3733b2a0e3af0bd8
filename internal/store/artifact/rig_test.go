package artifact_test

import (
	"context"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/store/artifact"
	"github.com/gpudev-go/gpudev/internal/store/blob"
	"github.com/gpudev-go/gpudev/internal/testkit/s3server"
)

var net = artifact.Name{Kind: artifact.Model, Name: "Net.v1"}

type files map[string]string

// place is a store as several clients can open it.
type place struct {
	stateDir, location string
	*artifact.Store
}

func inFolder(t *testing.T) place {
	dir := t.TempDir()
	return place{dir, "", artifact.OpenFolder(dir)}
}

func inBoth(t *testing.T, test func(*testing.T, place)) {
	t.Run("folder", func(t *testing.T) { test(t, inFolder(t)) })
	t.Run("bucket", func(t *testing.T) {
		server, dir := s3server.Start(t), t.TempDir()
		server.Setenv(t)
		store, err := artifact.Open(dir, server.Location)
		require.NoError(t, err)
		test(t, place{dir, server.Location, store})
	})
}

// watched is another client, whose requests pass through around.
func (p place) watched(around func(op, key string, size int, do func() error) error) *artifact.Store {
	return artifact.New(p.stateDir, p.location, watched{p.Blobs(), around})
}

type watched struct {
	blob.Store
	around func(op, key string, size int, do func() error) error
}

func (w watched) Put(ctx context.Context, key string, data []byte) error {
	return w.around("put", key, len(data), func() error { return w.Store.Put(ctx, key, data) })
}

func (w watched) Create(ctx context.Context, key string, data []byte) error {
	return w.around("create", key, len(data), func() error { return w.Store.Create(ctx, key, data) })
}

func (w watched) Get(ctx context.Context, key string, offset, length int64) (body io.ReadCloser, _ error) {
	err := w.around("get", key, int(length), func() (err error) {
		body, err = w.Store.Get(ctx, key, offset, length)
		return err
	})
	return body, err
}

func (w watched) List(ctx context.Context, prefix string) (found []blob.Info, _ error) {
	err := w.around("list", prefix, 0, func() (err error) {
		found, err = w.Store.List(ctx, prefix)
		return err
	})
	return found, err
}

func (w watched) Delete(ctx context.Context, keys ...string) error {
	for _, key := range keys {
		if err := w.around("delete", key, 0, func() error { return w.Store.Delete(ctx, key) }); err != nil {
			return err
		}
	}
	return nil
}

func noise(seed byte, size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return string(data)
}

func (f files) writeTo(dir string) error {
	for name, content := range f {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
			return err
		}
	}
	return nil
}

func folderOf(t *testing.T, content files) string {
	dir := t.TempDir()
	require.NoError(t, content.writeTo(dir))
	return dir
}

func filesIn(t *testing.T, dir string) files {
	found := files{}
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		found[filepath.ToSlash(path[len(dir)+1:])] = string(data)
		return err
	}))
	return found
}

func publish(ctx context.Context, store *artifact.Store, dir string) (artifact.Version, error) {
	upload, err := store.Begin(ctx, net, dir)
	if err != nil {
		return artifact.Version{}, err
	}
	defer upload.Close()
	contents, err := upload.AddLocal(ctx, dir, nil)
	if err != nil {
		return artifact.Version{}, err
	}
	return upload.Commit(ctx, contents, nil)
}

func (p place) publish(t *testing.T, content files) artifact.Version {
	version, err := publish(t.Context(), p.Store, folderOf(t, content))
	require.NoError(t, err)
	return version
}

func get(ctx context.Context, store *artifact.Store, version artifact.Version, dir string) error {
	contents, err := store.Read(ctx, version)
	if err != nil {
		return err
	}
	return store.Download(ctx, contents, dir, artifact.DownloadOptions{})
}

// requireHolds does not print megabytes of noise.
func (p place) requireHolds(t *testing.T, version artifact.Version, want files) {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "got")
	require.NoError(t, get(t.Context(), p.Store, version, dir))
	got := filesIn(t, dir)
	require.Len(t, got, len(want))
	for name, content := range want {
		require.True(t, got[name] == content, "%s of %v differs", name, version)
	}
}

func (p place) storedBytes(t *testing.T) (size int64) {
	objects, err := p.Blobs().List(t.Context(), "objects/")
	require.NoError(t, err)
	for _, object := range objects {
		size += object.Size
	}
	return size
}
