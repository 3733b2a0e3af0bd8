package filesync

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

func TestARepeatedTransferSeesFoldersThatTheLastOneLacked(t *testing.T) {
	t.Parallel()
	eachDirect(t, func(t *testing.T, r *rig) {
		r.eachWay(t, folders.Content{"old/a": "a"}, func(t *testing.T, w way, sync func(Options) Result) {
			sync(Options{})
			require.NoError(t, os.Remove(filepath.Join(w.to, "old", "a")))
			assert.Equal(t, 1, sync(Options{}).Files)

			folders.Write(t, w.from, folders.Content{"new/b": "b"})
			folders.Write(t, w.to, folders.Content{"new/extra": "x"})
			sync(Options{Mirror: true})
			assert.Equal(t, folders.Read(t, w.from), folders.Read(t, w.to))
		})
	})
}

func TestAFirstLargeUploadSeesWhatTheDestinationHolds(t *testing.T) {
	t.Parallel()
	r := direct(t, false)
	content := folders.Content{}
	for i := range largeScan {
		content[fmt.Sprint("sub/", i)] = ""
	}
	source := folders.New(t, content)
	r.put(t, folders.Content{"used/sub/extra": "x"})
	for _, dest := range []string{"used", "new"} {
		_, err := r.Upload(t.Context(), source, dest, Options{Mirror: true})
		require.NoError(t, err)
		assert.Equal(t, content, folders.Read(t, r.path(dest)))
	}
}
