package dashboard

import (
	"os"
	"path/filepath"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/runner/mask"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

func TestALogThatGrowsByTheByteShowsWholeCharactersAndNoPartOfASecret(t *testing.T) {
	for want, h := range map[string]hider{
		"é😀 key=swordfish\rhttp://h/lab?token=***&x=1\n": {},
		"é😀 key=*********\rhttp://h/lab?token=***&x=1\n": {secrets: mask.ForJSON([]string{"swordfish"})},
	} {
		whole, path := "é😀 key=swordfish\rhttp://h/lab?token=abc&x=1\n", filepath.Join(t.TempDir(), "stdout")
		require.NoError(t, os.WriteFile(path, []byte(whole), 0o600))
		var shown stretch
		var all []byte
		for size := range int64(len(whole) + 1) {
			var err error
			shown, err = h.readStream(&runstore.Record{}, path, shown.end(), size, maxLogSize)
			require.NoError(t, err)
			assert.True(t, utf8.Valid(shown.text), "%q", shown.text)
			all = append(all, shown.text...)
		}
		assert.Equal(t, want, string(all))
	}
}

func TestATailThatCutsASecretOrACharacterShowsNeither(t *testing.T) {
	path, h := filepath.Join(t.TempDir(), "stdout"), hider{secrets: mask.ForJSON([]string{"swordfish"})}
	require.NoError(t, os.WriteFile(path, []byte("swordfish😀😀\r"), 0o600))
	for room := range int64(18) {
		shown, err := h.readStream(&runstore.Record{}, path, 0, 18, room)
		require.NoError(t, err)
		assert.True(t, utf8.Valid(shown.text), "%q", shown.text)
		assert.Equal(t, "*********😀😀\r"[shown.start:], string(shown.text))
		assert.EqualValues(t, 18, shown.end())
	}
}
