//go:build linux || darwin

package model_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
)

func (u user) put(local, name string) {
	u.t.Helper()
	_, err := u.PutStorage(u.t.Context(), local, name, gpudev.PutOptions{Replace: true})
	require.NoError(u.t, err)
}

func (u user) list(prefix string) []string {
	u.t.Helper()
	stored, err := u.ListStorage(u.t.Context(), prefix)
	require.NoError(u.t, err)
	return fileNames(stored)
}

// fetch gets a name to a path in a new folder, and returns all of that folder.
func (u user) fetch(name, to string) files {
	u.t.Helper()
	dir := u.t.TempDir()
	require.NoError(u.t, u.GetStorage(u.t.Context(), name, dir+"/"+to, gpudev.GetOptions{}))
	return filesIn(u.t, dir)
}

func TestStorageListsAndCopiesNamesPathsAndPrefixes(t *testing.T) {
	onBothStores(t, func(t *testing.T, u user) {
		assert.Empty(t, u.list(""))
		dir := files{"a": "1", "sub/b": "2"}.folder(t)
		u.put(dir, "data/train")
		u.put(filepath.Join(dir, "a"), "data/labels.csv")
		u.put(filepath.Join(dir, "a"), "database/")
		u.put(filepath.Join(dir, "sub"), "")

		assert.Equal(t, []string{"data/labels.csv", "data/train", "database/a", "sub"}, u.list(""))
		assert.Equal(t, []string{"data/labels.csv", "data/train"}, u.list("data/"))
		assert.Equal(t, []string{"data/train/a", "data/train/sub/b"}, u.list("data/train"))
		assert.Equal(t, []string{"data/train/sub/b"}, u.list("data/train/sub/b"))
		assert.Equal(t, []string{"data/labels.csv"}, u.list("data/labels.csv"))

		assert.Equal(t, files{"x": "1"}, u.fetch("data/labels.csv", "x"))
		assert.Equal(t, files{"labels.csv": "1"}, u.fetch("data/labels.csv", "."))
		assert.Equal(t, files{"new/b": "2"}, u.fetch("data/train/sub/b", "new/"))
		assert.Equal(t, files{"x/b": "2"}, u.fetch("data/train/sub", "x"))
		assert.Equal(t, files{"labels.csv": "1", "train/a": "1", "train/sub/b": "2"}, u.fetch("data", ""))
		for _, name := range []string{"dat", "data/train/c", "data/labels.csv/labels.csv", "runs/run-none"} {
			_, err := u.ListStorage(t.Context(), name)
			require.ErrorIs(t, err, gpudev.ErrNotFound, name)
			require.ErrorIs(t, u.GetStorage(t.Context(), name, t.TempDir(), gpudev.GetOptions{}), gpudev.ErrNotFound, name)
		}
	})
}

func TestPutReplacesTheWholeNameAndDeleteFreesIt(t *testing.T) {
	onBothStores(t, func(t *testing.T, u user) {
		u.put(files{"old": "what was there"}.folder(t), "data")
		u.put(files{"new": "2"}.folder(t), "data")
		assert.Equal(t, files{"new": "2"}, u.fetch("data", ""))
		for key, content := range u.objects("objects/") {
			assert.NotContains(t, content, "what was there", key)
		}
		require.NoError(t, u.DeleteStorage(t.Context(), "data"))
		assert.Empty(t, u.objects("objects/"))
		require.ErrorIs(t, u.DeleteStorage(t.Context(), "data"), gpudev.ErrNotFound)
	})
}

func TestNamesInStorageCannotNestOrEscape(t *testing.T) {
	onBothStores(t, func(t *testing.T, u user) {
		dir := files{"a": "1"}.folder(t)
		u.put(dir, "data/train")
		for _, name := range []string{"data", "data/train/more", "runs", "runs/x", "../x", "/x", "a//b", "a\nb", "."} {
			_, err := u.PutStorage(t.Context(), dir, name, gpudev.PutOptions{Replace: true})
			require.ErrorIs(t, err, gpudev.ErrInvalid, name)
		}
		for _, name := range []string{"", "/", "data", "data/train/a", "runs", "runs/x/y", "data/../data/train"} {
			require.ErrorIs(t, u.DeleteStorage(t.Context(), name), gpudev.ErrInvalid, name)
		}
		assert.Equal(t, []string{"data/train"}, u.list(""))
	})
}

func TestADamagedNameIsReportedBesideTheOthersAndCanBeDeleted(t *testing.T) {
	u := newUser(t, "")
	u.put(files{"a": "1"}.folder(t), "bad")
	u.damage("versions/", `"files":1`, `"files":2`)
	u.put(files{"a": "1"}.folder(t), "good")
	stored, err := u.ListStorage(t.Context(), "")
	require.ErrorIs(t, err, gpudev.ErrDamaged)
	assert.Equal(t, []string{"good"}, fileNames(stored))

	u.put(files{"a": "2"}.folder(t), "bad")
	require.NoError(t, u.DeleteStorage(t.Context(), "bad"))
	assert.Equal(t, []string{"good"}, u.list(""))
}

func TestAnEmptyStateFolderFindsARunsOutputsInStorage(t *testing.T) {
	u := newUser(t, bucket(t))
	result := u.run(gpudev.RunSpec{Command: "mkdir out; echo 1 > out/w", Outputs: []string{"out"}})
	other := newUser(t, u.store)
	names := other.list("")
	require.Len(t, names, 1)
	assert.Equal(t, names, other.list("runs"))
	assert.Equal(t, []string{names[0] + "/out/w"}, other.list("runs/"+result.ID))
	assert.Equal(t, files{"out/w": "1\n"}, other.fetch(names[0], ""))
	assert.Equal(t, files{"x": "1\n"}, other.fetch("runs/"+result.ID+"/out/w", "x"))
	require.NoError(t, other.DeleteStorage(t.Context(), names[0]))
	assert.Empty(t, other.list(""))
}

func TestPutDropsNoFileUnlessTold(t *testing.T) {
	onBothStores(t, func(t *testing.T, u user) {
		put := func(local, name string) error {
			_, err := u.PutStorage(t.Context(), local, name, gpudev.PutOptions{})
			return err
		}
		grown := files{"a": "changed", "sub/b": "2", "c": "new"}
		dir := grown.folder(t)
		require.NoError(t, put(files{"a": "1", "sub/b": "2"}.folder(t), "data"))
		require.NoError(t, put(dir, "data"))
		require.NoError(t, put(filepath.Join(dir, "a"), "lone"))
		require.NoError(t, put(filepath.Join(dir, "c"), "lone"))
		before := u.objects("objects/")

		require.ErrorContains(t, put(files{"a": "other"}.folder(t), "data"), `lacks: "c", "sub/b"`)
		require.ErrorIs(t, put(filepath.Join(dir, "a"), "data"), gpudev.ErrInvalid)
		require.ErrorIs(t, put(dir, "lone"), gpudev.ErrInvalid)
		assert.Equal(t, before, u.objects("objects/"))
		assert.Equal(t, grown, u.fetch("data", ""))
	})
}
