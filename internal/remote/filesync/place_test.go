package filesync

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

func TestRemotePathsStartAtTheHomeFolder(t *testing.T) {
	for given, want := range map[string]string{
		".": "/disk", "~": "/disk", "~/a/": "/disk/a", "~a": "/disk/~a", "a//b/./c": "/disk/a/b/c", "link/../a": "/disk/link/../a", `a\b`: `/disk/a\b`,
		"/": "/", "/home/dev": "/disk", "//home/dev/a": "/disk/a", "/home/x/../dev/a": "/disk/a", "/home/devil": "/home/devil",
	} {
		assert.Equal(t, want, remotePlace(given, "/disk", "/home/dev").path, given)
	}
	assert.Equal(t, "/home/dev/a", remotePlace("/home/dev/a", "/disk", "").path, "with no alias")
}

func TestMirrorRefusesTheRootAndAnyonesHome(t *testing.T) {
	for _, real := range []string{"/", "/root", "/home", "/home/other", "/Users/other", "C:/", "C:/Users/other"} {
		require.ErrorIs(t, place{}.checkMirror(t.Context(), real), errs.ErrInvalid, real)
	}
	require.NoError(t, place{}.checkMirror(t.Context(), "/home/other/project"))
}
