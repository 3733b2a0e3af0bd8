package e2e

import (
	"context"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
	"github.com/gpudev-go/gpudev/internal/testkit/targets"
)

// eachTransferTarget adds a machine that only SFTP serves.
func eachTransferTarget(t *testing.T, test func(*testing.T, targets.Target)) {
	t.Parallel()
	targets.Each(t, test, map[string]sshd.Config{"busybox": {Busybox: true}})
}

// copier copies in one direction, by paths relative to two folders that the test can see.
type copier struct {
	t        *testing.T
	target   targets.Target
	from, to string
	run      func(ctx context.Context, from, to string, opts ...gpudev.TransferOption) (gpudev.Transfer, error)
}

func (c copier) try(from, to string, opts ...gpudev.TransferOption) (gpudev.Transfer, error) {
	if c.target.Server != nil {
		require.NoError(c.t, c.target.Server.Own())
	}
	return c.run(c.t.Context(), from, to, opts...)
}

func (c copier) copy(from, to string, opts ...gpudev.TransferOption) gpudev.Transfer {
	c.t.Helper()
	result, err := c.try(from, to, opts...)
	require.NoError(c.t, err)
	return result
}

func (c copier) holds(want folders.Content) {
	c.t.Helper()
	require.Equal(c.t, want, folders.Read(c.t, c.to))
}

// bothWays runs a test as an upload and as a download, with the content in c.from and nothing in c.to.
func bothWays(t *testing.T, target targets.Target, name string, content folders.Content, test func(t *testing.T, c copier)) {
	for _, direction := range []string{"up", "down"} {
		t.Run(name+" "+direction, func(t *testing.T) {
			local, remote := folders.New(t, nil), strings.ReplaceAll(name, " ", "-")+"-"+direction
			c := copier{t: t, target: target, from: local, to: filepath.Join(target.Home, remote)}
			require.NoError(t, os.Mkdir(c.to, 0o755))
			c.run = func(ctx context.Context, from, to string, opts ...gpudev.TransferOption) (gpudev.Transfer, error) {
				return target.Upload(ctx, local+"/"+from, remote+"/"+to, opts...)
			}
			if direction == "down" {
				c.from, c.to = c.to, c.from
				c.run = func(ctx context.Context, from, to string, opts ...gpudev.TransferOption) (gpudev.Transfer, error) {
					return target.Download(ctx, remote+"/"+from, local+"/"+to, opts...)
				}
			}
			folders.Write(t, c.from, content)
			test(t, c)
		})
	}
}

func TestTheDestinationNamesTheCopy(t *testing.T) {
	eachTransferTarget(t, func(t *testing.T, target targets.Target) {
		content := folders.Content{"src/train.py": "train", "src/empty/": "", "a": "A", "b": "B"}
		bothWays(t, target, "a folder twice", content, func(t *testing.T, c copier) {
			require.Equal(t, gpudev.Transfer{Files: 1, Bytes: 5}, c.copy("./src/", "dst/"))
			require.Equal(t, gpudev.Transfer{Unchanged: 1}, c.copy("./src/", "dst/"))
			require.Equal(t, gpudev.Transfer{Unchanged: 1}, c.copy("src", "dst"))
			c.holds(folders.Content{"dst/train.py": "train", "dst/empty/": ""})
		})
		bothWays(t, target, "files", content, func(t *testing.T, c copier) {
			c.copy("a", "./res/")
			c.copy("b", "./res/")
			c.copy("a", "res/renamed")
			c.copy("src/train.py", "res")
			require.Equal(t, gpudev.Transfer{Unchanged: 1}, c.copy("a", "res"))
			c.holds(folders.Content{"res/a": "A", "res/b": "B", "res/renamed": "A", "res/train.py": "train"})
		})
		bothWays(t, target, "parents", content, func(_ *testing.T, c copier) {
			c.copy("src", "a/b/c/")
			c.copy("a", "d/e/f")
			c.holds(folders.Content{"a/b/c/train.py": "train", "a/b/c/empty/": "", "d/e/f": "A"})
		})
		bothWays(t, target, "an existing folder keeps its mode", content, func(t *testing.T, c copier) {
			require.NoError(t, os.Chmod(c.from+"/src", 0o777))
			require.NoError(t, os.Mkdir(c.to+"/private", 0o700))
			c.copy("src", "private")
			require.Contains(t, folders.Describe(t, c.to)["private"], "drwx------")
		})
	})
}

