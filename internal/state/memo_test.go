package state_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/state"
)

func TestAMemoReadsAFileAgainOnlyIfItMayHaveChanged(t *testing.T) {
	path, reads := filepath.Join(t.TempDir(), "value.json"), 0
	var memo state.Memo[int]
	read := func() (int, error) {
		return memo.Read(path, func() (int, error) {
			reads++
			return state.ReadJSON[int](path)
		})
	}
	long := time.Now().Add(-time.Hour)
	for _, c := range []struct {
		why          string
		value, reads int
		modified     time.Time
	}{
		{"an old file is read once", 1, 1, long},
		{"another file with the same size and time", 2, 1, long},
		{"another time", 3, 1, long.Add(time.Minute)},
		{"the next to be written could have this time too", 4, 2, time.Now().Add(time.Hour)},
		{"it is old again", 5, 1, long},
	} {
		require.NoError(t, state.WriteJSON(path, c.value))
		require.NoError(t, os.Chtimes(path, time.Time{}, c.modified))
		reads = 0
		for range 2 {
			value, err := read()
			require.NoError(t, err)
			assert.Equal(t, c.value, value, c.why)
		}
		assert.Equal(t, c.reads, reads, c.why)
	}

	require.NoError(t, os.Remove(path))
	_, err := read()
	assert.ErrorIs(t, err, fs.ErrNotExist)
}
