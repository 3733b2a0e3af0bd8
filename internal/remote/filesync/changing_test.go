package filesync

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

// meddler calls a function in the middle of each reading of the source.
type meddler struct {
	tree
	meddle func()
}

func (m meddler) readFiles(ctx context.Context, files []*entry) ([]content, error) {
	m.meddle()
	return m.tree.readFiles(ctx, files)
}

func (m meddler) readRange(ctx context.Context, path string, part span) (io.ReadCloser, error) {
	if part.offset > 0 {
		m.meddle()
	}
	return m.tree.readRange(ctx, path, part)
}

func (r *rig) copyMeddled(t *testing.T, w way, options Options, meddle func()) (Result, error) {
	var mu sync.Mutex
	return r.copyThrough(t, w, options, func(source tree) tree {
		return meddler{source, func() { mu.Lock(); defer mu.Unlock(); meddle() }}
	})
}

func (r *rig) copyThrough(t *testing.T, w way, options Options, wrap func(source tree) tree) (Result, error) {
	local, remote := w.from, w.to
	if w.name == "download" {
		local, remote = remote, local
	}
	return r.newTransfer(options).run(t.Context(), local, remote, func(from, to place) (place, place) {
		if w.name == "download" {
			from, to = to, from
		}
		at := from.at
		from.at = func(root string) tree { return wrap(at(root)) }
		return from, to
	})
}

// overwrite changes a file in place, and keeps its size.
func overwrite(t *testing.T, name string, letter byte, size int) {
	file, err := os.OpenFile(name, os.O_WRONLY, 0)
	require.NoError(t, err)
	_, err = file.Write(bytes.Repeat([]byte{letter}, size))
	require.NoError(t, err)
	require.NoError(t, file.Close())
}

func eachSize(t *testing.T, test func(t *testing.T, r *rig, size int)) {
	t.Parallel()
	for name, size := range map[string]int{"small": 1000, "large": smallFile + 1000} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachDirect(t, func(t *testing.T, r *rig) { test(t, r, size) })
		})
	}
}

func TestFileThatChangesWhileReadIsCopiedAgain(t *testing.T) {
	eachSize(t, func(t *testing.T, r *rig, size int) {
		for _, w := range r.ways(t, folders.Content{"f": strings.Repeat("a", size)}) {
			_, err := r.copyMeddled(t, w, Options{}, sync.OnceFunc(func() { overwrite(t, w.from+"/f", 'b', size) }))
			require.NoError(t, err)
			require.Equal(t, folders.Content{"f": folders.Digest(strings.Repeat("b", size))}, folders.Read(t, w.to), w.name)
		}
	})
}

func TestFileThatNeverHoldsStillIsAnErrorAndTheRestArrives(t *testing.T) {
	eachSize(t, func(t *testing.T, r *rig, size int) {
		for _, w := range r.ways(t, folders.Content{"busy": strings.Repeat("a", size), "calm": "calm"}) {
			folders.Write(t, w.to, folders.Content{"busy": "good", "extra": "kept"})
			letter := byte('a')
			_, err := r.copyMeddled(t, w, Options{Mirror: true}, func() {
				letter++
				overwrite(t, w.from+"/busy", letter, size)
				require.NoError(t, os.Chtimes(w.from+"/busy", time.Time{}, time.Unix(int64(letter), 0)))
			})
			require.ErrorContains(t, err, `"busy" changed while it was being copied`, w.name)
			require.Equal(t, folders.Content{"busy": "good", "calm": "calm", "extra": "kept"}, folders.Read(t, w.to), w.name)
		}
	})
}

