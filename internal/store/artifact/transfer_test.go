package artifact_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
)

var errCut = errors.New("cut")

func isData(key string) bool {
	return strings.HasPrefix(key, "objects/") && !strings.Contains(key, "/tree-")
}

func TestFilesComeBackAsTheyWere(t *testing.T) {
	inBoth(t, func(t *testing.T, p place) {
		want := files{"big": noise(1, 2*store.PieceSize+5), "exact": noise(2, store.PieceSize), "empty": "", "run.sh": "true", "a b/é\n\"": "x"}
		for i := range 600 {
			want[fmt.Sprint("many/", i)] = fmt.Sprint(i % 500)
		}
		dir := folderOf(t, want)
		require.NoError(t, os.Chmod(filepath.Join(dir, "run.sh"), 0o755))
		require.NoError(t, os.Mkdir(filepath.Join(dir, "hollow"), 0o755))
		require.NoError(t, os.Symlink(folderOf(t, files{"blob": "cached"}), filepath.Join(dir, "link")))
		want["link/blob"] = "cached"
		version, err := publish(t.Context(), p.Store, dir)
		require.NoError(t, err)
		p.requireHolds(t, version, want)

		got := t.TempDir()
		require.NoError(t, get(t.Context(), p.Store, version, got))
		assert.DirExists(t, filepath.Join(got, "hollow"))
		was, _ := os.Stat(filepath.Join(dir, "run.sh"))
		is, err := os.Stat(filepath.Join(got, "run.sh"))
		require.NoError(t, err)
		assert.Equal(t, was.ModTime(), is.ModTime())
		assert.NotZero(t, is.Mode()&0o100)

		contents, err := p.Read(t.Context(), version)
		require.NoError(t, err)
		big, _ := contents.Sub("big")
		streamed, err := io.ReadAll(p.OpenFile(t.Context(), big.Tree[0]))
		require.NoError(t, err)
		assert.True(t, string(streamed) == want["big"])
	})
}

func TestPublishingAgainSendsOnlyTheChangedFile(t *testing.T) {
	inBoth(t, func(t *testing.T, p place) {
		content := files{"weights": noise(1, store.PieceSize+100), "config": "old", "vocab": noise(2, 1000)}
		first := p.publish(t, content)
		content["config"] = "newer"
		var sent atomic.Int64
		second, err := publish(t.Context(), p.watched(func(op, key string, size int, do func() error) error {
			if op == "put" && isData(key) {
				sent.Add(int64(size))
			}
			return do()
		}), folderOf(t, content))
		require.NoError(t, err)
		assert.EqualValues(t, len("newer"), sent.Load())

		require.NoError(t, p.Delete(t.Context(), first))
		p.requireHolds(t, second, content)
		require.NoError(t, p.Delete(t.Context(), second))
		assert.Zero(t, p.storedBytes(t))
	})
}

// cutAfter lets some requests of one kind for data through, whole, and then fails the rest.
func cutAfter(p place, kind string, allowed int64, made *atomic.Int64) *artifact.Store {
	return p.watched(func(op, key string, _ int, do func() error) error {
		if op == kind && isData(key) && made.Add(1) > allowed {
			return errCut
		}
		return do()
	})
}

func TestAnInterruptedUploadLeavesNoVersionAndResumes(t *testing.T) {
	inBoth(t, func(t *testing.T, p place) {
		content := files{"weights": noise(1, 3*store.PieceSize)}
		dir, arrived := folderOf(t, content), make(chan struct{}, 3)
		var made atomic.Int64
		_, err := publish(t.Context(), p.watched(func(op, key string, _ int, do func() error) error {
			if op != "put" || !isData(key) {
				return do()
			}
			if made.Add(1) == 3 {
				<-arrived
				<-arrived
				return errCut
			}
			defer func() { arrived <- struct{}{} }()
			return do()
		}), dir)
		require.ErrorIs(t, err, errCut)
		_, err = p.Find(t.Context(), net, 0)
		require.ErrorIs(t, err, errs.ErrNotFound)

		require.NoError(t, p.Sweep(t.Context(), net))
		version, err := publish(t.Context(), cutAfter(p, "put", 1, new(atomic.Int64)), dir)
		require.NoError(t, err)
		p.requireHolds(t, version, content)
	})
}

func TestAnInterruptedDownloadShowsNothingAndResumes(t *testing.T) {
	p := inFolder(t)
	content := files{"weights": noise(1, 3*store.PieceSize)}
	version, parent := p.publish(t, content), t.TempDir()
	dir := filepath.Join(parent, "model")
	contents, err := p.Read(t.Context(), version)
	require.NoError(t, err)
	var made atomic.Int64
	arrived := make(chan struct{}, 3)
	err = p.watched(func(_, _ string, _ int, do func() error) error {
		if made.Add(1) == 3 {
			<-arrived
			<-arrived
			return errCut
		}
		return do()
	}).Download(t.Context(), contents, dir, artifact.DownloadOptions{OnProgress: func(_, _ int64) { arrived <- struct{}{} }})
	require.ErrorIs(t, err, errCut)
	assert.NoDirExists(t, dir)

	require.NoError(t, get(t.Context(), cutAfter(p, "get", 1, new(atomic.Int64)), version, dir))
	got := filesIn(t, parent)
	assert.Len(t, got, 1)
	assert.True(t, got["model/weights"] == content["weights"])
}