func TestTransferNamesAreLiteral(t *testing.T) {
	eachTransferTarget(t, func(t *testing.T, target targets.Target) {
		content := folders.Content{}
		for _, name := range []string{"my data/é.txt", `it's "so"`, "$(touch x)/`id`", "new\nline/f\n", "-rf/-n", "*", `a\b`, "[ab]?"} {
			content[name] = name
		}
		bothWays(t, target, "names", content, func(_ *testing.T, c copier) {
			for name := range content {
				c.copy(name, name)
			}
			c.holds(content)
		})

		require.NoError(t, target.WriteFile(t.Context(), "~/my data/é.txt", []byte("é"), 0o600))
		require.NoError(t, target.WriteFile(t.Context(), "-n", nil, 0))
		require.Contains(t, folders.Describe(t, target.Home+"/my data")["é.txt"], "-rw-------")
		// Whatever the client's separator, remote paths use "/".
		_, err := target.Upload(t.Context(), filepath.FromSlash(folders.New(t, folders.Content{"x/y/z": "z"})), "~/my data")
		require.NoError(t, err)
		for name, want := range map[string]string{"my data/é.txt": "é", "~/my data/x/y/z": "z", "-n": ""} {
			data, err := target.ReadFile(t.Context(), name)
			require.NoError(t, err)
			require.Equal(t, want, string(data))
		}
	})
}

func TestEveryRewriteArrives(t *testing.T) {
	eachTransferTarget(t, func(t *testing.T, target targets.Target) {
		bothWays(t, target, "loop", nil, func(t *testing.T, c copier) {
			for i := range 6 {
				content := folders.Content{"config.yaml": fmt.Sprintf("lr: 0.0%d", i)}
				folders.Write(t, c.from, content)
				require.Equal(t, 1, c.copy(".", ".").Files)
				c.holds(content)
			}
		})
	})
}

func TestTransferOfLinks(t *testing.T) {
	eachTransferTarget(t, func(t *testing.T, target targets.Target) {
		cache := folders.Content{"blobs/ab12": "weights", "snapshots/main/model.bin": "-> ../../blobs/ab12", "latest": "-> snapshots/main"}
		bothWays(t, target, "a model snapshot", cache, func(t *testing.T, c copier) {
			result := c.copy("latest", "model")
			if strings.HasSuffix(t.Name(), "down") {
				c.holds(folders.Content{"model/model.bin": "weights"})
				require.Equal(t, gpudev.Transfer{Unchanged: 1}, c.copy("latest", "model"))
			} else {
				c.holds(folders.Content{"model/": ""})
				require.Equal(t, []string{"model.bin"}, result.Skipped)
			}
			require.Equal(t, 1, c.copy("latest/model.bin", "named").Files)
			require.Equal(t, "weights", folders.Read(t, c.to)["named"])
		})

		content := folders.Content{
			"shared/set": "data", "shared/same": "-> set", "shared/up": "-> ..", "src/f": "f", "src/data": "-> ../shared",
			"src/in": "-> f", "src/d/around": "-> ../../src/f", "src/dangling": "-> nowhere", "src/loop": "-> loop",
		}
		bothWays(t, target, "links", content, func(t *testing.T, c copier) {
			require.Equal(t, []string{"dangling", "data", "loop"}, c.copy("src", ".").Skipped)
			want := folders.Content{"f": "f", "in": "-> f", "d/around": "-> ../f"}
			c.holds(want)
			require.Contains(t, fmt.Sprint(target.Events(gpudev.EventNotice)), `Skipped "data"`)

			require.Equal(t, []string{"dangling", "data/up", "loop"}, c.copy("src", ".", gpudev.FollowLinks()).Skipped)
			want["data/set"], want["data/same"] = "data", "-> set"
			c.holds(want)
		})
	})
}

func TestSocketsAreSkipped(t *testing.T) {
	t.Parallel()
	source, err := os.MkdirTemp("", "s") // short, for the limit on a socket's path
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(source)) })
	target := targets.Local(t)
	listener, err := net.Listen("unix", source+"/socket")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, listener.Close()) })

	result, err := target.Upload(t.Context(), source, "copy")
	require.NoError(t, err)
	require.Equal(t, []string{"socket"}, result.Skipped)
	_, err = target.Upload(t.Context(), source+"/socket", "copy")
	require.ErrorIs(t, err, gpudev.ErrInvalid)

	require.NoError(t, target.WriteFile(t.Context(), "file", nil, 0))
	require.NoError(t, os.Symlink("socket", source+"/link"))
	for _, name := range []string{"socket", "link"} {
		_, err = target.Download(t.Context(), "file", source+"/"+name)
		require.ErrorIs(t, err, gpudev.ErrInvalid, name)
	}
}

