package filesync

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

// caseBlind removes README.md along with Readme.md, as a file system that ignores case does.
type caseBlind struct{ Remote }

func (c caseBlind) Open(ctx context.Context, bulk bool, script string) (Stream, error) {
	return c.Remote.Open(ctx, bulk, strings.ReplaceAll(script, "rm -f './Readme.md'", "rm -f './Readme.md' './README.md'"))
}

func TestMirrorRestoresAFileThatWentWithItsOldSpelling(t *testing.T) {
	t.Parallel()
	r := direct(t, false)
	r.put(t, folders.Content{"copy/Readme.md": "old"})
	source := folders.New(t, folders.Content{"README.md": "new"})
	_, err := New(Config{Remote: caseBlind{r.config.Remote}}).Upload(t.Context(), source, "copy", Options{Mirror: true})
	require.NoError(t, err)
	assert.Equal(t, folders.Read(t, source), folders.Read(t, r.path("copy")))
}
