package state

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func modeOf(t *testing.T, path string) fs.FileMode {
	if runtime.GOOS == "windows" {
		t.Skip("needs Unix permissions")
	}
	info, err := os.Stat(path)
	require.NoError(t, err)
	return info.Mode().Perm()
}

func TestTheFolderIsTheGivenOneElseTheVariablesElseTheUsers(t *testing.T) {
	home := t.TempDir()
	for name, value := range map[string]string{"HOME": home, "USERPROFILE": home, "GPUDEV_STATE_DIR": "", "XDG_STATE_HOME": "relative", "LocalAppData": ""} {
		t.Setenv(name, value)
	}
	opens := func(given, want string) {
		t.Helper()
		dir, err := Open(given)
		require.NoError(t, err)
		assert.Equal(t, filepath.Join(home, want), dir)
		assert.FileExists(t, filepath.Join(dir, "format"))
	}
	opens("", ".local/state/gpudev")
	t.Setenv("XDG_STATE_HOME", filepath.Join(home, "xdg"))
	opens("", "xdg/gpudev")
	t.Setenv("GPUDEV_STATE_DIR", "~/named")
	opens("", "named")
	opens("~", "")
	t.Chdir(home)
	opens("given", "given")
}

func TestAFolderIsMadePrivateUnlessItHasOtherUses(t *testing.T) {
	empty, used := t.TempDir(), t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(used, "thesis.tex"), nil, 0o644))
	require.NoError(t, errors.Join(os.Chmod(empty, 0o755), os.Chmod(used, 0o755)))
	for dir, want := range map[string]fs.FileMode{filepath.Join(t.TempDir(), "a", "new"): 0o700, empty: 0o700, used: 0o755} {
		_, err := Open(dir)
		require.NoError(t, err)
		assert.Equal(t, want, modeOf(t, dir))
		assert.Equal(t, fs.FileMode(0o600), modeOf(t, filepath.Join(dir, "format")))
	}
}

// openFormat opens a folder with this format file, and returns the file's path and its text afterwards.
func openFormat(t *testing.T, text string) (path, after string, err error) {
	path = filepath.Join(t.TempDir(), "format")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	_, err = Open(filepath.Dir(path))
	data, unread := os.ReadFile(path)
	require.NoError(t, unread)
	return path, string(data), err
}

func TestAnOlderFormatIsRaised(t *testing.T) {
	path, after, err := openFormat(t, "\ufeff1\r\n")
	require.NoError(t, err)
	assert.Equal(t, "2\n", after)
	assert.NoError(t, CheckFormat(filepath.Dir(path)))
}

func TestANewerFormatIsRefusedAndLeftAlone(t *testing.T) {
	path, after, err := openFormat(t, "3\n")
	require.ErrorContains(t, err, "upgrade gpudev")
	assert.Equal(t, "3\n", after)
	assert.ErrorContains(t, CheckFormat(filepath.Dir(path)), "upgrade gpudev")
}

func TestADamagedFormatIsNamedAndLeftAlone(t *testing.T) {
	for _, text := range []string{"", "0", "one", "\x00\x00"} {
		path, after, err := openFormat(t, text)
		require.NoError(t, err)
		assert.Equal(t, text, after)
		require.ErrorContains(t, CheckFormat(filepath.Dir(path)), path+" is damaged")
	}
	unreadable := filepath.Join(t.TempDir(), "format")
	require.NoError(t, os.Mkdir(unreadable, 0o700))
	dir, err := Open(filepath.Dir(unreadable))
	require.NoError(t, err)
	require.ErrorContains(t, CheckFormat(dir), unreadable+" is damaged")
}

func TestReadJSONTellsAMissingFileFromADamagedOne(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a", "value.json")
	_, err := ReadJSON[[]int](path)
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.NoError(t, WriteFile(path, []byte("\ufeff[1,\r\n2]")))
	value, err := ReadJSON[[]int](path)
	require.NoError(t, err)
	assert.Equal(t, []int{1, 2}, value)
	require.NoError(t, WriteFile(path, []byte("[1,")))
	_, err = ReadJSON[[]int](path)
	require.ErrorContains(t, err, path+" is damaged")
}

func TestALockHasOneHolder(t *testing.T) {
	path := filepath.Join(t.TempDir(), "locks", "a")
	assert.False(t, Held(path))
	unlock, err := Lock(t.Context(), path)
	require.NoError(t, err)
	assert.True(t, Held(path))
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, err = Lock(ctx, path)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	unlock()
	assert.False(t, Held(path))
}
