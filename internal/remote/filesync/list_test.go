package filesync

import (
	"fmt"
	"io/fs"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

// holdOpen keeps files open on the sandbox, by redirections, until the returned function is called.
func (r *rig) holdOpen(t *testing.T, redirections string) (release func()) {
	holder, err := r.config.Remote.Open(t.Context(), false, "exec "+redirections+"; echo; read -r _; true")
	require.NoError(t, err)
	_, err = holder.Read(make([]byte, 1))
	require.NoError(t, err)
	release = sync.OnceFunc(func() {
		_ = holder.CloseWrite()
		_ = holder.Wait()
		closeQuietly(holder)
	})
	t.Cleanup(release)
	return release
}

func (r *rig) list(t *testing.T, remote string) []File {
	listing, err := r.List(t.Context(), remote, Options{})
	require.NoError(t, err)
	return listing.Files
}

func TestListDescribesFilesAndLinks(t *testing.T) {
	eachPath(t, func(t *testing.T, r *rig) {
		start := time.Now().Add(-clockTick).UnixNano()
		r.put(t, folders.Content{
			"ckpt": "-> real", "blob": "outside", "real/a/é written": "half", "real/a.read": "whole", "real/empty/": "", "real/x.tmp": "",
			"real/latest": "-> step-9", "real/next": "-> " + r.path("real/step-10"), "real/lost": "-> ../nowhere", "real/cached": "-> ../blob",
			"real/" + pinPrefix + "1/0/f": "",
		})
		r.holdOpen(t, `3>>'real/a/é written' 4<real/a.read`)
		listing, err := r.List(t.Context(), "ckpt", Options{Exclude: []string{"*.tmp"}})
		require.NoError(t, err)
		var seen []string
		for _, f := range listing.Files {
			seen = append(seen, fmt.Sprintf("%s|%s|%d|%v", f.Path, f.Link, f.Size, f.Open))
			require.GreaterOrEqual(t, f.Changed, start, f.Path)
		}
		require.Equal(t, []string{"a.read||5|false", "a/é written||4|true", "cached||7|false", "latest|step-9|0|false", "next|step-10|0|false"}, seen)
		require.Equal(t, []Skip{{"lost", "it is a dangling link"}}, listing.Skipped)

		r.put(t, folders.Content{"real/a.read": "later"})
		require.GreaterOrEqual(t, r.list(t, "ckpt")[0].Changed, listing.Now)

		_, err = r.List(t.Context(), "missing", Options{})
		require.ErrorIs(t, err, fs.ErrNotExist)
		_, err = r.List(t.Context(), "blob", Options{})
		require.ErrorIs(t, err, errs.ErrInvalid)
	})
}

func TestListSurvivesWhatVanishes(t *testing.T) {
	t.Parallel()
	eachDirect(t, func(t *testing.T, r *rig) {
		r.put(t, folders.Content{"ckpt/stays": "x"})
		stop := make(chan struct{})
		var trainer sync.WaitGroup
		trainer.Go(func() {
			for {
				select {
				case <-stop:
					return
				case <-time.After(100 * time.Microsecond):
				}
				_ = os.RemoveAll(r.path("ckpt/step"))
				_ = os.MkdirAll(r.path("ckpt/tmp/a/b"), 0o755)
				_ = os.Symlink("a", r.path("ckpt/tmp/link"))
				_ = os.Rename(r.path("ckpt/tmp"), r.path("ckpt/step"))
			}
		})
		defer trainer.Wait()
		defer close(stop)
		for range 10 {
			require.Equal(t, "stays", r.list(t, "ckpt")[0].Path)
		}
	})
}

func TestChangedIsTheLatestPossibleMoment(t *testing.T) {
	const now = 1000 * second
	for want, s := range map[int64]stamp{
		900*second + 1:  {mtime: 5, ctime: 900*second + 1},
		1001*second + 1: {mtime: 1001*second + 1, ctime: 5},
		800*second + 1:  {mtime: 9000 * second, ctime: 800*second + 1},
		701 * second:    {mtime: 700 * second},
		9001 * second:   {mtime: 9000 * second},
	} {
		require.Equal(t, want, s.changedBy(now))
	}
}

func TestIsLog(t *testing.T) {
	for _, name := range []string{"a/train.LOG", "nohup.out", "m.jsonl", "events.out.tfevents.1.host", "stderr", "train_log.txt", "logs", "log0.txt"} {
		require.True(t, IsLog(name), name)
	}
	for _, name := range []string{"log_model.pt", "logs/model", "catalog.txt", "logits", "state.json", "latest", ""} {
		require.False(t, IsLog(name), name)
	}
}
