//go:build linux || darwin

package model_test

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
	"github.com/gpudev-go/gpudev/internal/store/blob"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/s3server"
)

func TestMain(m *testing.M) { os.Exit(testkit.Isolated(m.Run)) }

// user is a client on the local provider, with what it has been told.
type user struct {
	*gpudev.Client
	t               *testing.T
	stateDir, store string
	events          *testkit.Buffer
}

func newUser(t *testing.T, store string) user { return openUser(t, t.TempDir(), store) }

func openUser(t *testing.T, stateDir, store string) user {
	u := user{t: t, stateDir: stateDir, store: store, events: new(testkit.Buffer)}
	var err error
	u.Client, err = gpudev.New(gpudev.Config{
		StateDir: stateDir, Store: store, NoAttendant: true, OnEvent: gpudev.Progress(u.events),
		Providers: []gpudev.Provider{gpudev.Local(gpudev.LocalConfig{HourlyPrice: 36})},
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, u.Close()) })
	return u
}

func bucket(t *testing.T) string {
	server := s3server.Start(t)
	server.Setenv(t)
	return server.Location
}

func onBothStores(t *testing.T, test func(*testing.T, user)) {
	t.Run("folder", func(t *testing.T) { test(t, newUser(t, "")) })
	t.Run("bucket", func(t *testing.T) { test(t, newUser(t, bucket(t))) })
}

// told closes the client, so that all its events have arrived.
func (u user) told() string {
	require.NoError(u.t, u.Close())
	return u.events.String()
}

// files holds contents by their paths.
type files map[string]string

func (f files) writeTo(t *testing.T, dir string) string {
	for name, content := range f {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o777))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o666))
	}
	return dir
}

func (f files) folder(t *testing.T) string { return f.writeTo(t, t.TempDir()) }

func filesIn(t *testing.T, dir string) files {
	found := files{}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(filepath.Join(dir, name))
		found[name] = string(content)
		return err
	}))
	return found
}

func (u user) publish(name string, content files) gpudev.Model {
	u.t.Helper()
	model, err := u.PublishModel(u.t.Context(), gpudev.PublishSpec{Name: name, Path: content.folder(u.t)})
	require.NoError(u.t, err)
	return model
}

func (u user) get(ref string) files {
	u.t.Helper()
	dir := u.t.TempDir()
	_, err := u.GetModel(u.t.Context(), ref, dir, gpudev.GetOptions{})
	require.NoError(u.t, err)
	return filesIn(u.t, dir)
}

func (u user) run(spec gpudev.RunSpec) gpudev.RunResult {
	u.t.Helper()
	result, err := u.Run(u.t.Context(), spec)
	require.NoError(u.t, err)
	return result
}

func (u user) blobs() blob.Store {
	opened, err := artifact.Open(u.stateDir, u.store)
	require.NoError(u.t, err)
	return opened.Blobs()
}

// objects reads all that the store has under some prefixes, by key.
func (u user) objects(prefixes ...string) files {
	all, blobs := files{}, u.blobs()
	for _, prefix := range prefixes {
		listed, err := blobs.List(u.t.Context(), prefix)
		require.NoError(u.t, err)
		for _, object := range listed {
			body, err := blobs.Get(u.t.Context(), object.Key, 0, -1)
			require.NoError(u.t, err)
			content, err := io.ReadAll(body)
			require.NoError(u.t, err)
			require.NoError(u.t, body.Close())
			all[object.Key] = string(content)
		}
	}
	return all
}

// damage changes some text wherever an object under a prefix holds it.
func (u user) damage(prefix, from, to string) {
	u.t.Helper()
	changed := 0
	for key, content := range u.objects(prefix) {
		if strings.Contains(content, from) {
			require.NoError(u.t, u.blobs().Put(u.t.Context(), key, []byte(strings.ReplaceAll(content, from, to))))
			changed++
		}
	}
	require.NotZero(u.t, changed)
}

func each[Item any](items []Item, name func(Item) string) (names []string) {
	for _, item := range items {
		names = append(names, name(item))
	}
	return names
}

func fileNames(stored []gpudev.StoredFile) []string {
	return each(stored, func(file gpudev.StoredFile) string { return file.Name })
}
