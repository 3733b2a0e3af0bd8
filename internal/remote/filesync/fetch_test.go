package filesync

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

// fetchMeddled calls a function once the files are pinned, before any is read.
func (r *rig) fetchMeddled(t *testing.T, remote, local string, files []File, meddle func()) []string {
	meddle = sync.OnceFunc(meddle)
	changed, _, err := r.newTransfer(Options{Progress: func(_, _ int64) { meddle() }}).fetch(t.Context(), remote, local, files)
	require.NoError(t, err)
	return changed
}

func pinsIn(t *testing.T, dir string) []string {
	pins, err := filepath.Glob(filepath.Join(dir, pinPrefix+"*"))
	require.NoError(t, err)
	return pins
}

func TestFetchBringsTheListedVersionsOnly(t *testing.T) {
	eachPath(t, func(t *testing.T, r *rig) {
		stale := "run/" + newPin(r.path("run/ckpt")).name + "/0/f"
		r.put(t, folders.Content{
			"run/ckpt/a/-new\nline": "1", "run/ckpt/gone/f": "2", "run/ckpt/saved": "3", "run/ckpt/train.log": "4", "run/ckpt/grown": "5",
			"run/ckpt/latest": "-> step-9", "run/ckpt/z unasked": "6", stale: "",
		})
		age(t, r.path("run/ckpt"), "a/-new\nline")
		require.NoError(t, os.Chmod(r.path("run/ckpt/a/-new\nline"), 0o500))
		files := r.list(t, "run/ckpt")
		files = files[:len(files)-1]
		for i := range files {
			files[i].Log = IsLog(files[i].Path)
		}
		require.NoError(t, os.RemoveAll(r.path("run/ckpt/gone")))
		r.put(t, folders.Content{"run/ckpt/saved": "", "run/ckpt/train.log": "4" + strings.Repeat("+", smallFile), "run/ckpt/grown": "5+"})

		copied := filepath.Join(t.TempDir(), "new/copy")
		changed, result, err := r.Fetch(t.Context(), "run/ckpt", copied, files)
		require.NoError(t, err)
		require.Equal(t, []string{"gone/f", "grown", "saved"}, changed)
		require.Equal(t, Result{Files: 2, Bytes: 2}, result)
		require.Equal(t, folders.Content{"a/-new\nline": "1", "train.log": "4", "latest": "-> step-9"}, folders.Read(t, copied))
		require.Equal(t, folders.Describe(t, r.path("run/ckpt/a")), folders.Describe(t, copied+"/a"))
		require.Empty(t, append(pinsIn(t, r.path("run")), pinsIn(t, r.path("run/ckpt"))...))

		changed, _, err = r.Fetch(t.Context(), "missing", copied, files[:1])
		require.NoError(t, err)
		require.Len(t, changed, 1)
	})
}

func TestFetchOutlivesTheFolder(t *testing.T) {
	eachPath(t, func(t *testing.T, r *rig) {
		large := folders.Noise(1, smallFile+1)
		r.put(t, folders.Content{"ckpt/step/large": large, "ckpt/step/small": "s", "ckpt/cached": "-> ../blob", "blob": "b"})
		copied := t.TempDir()
		require.Empty(t, r.fetchMeddled(t, "ckpt", copied, r.list(t, "ckpt"), func() {
			_ = os.RemoveAll(r.path("ckpt"))
			_ = os.Remove(r.path("blob"))
		}))
		require.Equal(t, folders.Content{"step/large": folders.Digest(large), "step/small": "s", "cached": "b"}, folders.Read(t, copied))
		require.Empty(t, pinsIn(t, r.home))
	})
}

func TestPinsOfTheHomeFolderLieInsideIt(t *testing.T) {
	eachPath(t, func(t *testing.T, r *rig) {
		r.put(t, folders.Content{"model": "old", "model.tmp": "newer"})
		listing, err := r.List(t.Context(), "~", Options{Select: "model"})
		require.NoError(t, err)
		copied, inside := t.TempDir(), []string(nil)
		require.Empty(t, r.fetchMeddled(t, "~", copied, listing.Files, func() {
			inside = pinsIn(t, r.home)
			_ = os.Rename(r.path("model.tmp"), r.path("model"))
		}))
		require.Len(t, inside, 1)
		require.Equal(t, folders.Content{"model": "old"}, folders.Read(t, copied))
		require.Empty(t, pinsIn(t, r.home))
	})
}

func TestFetchNoticesARewriteInPlace(t *testing.T) {
	eachSize(t, func(t *testing.T, r *rig, size int) {
		r.put(t, folders.Content{"ckpt/step/model": strings.Repeat("a", size), "ckpt/calm": "calm"})
		age(t, r.home, "ckpt/step/model")
		copied := t.TempDir()
		changed := r.fetchMeddled(t, "ckpt", copied, r.list(t, "ckpt"), func() { overwrite(t, r.path("ckpt/step/model"), 'b', 10) })
		require.Equal(t, []string{"step/model"}, changed)
		require.Equal(t, folders.Content{"calm": "calm"}, folders.Read(t, copied))
	})
}

func TestFetchGoesOnFromWhatHasArrived(t *testing.T) {
	eachResumingPath(t, func(t *testing.T, r *rig) {
		model := folders.Noise(1, resumedSize)
		r.put(t, folders.Content{"ckpt/model": model})
		files, copied := r.list(t, "ckpt"), t.TempDir()
		r.interrupt(t, way{to: copied, copy: func(ctx context.Context, s *Syncer, _ Options) (Result, error) {
			_, result, err := s.Fetch(ctx, "ckpt", copied, files)
			return result, err
		}})

		r.link.After(1<<20, func() { _ = os.RemoveAll(r.path("ckpt")); r.link.Cut() })
		changed, result, err := r.Fetch(t.Context(), "ckpt", copied, files)
		require.NoError(t, err)
		require.Empty(t, changed)
		require.Less(t, result.Bytes, int64(resumedSize*3/4))
		require.Equal(t, folders.Content{"model": folders.Digest(model)}, folders.Read(t, copied))
		require.Empty(t, pinsIn(t, r.home))
	})
}

func TestFetchWritesNothingOutside(t *testing.T) {
	t.Parallel()
	r := direct(t, false)
	dest, check := sentinel(t)
	for _, files := range [][]File{
		{{Path: "../outside/x"}}, {{Path: "/x"}}, {{Path: ""}}, {{Path: "l", Link: "../outside"}},
		{{Path: "l", Link: "."}, {Path: "l/x"}}, {{Path: "x"}, {Path: "x"}}, {{Path: "x", Size: -1}},
	} {
		_, _, err := r.Fetch(t.Context(), "ckpt", dest, files)
		require.ErrorIs(t, err, errs.ErrInvalid, files)
	}
	r.put(t, folders.Content{"ckpt/l/x": "theirs"})
	folders.Write(t, dest, folders.Content{"l": "-> ../outside"})
	_, _, err := r.Fetch(t.Context(), "ckpt", dest, r.list(t, "ckpt"))
	require.NoError(t, err)
	check()
}