func TestGrowingLogIsCopiedAsFarAsItWent(t *testing.T) {
	eachSize(t, func(t *testing.T, r *rig, size int) {
		for _, w := range r.ways(t, folders.Content{"log": strings.Repeat("a", size)}) {
			log, err := os.OpenFile(w.from+"/log", os.O_WRONLY|os.O_APPEND, 0)
			require.NoError(t, err)
			_, err = r.copyMeddled(t, w, Options{}, func() { fmt.Fprintln(log, "step") })
			require.NoError(t, err, w.name)
			require.NoError(t, log.Close())
			whole, _ := os.ReadFile(w.from + "/log")
			copied, _ := os.ReadFile(w.to + "/log")
			require.True(t, len(copied) >= size && bytes.HasPrefix(whole, copied), w.name)
		}
	})
}

// hashing calls a function for each file that it is asked to hash.
type hashing struct {
	tree
	hashed func()
}

func (h hashing) hashFiles(ctx context.Context, files []*entry) (map[string]digest, error) {
	for range files {
		h.hashed()
	}
	return h.tree.hashFiles(ctx, files)
}

func TestStatusFileArrivesThoughItChangesWhileOthersAreHashed(t *testing.T) {
	t.Parallel()
	r := direct(t, true)
	w := r.ways(t, folders.Content{"model": "weights"})[1]
	age(t, w.from, "model")
	_, err := w.copy(t.Context(), r.Syncer, Options{})
	require.NoError(t, err)

	steps := 0
	step := func() {
		steps++
		folders.Write(t, w.from, folders.Content{"status": strings.Repeat("x", 10-steps)})
	}
	step()
	result, err := r.copyThrough(t, w, Options{}, func(source tree) tree { return hashing{source, step} })
	require.NoError(t, err)
	require.Equal(t, Result{Files: 1, Unchanged: 1, Bytes: 8}, result)
	require.Equal(t, folders.Read(t, w.from), folders.Read(t, w.to))
}

func TestCheckpointBeingRewrittenDoesNotReplaceAWholeCopy(t *testing.T) {
	t.Parallel()
	eachDirect(t, func(t *testing.T, r *rig) {
		for _, w := range r.ways(t, folders.Content{"last.pt": "header"}) {
			good := folders.Noise(1, smallFile+1)
			folders.Write(t, w.to, folders.Content{"last.pt": good})
			saving, err := os.OpenFile(w.from+"/last.pt", os.O_WRONLY|os.O_APPEND, 0)
			require.NoError(t, err)
			_, err = r.copyMeddled(t, w, Options{}, func() { fmt.Fprint(saving, "tensor") })
			require.NoError(t, saving.Close())
			require.ErrorContains(t, err, `"last.pt" changed while it was being copied`, w.name)
			require.Equal(t, folders.Content{"last.pt": folders.Digest(good)}, folders.Read(t, w.to), w.name)
		}
	})
}

func TestFileThatVanishesWhileReadIsNoError(t *testing.T) {
	eachSize(t, func(t *testing.T, r *rig, size int) {
		for _, w := range r.ways(t, folders.Content{"tmp/gone": strings.Repeat("a", size), "stays": "x"}) {
			_, err := r.copyMeddled(t, w, Options{}, func() { _ = os.Remove(w.from + "/tmp/gone") })
			require.NoError(t, err, w.name)
			require.Equal(t, folders.Content{"stays": "x", "tmp/": ""}, folders.Read(t, w.to), w.name)
		}
	})
}

// rotating calls a function once the source's root is listed, and leaves its folders for a later listing.
type rotating struct {
	tree
	rotate func()
}

func (r rotating) list(ctx context.Context, q query) (*listing, error) {
	defer r.rotate()
	q.deep = q.deep && q.folders[0] != "."
	return r.tree.list(ctx, q)
}

