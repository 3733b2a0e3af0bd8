package project

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestADataSetKeepsASampleThatQuotesAKeyButNoKeyFile(t *testing.T) {
	key := "-----BEGIN " + "PRIVATE KEY-----\n" + strings.Repeat("A", 64) + "\n"
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "deploy"), []byte(key), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "sample.go"), []byte("const key = `"+key+"`"), 0o600))
	loose, err := OpenLoose(dir)
	require.NoError(t, err)
	assert.True(t, loose.IsCredential("deploy", false))
	assert.False(t, loose.IsCredential("sample.go", false))
}
