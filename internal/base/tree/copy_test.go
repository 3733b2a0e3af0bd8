//go:build linux || darwin

package tree_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/tree"
)

func folders(t testing.TB) (source, target string) {
	dir := t.TempDir()
	t.Cleanup(func() { require.NoError(t, tree.Remove(dir)) })
	require.NoError(t, os.Mkdir(dir+"/source", 0o755))
	return dir + "/source", dir + "/target"
}

func write(t testing.TB, path string, content []byte, mode fs.FileMode) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, content, 0o600))
	require.NoError(t, os.Chmod(path, mode))
}

func describe(t *testing.T, root string) map[string]string {
	found := map[string]string{}
	require.NoError(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		require.NoError(t, err)
		var content []byte
		if info.Mode().IsRegular() {
			content, err = os.ReadFile(path)
		}
		link, _ := os.Readlink(path)
		found[strings.TrimPrefix(path, root)] = fmt.Sprintf("%v %d %q %x", info.Mode(), info.ModTime().UnixNano(), link, sha256.Sum256(content))
		return err
	}))
	return found
}

func stat(t *testing.T, path string) *syscall.Stat_t {
	info, err := os.Lstat(path)
	require.NoError(t, err)
	return info.Sys().(*syscall.Stat_t)
}

func TestACopyKeepsModesTimesLinksAndHoles(t *testing.T) {
	source, target := folders(t)
	write(t, source+"/bin/run", []byte("#!/bin/sh"), 0o751)
	write(t, source+"/cache/locked/a\nb é", []byte("x"), 0o444)
	write(t, source+"/empty", nil, 0o666)
	for i := range 700 {
		write(t, fmt.Sprint(source, "/many/", i), []byte{byte(i)}, 0o644)
	}
	sparse, err := os.Create(source + "/sparse")
	require.NoError(t, err)
	_, err = sparse.WriteAt([]byte("middle"), 20<<20)
	require.NoError(t, err)
	require.NoError(t, sparse.Truncate(40<<20))
	require.NoError(t, sparse.Close())
	require.NoError(t, os.Mkdir(source+"/nothing", 0o700))
	require.NoError(t, os.Link(source+"/bin/run", source+"/many/twin"))
	require.NoError(t, os.Symlink("bin", source+"/near"))
	require.NoError(t, os.Symlink("/nowhere", source+"/dangling"))
	require.NoError(t, syscall.Mkfifo(source+"/pipe", 0o640))
	require.NoError(t, os.Chtimes(source+"/cache", time.Time{}, time.Unix(1e9, 123456000)))
	require.NoError(t, os.Chmod(source+"/cache/locked", 0o555))

	unsteady, err := tree.Copy(t.Context(), source, target)
	require.NoError(t, err)
	require.Empty(t, unsteady)
	require.Equal(t, describe(t, source), describe(t, target))
	require.Equal(t, stat(t, target+"/bin/run").Ino, stat(t, target+"/many/twin").Ino)
	require.NotEqual(t, stat(t, source+"/bin/run").Ino, stat(t, target+"/bin/run").Ino)
	require.LessOrEqual(t, stat(t, target+"/sparse").Blocks, stat(t, source+"/sparse").Blocks+64)
}

func TestACopyOfABusyFolderHasAWholeCheckpoint(t *testing.T) {
	source, target := folders(t)
	checkpoint := func(n int) string { return fmt.Sprint(source, "/step-", n) }
	weights := bytes.Repeat([]byte("w"), 64<<10)
	write(t, checkpoint(0), weights, 0o644)
	for i := range 100 {
		write(t, fmt.Sprint(source, "/data-", i), weights[:100], 0o644)
	}
	ctx, stop := context.WithCancel(t.Context())
	var trainer sync.WaitGroup
	defer trainer.Wait()
	defer stop()
	trainer.Go(func() {
		for n := 1; ctx.Err() == nil; n++ {
			_ = os.WriteFile(source+"/partial", weights, 0o644)
			_ = os.Rename(source+"/partial", checkpoint(n))
			_ = os.Remove(checkpoint(n - 1))
			time.Sleep(5 * time.Millisecond)
		}
	})
	for i := range 20 {
		clone := fmt.Sprint(target, i)
		_, err := tree.Copy(ctx, source, clone)
		require.NoError(t, err)
		steps, _ := filepath.Glob(clone + "/step-*")
		require.NotEmpty(t, steps)
		for _, step := range steps {
			require.EqualValues(t, len(weights), stat(t, step).Size)
		}
	}
}

func TestAFolderRenamedDuringACopyArrivesWhole(t *testing.T) {
	source, target := folders(t)
	const shards = 2000
	for i := range shards {
		write(t, fmt.Sprint(source, "/out/saving/", i), []byte{byte(i)}, 0o644)
	}
	ctx, stop := context.WithCancel(t.Context())
	var trainer sync.WaitGroup
	trainer.Go(func() {
		for ctx.Err() == nil {
			if _, err := os.Stat(target + "/out/saving"); err == nil {
				assert.NoError(t, os.Rename(source+"/out/saving", source+"/out/step-2"))
				return
			}
		}
	})
	unsteady, err := tree.Copy(ctx, source, target)
	stop()
	trainer.Wait()
	require.NoError(t, err)
	require.Empty(t, unsteady)
	copies, _ := filepath.Glob(target + "/out/*")
	require.Len(t, copies, 1)
	copied, _ := os.ReadDir(copies[0])
	require.Equal(t, shards, len(copied))
}

func TestACopyFailsForACancelledContextOrAMissingSource(t *testing.T) {
	source, target := folders(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := tree.Copy(ctx, source, target)
	require.ErrorIs(t, err, context.Canceled)
	_, err = tree.Copy(t.Context(), source+"/missing", target)
	require.Error(t, err)
}

// BenchmarkCopy copies 7,000 files of 10 KB and one of 512 MiB.
func BenchmarkCopy(b *testing.B) {
	source, target := folders(b)
	for i := range 7000 {
		write(b, fmt.Sprintf("%s/src/%d/%d/%d", source, i%20, i%500, i), bytes.Repeat([]byte{byte(i)}, 10_000), 0o644)
	}
	write(b, source+"/weights", bytes.Repeat([]byte("weights!"), 64<<20), 0o644)
	for name, copyTree := range map[string]func() error{
		"cp-a": func() error { return exec.Command("cp", "-a", source, target).Run() },
		"tree": func() error { _, err := tree.Copy(b.Context(), source, target); return err },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				require.NoError(b, copyTree())
				b.StopTimer()
				require.NoError(b, tree.Remove(target))
				b.StartTimer()
			}
		})
	}
}