func TestFolderThatVanishesWhileListedIsNotTakenForEmpty(t *testing.T) {
	t.Parallel()
	eachDirect(t, func(t *testing.T, r *rig) {
		for _, w := range r.ways(t, nil) {
			for _, gitIgnore := range []bool{false, true} {
				require.NoError(t, errors.Join(os.RemoveAll(w.from), os.RemoveAll(w.to)))
				folders.Write(t, w.from, folders.Content{"step-1/model": "1", "saving/model": "2"})
				folders.Write(t, w.to, folders.Content{"step-1/model": "1"})
				rotate := sync.OnceFunc(func() {
					require.NoError(t, errors.Join(os.Rename(w.from+"/saving", w.from+"/step-2"), os.RemoveAll(w.from+"/step-1")))
				})
				options := Options{Mirror: true, GitIgnore: gitIgnore}
				_, err := r.copyThrough(t, w, options, func(source tree) tree { return rotating{source, rotate} })
				require.NoError(t, err, w.name)
				require.Equal(t, folders.Content{"step-2/model": "2"}, folders.Read(t, w.to), w.name)
			}
		}
	})
}

func age(t *testing.T, dir string, names ...string) {
	for _, name := range names {
		require.NoError(t, os.Chtimes(filepath.Join(dir, name), time.Time{}, time.Now().Add(-time.Hour)))
	}
}

func TestChangeThatKeepsSizeAndTimeIsNeverSkipped(t *testing.T) {
	eachPath(t, func(t *testing.T, r *rig) {
		r.eachWay(t, nil, func(t *testing.T, w way, sync func(Options) Result) {
			write := func(dir, text string) {
				folders.Write(t, dir, folders.Content{"lr": text})
				require.NoError(t, os.Chtimes(dir+"/lr", time.Time{}, time.Unix(1e9, 5000)))
			}
			for _, changed := range []string{w.from, w.to, w.from} {
				write(w.from, "0.01")
				time.Sleep(2 * clockTick) // so that the ledger takes it
				sync(Options{})
				require.Equal(t, Result{Unchanged: 1}, sync(Options{}))
				write(changed, "0.02")
				require.Equal(t, 1, sync(Options{}).Files)
				require.Equal(t, folders.Read(t, w.from), folders.Read(t, w.to))
			}
		})
	})
}

func TestSFTPListsAllLevelsAtOnceButNoneThatIsPruned(t *testing.T) {
	t.Parallel()
	r := overSSH(t, servers["busybox"])
	r.put(t, folders.Content{"src/a/b/new\nline/f": "", "src/a/b/.git/objects/f": "", "src/a/link": "-> b"})
	require.NoError(t, r.newTransfer(Options{}).visit(t.Context(), "src", func(there place, _ *visit) error {
		l, err := there.at(there.path).list(t.Context(), query{folders: []string{"a"}, deep: true, prune: []string{".g*"}})
		require.NoError(t, err)
		require.ElementsMatch(t, []string{"a", "a/b", "a/b/new\nline"}, slices.Collect(maps.Keys(l.folders)))
		return nil
	}))
}

func TestRoundTripsAreFew(t *testing.T) {
	t.Parallel()
	r := directGNU(t)
	content := folders.Content{}
	for i := range 300 {
		content[fmt.Sprintf("a%d/b%d/f%d", i%5, i%30, i)] = fmt.Sprint(i)
	}
	r.eachWay(t, content, func(t *testing.T, w way, sync func(Options) Result) {
		scripts := func() int64 {
			time.Sleep(2 * clockTick) // a fresh file would be read twice
			// A new process finds the ledger on the disk.
			r.Syncer = &Syncer{config: r.config, tools: r.tools, streamTime: time.Hour}
			before := r.direct().scripts.Load()
			sync(Options{})
			return r.direct().scripts.Load() - before
		}
		require.LessOrEqual(t, scripts(), int64(3), "new")
		require.EqualValues(t, 1, scripts(), "unchanged")
		folders.Write(t, w.from, folders.Content{"a0/b0/f0": "changed", "a1/b1/f1": "changed"})
		require.EqualValues(t, 2, scripts(), "changed")
		require.Equal(t, folders.Describe(t, w.from), folders.Describe(t, w.to))
	})
}
