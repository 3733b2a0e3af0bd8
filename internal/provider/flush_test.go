package provider

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/shell"
)

func TestAFlushReportsOnlyWhatShrinksAndKeepsItsStatus(t *testing.T) {
	if _, err := exec.LookPath("sh"); err != nil {
		t.Skip(err)
	}
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "meminfo"), []byte("MemFree: 9 kB\nDirty: 900 kB\nWriteback: 100 kB\n"), 0o644))
	said, err := os.Create(filepath.Join(dir, "said"))
	require.NoError(t, err)
	defer func() { _ = said.Close() }()
	const shrinks = `left=1000
		until [ -s said ]; do
			left=$((left - 1))
			printf 'Dirty: 0 kB\nWriteback: %s kB\nWritebackTmp: 5000 kB\n' $left >next && mv next meminfo
			sleep 0.1
		done
		exit 3`
	run := func(command string) int {
		cmd := exec.CommandContext(t.Context(), "sh", "-c", shell.Call(flushScript, command, "meminfo"))
		cmd.Dir, cmd.Stdout = dir, said
		_ = cmd.Run()
		return cmd.ProcessState.ExitCode()
	}
	assert.Equal(t, 0, run("sleep 1.5; test ! -s said"), "nothing has shrunk")
	assert.Equal(t, 3, run(shrinks))
}
