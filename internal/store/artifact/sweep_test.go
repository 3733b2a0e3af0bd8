package artifact_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
)

// atEveryRequest calls test with a client that stops for other work before its first request, then its second, and so on.
func atEveryRequest(t *testing.T, test func(p place, interrupted func(work func()) *artifact.Store)) {
	for at, reached := int64(1), true; reached; at++ {
		var made atomic.Int64
		p := inFolder(t)
		test(p, func(work func()) *artifact.Store {
			return p.watched(func(_, _ string, _ int, do func() error) error {
				if made.Add(1) == at {
					work()
				}
				return do()
			})
		})
		reached = made.Load() >= at
	}
}

func TestADeleteAtAnyPointOfAPublishLeavesItWhole(t *testing.T) {
	content := files{"shared": "weights", "own": "2"}
	atEveryRequest(t, func(p place, interrupted func(func()) *artifact.Store) {
		first := p.publish(t, files{"shared": "weights"})
		second, err := publish(t.Context(), interrupted(func() { assert.NoError(t, p.Delete(t.Context(), first)) }), folderOf(t, content))
		require.NoError(t, err)
		p.requireHolds(t, second, content)
	})
}

func TestObjectsThatPassToAnUploadDuringASweepStay(t *testing.T) {
	content := files{"shared": "weights"}
	atEveryRequest(t, func(p place, interrupted func(func()) *artifact.Store) {
		doomed, base := p.publish(t, files{"old": "0"}), p.publish(t, content)
		var upload *artifact.Upload
		require.NoError(t, interrupted(func() {
			var err error
			upload, err = p.Begin(t.Context(), net, "")
			assert.NoError(t, err)
			assert.NoError(t, p.Delete(t.Context(), base))
		}).Delete(t.Context(), doomed))
		if upload == nil {
			return
		}
		contents, err := upload.AddLocal(t.Context(), folderOf(t, content), nil)
		require.NoError(t, err)
		version, err := upload.Commit(t.Context(), contents, nil)
		require.NoError(t, err)
		p.requireHolds(t, version, content)
	})
}

func TestACommitAtAnyPointOfASweepLeavesItWhole(t *testing.T) {
	content := files{"shared": "weights", "own": "2"}
	atEveryRequest(t, func(p place, interrupted func(func()) *artifact.Store) {
		base := p.publish(t, files{"shared": "weights"})
		upload, err := p.Begin(t.Context(), net, "")
		require.NoError(t, err)
		contents, err := upload.AddLocal(t.Context(), folderOf(t, content), nil)
		require.NoError(t, err)
		var version artifact.Version
		require.NoError(t, interrupted(func() { version, err = upload.Commit(t.Context(), contents, nil) }).Delete(t.Context(), base))
		if require.NoError(t, err); version.Number > 0 {
			p.requireHolds(t, version, content)
		}
	})
}

func TestAHeldVersionOutlivesItsDelete(t *testing.T) {
	inBoth(t, func(t *testing.T, p place) {
		version := p.publish(t, files{"w": "1"})
		require.NoError(t, p.AddNote(t.Context(), version, "Score 1", []byte("0.9")))
		notes, err := p.Notes(t.Context(), version)
		require.NoError(t, err)
		assert.Equal(t, map[string][]byte{"Score 1": []byte("0.9")}, notes)

		require.NoError(t, p.Hold(t.Context(), version, "run"))
		require.NoError(t, p.Delete(t.Context(), version))
		require.NoError(t, p.Hold(t.Context(), version, "run"))
		require.ErrorIs(t, p.Hold(t.Context(), version, "latecomer"), errs.ErrNotFound)
		p.requireHolds(t, version, files{"w": "1"})

		require.NoError(t, p.Release(t.Context(), net, "run"))
		assert.Zero(t, p.storedBytes(t))
		notes, err = p.Notes(t.Context(), version)
		require.NoError(t, err)
		assert.Empty(t, notes)
	})
}

func TestAnUploadThatNobodyResumesIsFreedAfterAWeek(t *testing.T) {
	p := inFolder(t)
	upload, err := p.Begin(t.Context(), net, "key")
	require.NoError(t, err)
	_, err = upload.AddLocal(t.Context(), folderOf(t, files{"w": "123"}), nil)
	require.NoError(t, err)
	upload.Close()
	require.NoError(t, p.SweepAbandoned(t.Context(), artifact.Model))
	assert.EqualValues(t, 3, p.storedBytes(t))

	require.NoError(t, filepath.WalkDir(p.stateDir, func(path string, _ fs.DirEntry, _ error) error {
		return os.Chtimes(path, time.Time{}, time.Now().AddDate(0, 0, -8))
	}))
	later, err := p.Begin(t.Context(), net, "key")
	require.NoError(t, err)
	defer later.Close()
	assert.NotEqual(t, upload.ID(), later.ID())
	require.NoError(t, p.SweepAbandoned(t.Context(), artifact.Model))
	assert.Zero(t, p.storedBytes(t))
}

func TestAFailedPublishDoesNotKeepADeletedVersion(t *testing.T) {
	p := inFolder(t)
	version := p.publish(t, files{"w": "1"})
	_, err := publish(t.Context(), p.Store, filepath.Join(t.TempDir(), "absent"))
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.NoError(t, p.Delete(t.Context(), version))
	assert.Zero(t, p.storedBytes(t))
}
