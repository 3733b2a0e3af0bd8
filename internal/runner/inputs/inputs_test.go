//go:build unix

package inputs

import (
	"context"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/pkg/sftp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

const hostile = "it's \"$(a)\" \\ * é\n"

var then = time.Unix(1e9, 0)

func versionOf(t *testing.T, source string, known Version) Version {
	t.Helper()
	version, err := Read(t.Context(), source, known)
	require.NoError(t, err)
	return version
}

func TestWhatChangesAVersion(t *testing.T) {
	t.Parallel()
	for change, want := range map[string]struct{ stamp, digest bool }{
		"true":                                  {},
		"chmod 600 a; touch . sub":              {},
		"mkfifo pipe; ln -s nowhere dangling":   {},
		"touch a":                               {stamp: true},
		"printf b >a":                           {true, true},
		"printf aa >a; touch -r sub/b a":        {true, true},
		"chmod +x a":                            {true, true},
		"mv a c":                                {true, true},
		"mv a sub":                              {true, true},
		"rm sub/b":                              {true, true},
		"mkdir empty":                           {true, true},
		"rm inner; ln -s sub inner":             {true, true},
		"printf new >../blob":                   {true, true},
		"rm outer; cp -p ../blob outer":         {},
		"touch .gpudev-pin-1; touch ../ignored": {},
	} {
		t.Run(change, func(t *testing.T) {
			dir := folders.New(t, folders.Content{"in/a": "a", "in/sub/b": "b", "in/inner": "-> sub/b", "in/outer": "-> ../blob", "blob": "old"}) + "/in"
			for _, name := range []string{"a", "sub/b", "../blob"} {
				require.NoError(t, os.Chtimes(dir+"/"+name, then, then))
			}
			before := versionOf(t, dir, Version{})
			cmd := exec.CommandContext(t.Context(), "sh", "-ec", change)
			cmd.Dir = dir
			require.NoError(t, cmd.Run())
			after := versionOf(t, dir, before)
			assert.Equal(t, want.stamp, after.Stamp != before.Stamp, "stamp")
			assert.Equal(t, want.digest, after.Digest != before.Digest, "digest")
			assert.Equal(t, versionOf(t, dir, Version{}), after)
		})
	}
}

func TestKnownStampIsTrusted(t *testing.T) {
	t.Parallel()
	dir := folders.New(t, folders.Content{"a": "a"})
	version := versionOf(t, dir, Version{})
	known := Version{version.Stamp, "not read again"}
	assert.Equal(t, known, versionOf(t, dir, known))
	assert.Equal(t, version, versionOf(t, dir, Version{Stamp: version.Stamp}))
}

func TestSourceIsKnownByItsContent(t *testing.T) {
	text := folders.Noise(1, 2*bufferSize+1)
	dir := folders.New(t, folders.Content{
		"a/x": text, "b/x": text, "c/x": text[:2*bufferSize] + string(text[2*bufferSize]^1), hostile: text,
		"to folder": "-> a", "to file": "-> a/x", "empty/": "", "nothing": "",
	})
	t.Setenv("HOME", dir)
	t.Chdir(dir)
	digest := func(source string) string { return versionOf(t, source, Version{}).Digest }
	for _, source := range []string{dir + "/b", "b/", "to folder", "~/a"} {
		assert.Equal(t, digest("a"), digest(source), source)
	}
	assert.Equal(t, digest(hostile), digest("to file"))
	assert.NotEqual(t, digest("a"), digest("c"))
	assert.NotEqual(t, digest("a"), digest("a/x"))
	assert.NotEqual(t, digest("empty"), digest("nothing"))
}

func TestWrongSources(t *testing.T) {
	t.Parallel()
	dir := folders.New(t, folders.Content{"dangling": "-> absent"})
	require.NoError(t, syscall.Mkfifo(dir+"/pipe", 0o600))
	for source, want := range map[string]error{
		dir + "/absent": fs.ErrNotExist, dir + "/dangling": fs.ErrNotExist,
		dir + "/pipe": errs.ErrInvalid, os.DevNull: errs.ErrInvalid, "": errs.ErrInvalid,
	} {
		_, err := Read(t.Context(), source, Version{})
		assert.ErrorIs(t, err, want)
		assert.ErrorContains(t, err, source)
	}
}

func TestUnreadablePathIsNamed(t *testing.T) {
	dir := folders.New(t, folders.Content{"a/file": "x", "b/folder/x": "x", "c/lost+found/x": "x"})
	t.Cleanup(func() { folders.Unlock(dir) })
	require.NoError(t, os.Chmod(filepath.Dir(dir), 0o755))
	for _, name := range []string{"a/file", "b/folder", "c/lost+found"} {
		require.NoError(t, os.Chmod(dir+"/"+name, 0))
	}
	if os.Getuid() == 0 {
		// Modes do not bind root. No other test runs meanwhile.
		require.NoError(t, syscall.Seteuid(65534))
		defer func() { require.NoError(t, syscall.Seteuid(0)) }()
	}
	for _, name := range []string{"a/file", "b/folder"} {
		_, err := Read(t.Context(), dir+"/"+filepath.Dir(name), Version{})
		assert.ErrorIs(t, err, fs.ErrPermission)
		assert.ErrorContains(t, err, name)
	}
	versionOf(t, dir+"/c", Version{})
}

func TestHashingNoticesAChangeAndTheContext(t *testing.T) {
	t.Parallel()
	dir := folders.New(t, folders.Content{"a": "a"})
	entries, err := list(t.Context(), dir)
	require.NoError(t, err)

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	assert.ErrorIs(t, entries[1].hash(ended, make([]byte, 1)), context.Canceled)
	_, err = Read(ended, dir, Version{})
	assert.ErrorIs(t, err, context.Canceled)

	folders.Write(t, dir, folders.Content{"a": "longer"})
	assert.ErrorIs(t, hashFiles(t.Context(), entries), filesync.ErrChanged)
	require.NoError(t, os.Remove(dir+"/a"))
	assert.ErrorIs(t, hashFiles(t.Context(), entries), filesync.ErrChanged)
}

func TestSeesWhatFilesyncUploads(t *testing.T) {
	t.Parallel()
	dir := folders.New(t, folders.Content{
		"blobs/1": "weights", "other/x": "x", "other/own": "-> x", "other/back": "-> ../in/a", "other/up": "-> ..", "other/on": "-> ../blobs",
		"in/a": "a", "in/empty/": "", "in/.git/HEAD": "h", "in/.gitignore": "a", "in/" + hostile: "h", "in/run": "r",
		"in/inner": "-> a", "in/self": "-> .", "in/round": "-> ../in/a", "in/loop": "-> loop", "in/dangling": "-> absent",
		"in/model": "-> ../blobs/1", "in/chain": "-> model", "in/folder": "-> ../other", "in/via": "-> folder/x", "in/above": "-> ..",
		"in/to pipe": "-> ../pipe", "in/.gpudev-pin-1/x": "x", "in/.gpudev-00000000-00000000-00000000.part": "p", "in/.gpudev-other": "o",
	})
	source, home := dir+"/in", t.TempDir()
	require.NoError(t, os.Symlink(source+"/a", source+"/absolute"))
	require.NoError(t, os.Chmod(source+"/run", 0o755))
	require.NoError(t, syscall.Mkfifo(dir+"/pipe", 0o600))
	require.NoError(t, syscall.Mkfifo(source+"/pipe", 0o600))

	_, err := filesync.New(filesync.Config{Remote: sftpOnly(home)}).Upload(t.Context(), source, "copy", filesync.Options{FollowLinks: true})
	require.NoError(t, err)
	assert.Equal(t, versionOf(t, source, Version{}).Digest, versionOf(t, home+"/copy", Version{}).Digest)

	// Equal digests alone would hide what Read overlooks on both sides.
	var seen, uploaded []string
	entries, err := list(t.Context(), source)
	require.NoError(t, err)
	for _, e := range entries {
		seen = append(seen, e.name)
	}
	require.NoError(t, fs.WalkDir(os.DirFS(home+"/copy"), ".", func(name string, _ fs.DirEntry, err error) error {
		uploaded = append(uploaded, name)
		return err
	}))
	assert.Equal(t, uploaded, seen)
}

// sftpOnly is a sandbox in this process, with that home folder and no shell.
type sftpOnly string

func (s sftpOnly) Home(context.Context) (string, error) { return string(s), nil }

func (sftpOnly) Open(context.Context, bool, string) (filesync.Stream, error) { return noShell{}, nil }

func (sftpOnly) SFTP(context.Context, bool) (io.ReadWriteCloser, error) {
	client, end := net.Pipe()
	server, err := sftp.NewServer(end)
	if err == nil {
		go func() { _, _ = server.Serve(), end.Close() }()
	}
	return client, err
}

type noShell struct{}

func (noShell) Read([]byte) (int, error)    { return 0, io.EOF }
func (noShell) Write(p []byte) (int, error) { return len(p), nil }
func (noShell) Close() error                { return nil }
func (noShell) CloseWrite() error           { return nil }
func (noShell) Wait() error                 { return nil }