func TestAnExcludedFolderIsNeverWalked(t *testing.T) {
	eachTransferTarget(t, func(t *testing.T, target targets.Target) {
		// Any walk that entered it would fail on the limit of depth.
		content := folders.Content{"main.py": "", ".git/" + strings.Repeat("o/", 201): ""}
		bothWays(t, target, "git", content, func(t *testing.T, c copier) {
			c.copy(".", ".", gpudev.Exclude(".git"))
			c.copy(".", ".", gpudev.Exclude("/.g*/"))
			c.copy(".", ".", gpudev.GitIgnore())
			c.holds(folders.Content{"main.py": ""})
			_, err := c.try(".", ".")
			require.ErrorIs(t, err, gpudev.ErrInvalid)
		})
	})
}

func TestMirrorDeletesOnlyWhatItMay(t *testing.T) {
	eachTransferTarget(t, func(t *testing.T, target targets.Target) {
		bothWays(t, target, "mirror", folders.Content{"keep": "new", "broken": "-> nowhere", "was a folder": "file"}, func(t *testing.T, c copier) {
			old := folders.Content{"stale": "", "old/deep/f": "", "old/run.log": "log", "gone/f": "", "broken": "mine", "was a folder/f": ""}
			folders.Write(t, c.to, old)
			_, err := c.try("missing", ".", gpudev.Mirror())
			require.ErrorIs(t, err, fs.ErrNotExist)
			_, err = c.try(".", ".")
			require.ErrorIs(t, err, gpudev.ErrInvalid)
			c.holds(old)

			c.copy(".", ".", gpudev.Mirror(), gpudev.Exclude("*.log"))
			c.holds(folders.Content{"keep": "new", "old/run.log": "log", "broken": "mine", "was a folder": "file"})
		})

		folders.Write(t, target.Home, folders.Content{"precious": "", "here": "-> ."})
		for _, home := range []string{".", "~", "~/", "here", "mirror-up/.."} {
			_, err := target.Upload(t.Context(), t.TempDir(), home, gpudev.Mirror())
			require.ErrorIs(t, err, gpudev.ErrInvalid, home)
		}
		require.FileExists(t, target.Home+"/precious")
	})
}

func TestLocalTildeIsTheHomeFolderWhichMirrorRefuses(t *testing.T) {
	target := targets.Local(t)
	around := folders.New(t, folders.Content{"me/my data/é.txt": "é"})
	t.Setenv("HOME", around+"/me")
	_, err := target.Upload(t.Context(), "~/my data", "data")
	require.NoError(t, err)
	for _, home := range []string{"~", around} {
		_, err = target.Download(t.Context(), "data", home, gpudev.Mirror())
		require.ErrorIs(t, err, gpudev.ErrInvalid)
	}
	_, err = target.Download(t.Context(), "data", "~/back")
	require.NoError(t, err)
	require.Equal(t, folders.Content{"me/my data/é.txt": "é", "me/back/é.txt": "é"}, folders.Read(t, around))
}

func TestHomeDevNamesTheHomeFolderInTransfers(t *testing.T) {
	for _, namespaces := range []string{"", "off"} {
		t.Setenv("GPUDEV_LOCAL_NAMESPACES", namespaces)
		target := targets.Local(t)
		_, err := target.Upload(t.Context(), folders.New(t, folders.Content{"train.py": "x"}), "/home/dev/src/")
		require.NoError(t, err)
		require.Equal(t, folders.Content{"train.py": "x"}, folders.Read(t, target.Home+"/src"))
		_, err = target.Upload(t.Context(), t.TempDir(), "/home/dev", gpudev.Mirror())
		require.ErrorIs(t, err, gpudev.ErrInvalid)
	}
}

