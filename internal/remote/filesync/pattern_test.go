package filesync

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

func TestSelects(t *testing.T) {
	for _, c := range []struct{ pattern, yes, no string }{
		{"*.pt", ".a.pt", "d/a.pt"},
		{"./step-?/", "step-1/a/b", "step-10"},
		{"**/*.pt", "a.pt", "a/b.txt"},
		{"a/**/**/z", "a/b/c/z", "b/z"},
		{"a/**", "a/b/c", "a"},
		{"[!a]x", "bx", "ax"},
		{"run[1]/*", "run[1]/f", "run[2]/f"},
		{strings.Repeat("**/a/", 60) + "b", strings.Repeat("a/", 150) + "b", strings.Repeat("a/", 150) + "c"},
		{strings.Repeat("*a", 100) + "b", strings.Repeat("a", 200) + "b", strings.Repeat("a", 200)},
	} {
		require.NoError(t, CheckPattern(c.pattern))
		require.True(t, Selects(c.pattern, c.yes), c)
		require.False(t, Selects(c.pattern, c.no), c)
	}
	for _, bad := range []string{"", ".", "/a", "../*", "a[", "x/*[a", `a\`, "a\x00", strings.Repeat("*", maxPath+1), strings.Repeat("a/", maxDepth+1)} {
		require.ErrorIs(t, CheckPattern(bad), errs.ErrInvalid, bad)
	}
}

func TestDownloadOfAPattern(t *testing.T) {
	eachPath(t, func(t *testing.T, r *rig) {
		r.put(t, folders.Content{
			"out/s1/a.pt": "1", "out/s1/b.txt": "t", "out/s1/empty/": "", "out/s1/up": "-> ..", "out/other/c.txt": "c",
			"out/best": "-> s1", "out/last.pt": "-> best/a.pt", "out/far.pt": "-> ../blob", "blob": "far",
		})
		for pattern, want := range map[string]struct {
			matched int
			content folders.Content
		}{
			"*.pt":      {2, folders.Content{"last.pt": "1", "far.pt": "far"}},
			"best/*.pt": {1, folders.Content{"best/a.pt": "1"}},
			"b*":        {1, folders.Content{"best/a.pt": "1", "best/b.txt": "t", "best/empty/": ""}},
			"**/*.pt":   {4, folders.Content{"s1/a.pt": "1", "best/a.pt": "1", "last.pt": "-> s1/a.pt", "far.pt": "far"}},
			"*/*.bin":   {},
		} {
			copied := filepath.Join(t.TempDir(), "copy")
			result, err := r.Download(t.Context(), "out", copied, Options{Select: pattern, FollowLinks: true})
			require.NoError(t, err, pattern)
			require.Equal(t, want.matched, result.Matched, pattern)
			if want.matched == 0 {
				require.NoDirExists(t, copied)
			} else {
				require.Equal(t, want.content, folders.Read(t, copied), pattern)
			}
		}

		require.NoError(t, os.Chmod(r.path("out/other"), 0))
		defer folders.Unlock(r.path("out"))
		_, err := r.Download(t.Context(), "out", t.TempDir(), Options{Select: "s*/*.pt"})
		require.NoError(t, err, "a folder that leads to no match is not entered")
	})
}

func TestPatternThroughLinksThatLeadToEachOtherEnds(t *testing.T) {
	t.Parallel()
	r := direct(t, false)
	r.put(t, folders.Content{"out/a/l": "-> ../b", "out/b/l": "-> ../a", "out/a/f": "f"})
	copied := t.TempDir()
	_, err := r.Download(t.Context(), "out", copied, Options{Select: "**/f", FollowLinks: true})
	require.NoError(t, err)
	require.Equal(t, folders.Content{"a/f": "f", "b/l/f": "f"}, folders.Read(t, copied))
}
