package remote

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

// await lets a job wait for a line of one of its files, so that no test depends on the machine's speed.
const await = `await() { n=0; until grep -q "$2" "$1"; do [ $((n += 1)) -lt 3000 ] || exit 9; sleep 0.01; done; }; `

func TestAJobRecordsItsOrderToTheEndDespiteTERM(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]sshd.Config{"gnu": {}, "busybox": {Busybox: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h, _ := start(t, config)
			dir, _, err := h.jobDir(t.Context(), "a")
			require.NoError(t, err)
			require.NoError(t, h.Spawn(t.Context(), "a", Request{KeepOrder: true, Dir: "/", Script: await + "cd " + shell.Quote(dir) + `
				trap : TERM
				echo one; echo two; await stdout two
				printf bar >&2; await order 'out 8'; await stderr bar
				kill 0
				echo three; await order 'err 3'; await stdout three
				echo last >&2`}))
			var stdout, stderr strings.Builder
			_, err = h.Follow(t.Context(), &Follower{ID: "a", Stdout: Log{To: &stdout}, Stderr: Log{To: &stderr}})
			require.NoError(t, err)
			assert.Equal(t, "one\ntwo\nthree\n", stdout.String())
			assert.Equal(t, "barlast\n", stderr.String())
			assert.Regexp(t, `(?s)^out 8\n.*err 3\n.*out 14\n`, output(t, h, "cat "+shell.Quote(dir+"/order")))

			require.NoError(t, h.Spawn(t.Context(), "b", Request{Script: "echo >&2"}))
			assert.NotContains(t, output(t, h, "ls "+shell.Quote(dir+"/../b")), "order")
		})
	}
}

// supervise runs job.sh in a folder whose files, by these names, are on a full disk.
func supervise(t *testing.T, program, script string, full ...string) (dir string) {
	if _, err := os.Stat("/dev/full"); err != nil {
		t.Skip("needs /dev/full")
	}
	dir = t.TempDir()
	for _, name := range full {
		require.NoError(t, os.Symlink("/dev/full", filepath.Join(dir, name)))
	}
	// The supervisor kills its parent. The pipe ends once all its processes have.
	cmd := exec.Command("sh", "-c", `mkfifo out err out.copy err.copy; true >>order; ("$@"; :) 9>&1 | cat`,
		"sh", testkit.Program(t, program), "-c", shell.Call(jobScript, script+"; outcome=$?"))
	cmd.Dir = dir
	require.NoError(t, cmd.Run())
	require.FileExists(t, filepath.Join(dir, "exit.0"))
	return dir
}

func TestABusyStreamAddsNothingToTheOrder(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"dash", "bash"} {
		dir := supervise(t, program, `i=0; while [ $((i += 1)) -le 20000 ]; do echo step >&2; done`)
		order, err := os.ReadFile(filepath.Join(dir, "order"))
		require.NoError(t, err)
		assert.Equal(t, "out 0\n", string(order))
	}
}

func TestAFullDiskCostsAnOrderedJobOnlyWhatItCannotWrite(t *testing.T) {
	t.Parallel()
	const script = `head -c 500000 /dev/zero >&2 && head -c 500000 /dev/zero && head -c 500000 /dev/zero >&2`
	for _, full := range []string{"stdout", "order"} {
		dir := supervise(t, "sh", script, full)
		stderr, err := os.Stat(filepath.Join(dir, "stderr"))
		require.NoError(t, err)
		assert.EqualValues(t, 1_000_000, stderr.Size())
		_, err = os.Stat(filepath.Join(dir, "log-cut"))
		assert.Equal(t, full == "stdout", err == nil)
	}
}