func TestBadTransfersSayWhy(t *testing.T) {
	eachTransferTarget(t, func(t *testing.T, target targets.Target) {
		ctx, local := t.Context(), folders.New(t, folders.Content{"f": "f"})
		require.NoError(t, target.WriteFile(ctx, "dir/file", []byte("old"), 0))
		second := func(_ gpudev.Transfer, err error) error { return err }
		read := func(name string) error { _, err := target.ReadFile(ctx, name); return err }
		for _, c := range []struct {
			err, is error
			says    string
		}{
			{second(target.Upload(ctx, "", "x")), gpudev.ErrInvalid, "local path is empty"},
			{second(target.Download(ctx, "", local)), gpudev.ErrInvalid, "remote path is empty"},
			{second(target.Upload(ctx, local, "a\x00b")), gpudev.ErrInvalid, "NUL"},
			{second(target.Upload(ctx, local+"/nope", "x")), fs.ErrNotExist, "nope"},
			{second(target.Download(ctx, "dir/*", local+"/new/")), fs.ErrNotExist, "dir/*"},
			{second(target.Upload(ctx, local, "dir/file")), gpudev.ErrInvalid, "not a folder"},
			{second(target.Download(ctx, "dir", local+"/f")), gpudev.ErrInvalid, "not a folder"},
			{read("nope"), fs.ErrNotExist, "nope"},
			{read("dir"), gpudev.ErrInvalid, "Download"},
			{target.WriteFile(ctx, "dir", nil, 0), gpudev.ErrInvalid, "is a folder"},
		} {
			assert.ErrorIs(t, c.err, c.is)
			assert.ErrorContains(t, c.err, c.says)
		}
		require.Equal(t, folders.Content{"f": "f"}, folders.Read(t, local))
		require.Equal(t, folders.Content{"file": "old"}, folders.Read(t, target.Home+"/dir"))
		if target.Server == nil {
			return
		}

		data, err := target.ReadFile(ctx, "/proc/meminfo")
		require.NoError(t, err)
		require.Contains(t, string(data), "MemTotal")
		if target.Server.UID != 0 {
			// These are root's.
			folders.Write(t, target.Home, folders.Content{"locked/in/f": "", "secret/f": "x"})
			require.NoError(t, os.Chmod(target.Home+"/locked/in", 0o700))
			require.NoError(t, os.Chmod(target.Home+"/secret/f", 0o600))
			assert.ErrorIs(t, second(target.Download(ctx, "locked", local)), fs.ErrPermission)
			assert.ErrorIs(t, second(target.Download(ctx, "locked/in", local, gpudev.Mirror())), fs.ErrPermission)
			assert.ErrorIs(t, second(target.Download(ctx, "secret", local)), fs.ErrPermission)
			assert.ErrorIs(t, second(target.Upload(ctx, local, "secret")), fs.ErrPermission)
			assert.ErrorIs(t, second(target.Upload(ctx, local, "locked/in")), fs.ErrPermission)
			assert.ErrorIs(t, read("secret/f"), fs.ErrPermission)
			require.Equal(t, folders.Content{"f": "f"}, folders.Read(t, local))
		}
	})
}

func TestCutTransferKeepsTheOldFileAndGoesOn(t *testing.T) {
	eachTransferTarget(t, func(t *testing.T, target targets.Target) {
		weights := folders.Noise(1, 6<<20)
		bothWays(t, target, "cut", folders.Content{"model": weights}, func(t *testing.T, c copier) {
			folders.Write(t, c.to, folders.Content{"model": "old"})
			if target.Link != nil {
				target.Link.After(3<<20, func() {
					assert.Equal(t, "old", folders.Read(t, c.to)["model"])
					target.Link.Cut()
				})
			}
			require.Equal(t, gpudev.Transfer{Files: 1, Bytes: 6 << 20}, c.copy("model", "model"))
			c.holds(folders.Content{"model": folders.Digest(weights)})
		})
	})
}

func TestManyTransfersFitTheServersLimits(t *testing.T) {
	eachTransferTarget(t, func(t *testing.T, target targets.Target) {
		source := folders.New(t, folders.Content{"f": "x"})
		for i := range 50 {
			_, err := target.Upload(t.Context(), source+"/f", fmt.Sprint("many/", i))
			require.NoError(t, err)
		}
		var group errgroup.Group
		for i := range 30 {
			group.Go(func() error { _, err := target.Exec(t.Context(), fmt.Sprint("test -f many/", i)); return err })
			if i < 12 {
				group.Go(func() error { return target.WriteFile(t.Context(), "one/name", fmt.Append(nil, i%2, i%2), 0) })
			}
		}
		require.NoError(t, group.Wait())
		require.Contains(t, []folders.Content{{"name": "0 0"}, {"name": "1 1"}}, folders.Read(t, target.Home+"/one"))
	})
}

func TestTransferEventsEndWithASummary(t *testing.T) {
	t.Parallel()
	target := targets.Local(t)
	_, err := target.Upload(t.Context(), folders.New(t, folders.Content{"a": "12", "b": "345"}), "dst")
	require.NoError(t, err)
	require.NoError(t, target.Client.Close())
	events := target.Events(gpudev.EventTransfer)
	last := events[len(events)-1]
	require.True(t, last.Done)
	require.Equal(t, [2]int64{5, 5}, [2]int64{last.Bytes, last.TotalBytes})
	require.Contains(t, last.Message, "→ dst: 2 files, 5 B")
}