func TestADownloadReplacesADifferentFileOnlyOnRequest(t *testing.T) {
	p := inFolder(t)
	version, mine := p.publish(t, files{"a": "new", "sub/b": "b", "same": "s"}), files{"a": "old", "sub/other": "o", "same": "s"}
	dir := folderOf(t, mine)
	require.ErrorIs(t, get(t.Context(), p.Store, version, dir), fs.ErrExist)
	assert.Equal(t, mine, filesIn(t, dir))

	contents, err := p.Read(t.Context(), version)
	require.NoError(t, err)
	require.NoError(t, p.Download(t.Context(), contents, dir, artifact.DownloadOptions{Overwrite: true}))
	assert.Equal(t, files{"a": "new", "sub/b": "b", "sub/other": "o", "same": "s"}, filesIn(t, dir))
	require.NoError(t, get(t.Context(), cutAfter(p, "get", 0, new(atomic.Int64)), version, dir))
}

func TestADamagedObjectIsNamedAndPublishingAgainDoesNotBuildOnIt(t *testing.T) {
	inBoth(t, func(t *testing.T, p place) {
		content := files{"weights.pt": "0123456789"}
		for _, damage := range []string{"0123456780", "01234", "", "gone"} {
			version := p.publish(t, content)
			p.requireHolds(t, version, content)
			contents, err := p.Read(t.Context(), version)
			require.NoError(t, err)
			key := contents.Tree[0].Pieces[0].Object
			require.NoError(t, p.Blobs().Put(t.Context(), key, []byte(damage)))
			if damage == "gone" {
				require.NoError(t, p.Blobs().Delete(t.Context(), key))
			}
			parent := t.TempDir()
			err = get(t.Context(), p.Store, version, filepath.Join(parent, "model"))
			require.ErrorIs(t, err, store.ErrDamaged, damage)
			assert.ErrorContains(t, err, "weights.pt")
			assert.Empty(t, filesIn(t, parent))
		}
		p.requireHolds(t, p.publish(t, content), content)
	})
}

func TestAFullDiskLosesNothingAndGetsItsRoomBack(t *testing.T) {
	p := inFolder(t)
	first := p.publish(t, files{"w": "1"})
	before := p.storedBytes(t)
	var made atomic.Int64
	_, err := publish(t.Context(), p.watched(func(op, key string, _ int, do func() error) error {
		if op == "put" && isData(key) && made.Add(1) > 1 {
			return syscall.ENOSPC
		}
		return do()
	}), folderOf(t, files{"w": noise(1, store.PieceSize+1)}))
	require.ErrorContains(t, err, "is full, so nothing was added")
	assert.Equal(t, before, p.storedBytes(t))
	p.requireHolds(t, first, files{"w": "1"})
}

func TestASourceThatChangesMakesNoVersion(t *testing.T) {
	p, dir := inFolder(t), folderOf(t, files{"a": "1"})
	_, err := publish(t.Context(), p.watched(func(op, key string, _ int, do func() error) error {
		if op == "put" && isData(key) {
			require.NoError(t, files{"a": "longer"}.writeTo(dir))
		}
		return do()
	}), dir)
	require.ErrorContains(t, err, "changed while it was being read")
	_, err = p.Find(t.Context(), net, 0)
	assert.ErrorIs(t, err, errs.ErrNotFound)
}

func TestALinkThatLeadsNowhereOrInACircleIsRefused(t *testing.T) {
	for target, want := range map[string]string{"absent": "leads nowhere", ".": "a folder that holds it"} {
		dir := t.TempDir()
		require.NoError(t, os.Symlink(target, filepath.Join(dir, "link")))
		_, err := publish(t.Context(), inFolder(t).Store, dir)
		assert.ErrorContains(t, err, want)
	}
}

func TestACopyUnderAnotherNameOutlivesItsSource(t *testing.T) {
	inBoth(t, func(t *testing.T, p place) {
		source := p.publish(t, files{"out/w": "weights", "log": "text"})
		contents, err := p.Read(t.Context(), source)
		require.NoError(t, err)
		upload, err := p.Begin(t.Context(), artifact.Name{Kind: artifact.Model, Name: "copy"}, "")
		require.NoError(t, err)
		contents, _ = contents.Sub("out")
		contents, err = upload.AddStored(t.Context(), contents)
		require.NoError(t, err)
		version, err := upload.Commit(t.Context(), contents, nil)
		require.NoError(t, err)
		require.NoError(t, p.Delete(t.Context(), source))
		p.requireHolds(t, version, files{"w": "weights"})
	})
}

func TestAFileThatAppearsDuringADownloadIsNotReplaced(t *testing.T) {
	p := inFolder(t)
	contents, err := p.Read(t.Context(), p.publish(t, files{"a": "stored", "b": "stored"}))
	require.NoError(t, err)
	for _, dir := range []string{t.TempDir(), filepath.Join(t.TempDir(), "new")} {
		mine := files{"b": "written meanwhile"}
		err = p.Download(t.Context(), contents, dir, artifact.DownloadOptions{OnProgress: func(_, _ int64) { assert.NoError(t, mine.writeTo(dir)) }})
		require.ErrorIs(t, err, fs.ErrExist)
		assert.Equal(t, mine, filesIn(t, dir))
	}
}

func TestADownloadGoesThroughALinkToAnotherDisk(t *testing.T) {
	other, err := os.MkdirTemp("/dev/shm", "gpudev-test-") //nolint:usetesting // it must be another file system
	if err != nil {
		t.Skip("there is no second file system: ", err)
	}
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(other)) })
	p, dir := inFolder(t), t.TempDir()
	require.NoError(t, os.Symlink(other, filepath.Join(dir, "out")))

	require.NoError(t, get(t.Context(), p.Store, p.publish(t, files{"out/w": "1", "out/deep/x": "2"}), dir))
	assert.Equal(t, files{"w": "1", "deep/x": "2"}, filesIn(t, other))
}
