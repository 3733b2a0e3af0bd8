//go:build linux

package diskcopy

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/testkit"
)

// home is a provider.Shell on a local folder.
type home struct {
	dir      string
	bin      string
	before   func(script string)
	received int
}

func newHome(t *testing.T) *home {
	if version, _ := exec.Command(testkit.Program(t, "tar"), "--version").Output(); !bytes.Contains(version, []byte("GNU")) {
		testkit.Skip(t, "needs GNU tar")
	}
	h := &home{dir: t.TempDir(), bin: t.TempDir()}
	h.install(t, "sudo", "exit 1")
	h.install(t, "sync", "") // the real one waits for other tests' writes
	t.Cleanup(func() { _ = exec.Command("chmod", "-R", "u+rwx", h.dir).Run() })
	return h
}

func (h *home) install(t *testing.T, program, script string) {
	require.NoError(t, os.WriteFile(filepath.Join(h.bin, program), []byte("#!/bin/sh\n"+script+"\n"), 0o755))
}

func (h *home) Write(p []byte) (int, error) { h.received += len(p); return len(p), nil }

func (h *home) Run(ctx context.Context, script string, stdin io.Reader, stdout io.Writer) error {
	if h.before != nil {
		h.before(script)
	}
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "sh", "-c", script)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = h.dir, stdout, &stderr, 10*time.Second
	cmd.Env = []string{"PATH=" + h.bin + ":" + os.Getenv("PATH")}
	if stdin != nil {
		cmd.Stdin = io.TeeReader(stdin, h)
	}
	if err := cmd.Run(); err != nil {
		if exit, exited := errors.AsType[*exec.ExitError](err); exited {
			return &remote.ExitError{Code: exit.ExitCode(), Stderr: stderr.String()}
		}
		return err
	}
	return nil
}

func (h *home) do(t *testing.T, script string) {
	t.Helper()
	require.NoError(t, h.Run(t.Context(), "set -e\n"+script, nil, nil))
}

func (h *home) tree(t *testing.T) map[string]string {
	tree := map[string]string{}
	require.NoError(t, filepath.Walk(h.dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == h.dir {
			return err
		}
		content, _ := os.Readlink(path)
		if info.Mode().IsRegular() {
			data, err := os.ReadFile(path)
			require.NoError(t, err)
			content = string(data)
		}
		tree[strings.TrimPrefix(path, h.dir)] = fmt.Sprint(info.Mode(), info.ModTime().UnixNano(), content)
		return nil
	}))
	return tree
}

func requireMirrored(t *testing.T, from, to *home) {
	t.Helper()
	require.NoError(t, Mirror(t.Context(), from, to))
	require.Equal(t, from.tree(t), to.tree(t))
}

func TestAnyNameAndKindArrives(t *testing.T) {
	from, to := newHome(t), newHome(t)
	for _, name := range []string{"-C", "a\nb", `back\nslash`, "$(x) 'q'", "é  two", "\xff\xfe", "*", "..x", strings.Repeat("n", 255)} {
		require.NoError(t, os.WriteFile(filepath.Join(from.dir, name), []byte(name), 0o640))
	}
	from.do(t, `mkdir -p empty deep/er; echo x >deep/er/f; ln deep/er/f hard; ln -s /nowhere out; ln -s deep/er in; mkfifo pipe; chmod 555 deep/er`)
	requireMirrored(t, from, to)
	requireMirrored(t, from, to)
}

func TestWhatTheSourceLacksOrChangedIsReplaced(t *testing.T) {
	from, to := newHome(t), newHome(t)
	outside := t.TempDir()
	from.do(t, `mkdir -p was-dir/sub locked/in gone/ro; touch was-dir/sub/f was-file locked/in/old gone/ro/f mode; chmod 555 locked/in gone/ro; ln -s `+outside+` was-link`)
	requireMirrored(t, from, to)
	from.do(t, `chmod 755 locked/in gone/ro; rm -r was-* gone locked/in/old; echo f >was-dir; mkdir was-file was-link
		touch was-file/f was-link/f locked/in/new; chmod 555 locked/in; chmod 700 mode`)
	requireMirrored(t, from, to)
	require.NoFileExists(t, filepath.Join(outside, "f"))
}

func TestOnlyChangesAreSentEvenWithTheSameSizeAndTime(t *testing.T) {
	from, to := newHome(t), newHome(t)
	weights := make([]byte, 1<<20)
	_, _ = rand.Read(weights)
	require.NoError(t, os.WriteFile(filepath.Join(from.dir, "weights"), weights, 0o600))
	from.do(t, `echo 0.01 >lr; touch -d @1000 lr`)
	requireMirrored(t, from, to)

	from.do(t, `echo 0.02 >lr; touch -d @1000 lr`)
	to.received = 0
	requireMirrored(t, from, to)
	require.Less(t, to.received, 64<<10)
}

func TestACheckpointRenamedInMidCopyArrives(t *testing.T) {
	from, to := newHome(t), newHome(t)
	from.do(t, `mkdir run; echo weights >run/step-2.tmp`)
	from.before = func(script string) {
		if strings.HasPrefix(script, "set -- 'pack'") {
			_ = os.Rename(filepath.Join(from.dir, "run/step-2.tmp"), filepath.Join(from.dir, "run/step-2"))
		}
	}
	requireMirrored(t, from, to)
	require.FileExists(t, filepath.Join(to.dir, "run/step-2"))
}

func TestAFailureOnEitherSideIsReportedWithItsCause(t *testing.T) {
	for side, cause := range map[string]string{"source": "Input/output error", "target": "No space left on device"} {
		t.Run(side, func(t *testing.T) {
			homes := map[string]*home{"source": newHome(t), "target": newHome(t)}
			homes["source"].do(t, `head -c 4000000 /dev/urandom >big`)
			homes[side].install(t, "tar", `[ "$1" = --version ] && echo GNU && exit; echo "tar: ./big: `+cause+`" >&2; exit 2`)
			err := Mirror(t.Context(), homes["source"], homes["target"])
			require.ErrorContains(t, err, cause)
			require.ErrorContains(t, err, side)
		})
	}
}

func TestAFailedListingRemovesNothing(t *testing.T) {
	from, to := newHome(t), newHome(t)
	to.do(t, `touch keep`)
	from.install(t, "find", `[ "$2" = -maxdepth ] && exit; echo "find: './private': Permission denied" >&2; exit 1`)
	require.ErrorContains(t, Mirror(t.Context(), from, to), "Permission denied")
	require.FileExists(t, filepath.Join(to.dir, "keep"))
}

func TestASnapshotWithAFilesNewTimesAndOldContentIsRepaired(t *testing.T) {
	from, to := newHome(t), newHome(t)
	require.NoError(t, os.WriteFile(filepath.Join(from.dir, "weights"), []byte("new"), 0o644))
	require.NoError(t, os.WriteFile(filepath.Join(to.dir, "weights"), []byte("old"), 0o644))
	to.install(t, "find", `cd "`+from.dir+`" && exec `+testkit.Program(t, "find")+` "$@"`) // the same inodes and times
	content := func(mounted time.Time) string {
		require.NoError(t, MirrorSnapshot(t.Context(), from, to, mounted))
		data, err := os.ReadFile(filepath.Join(to.dir, "weights"))
		require.NoError(t, err)
		return string(data)
	}
	require.Equal(t, "old", content(time.Now().Add(time.Hour)), "what is older than the mount is not read")
	require.Equal(t, "new", content(time.Now().Add(-time.Hour)))
}

func TestACheckpointRenamedInMidListingArrives(t *testing.T) {
	from, to := newHome(t), newHome(t)
	from.do(t, `mkdir step-2.tmp; echo weights >step-2.tmp/model`)
	// find has read the old name, and looks for it after the rename.
	find := testkit.Program(t, "find")
	from.install(t, "find", `[ "$2" != -maxdepth ] && [ -e step-2.tmp ] || exec `+find+` "$@"
		mv step-2.tmp step-2; echo "find: './step-2.tmp': No such file or directory" >&2; exit 1`)
	requireMirrored(t, from, to)
	require.FileExists(t, filepath.Join(to.dir, "step-2/model"))
}

func TestACopyThatCannotBeWrittenOutIsAFailure(t *testing.T) {
	from, to := newHome(t), newHome(t)
	from.do(t, `echo weights >model`)
	to.install(t, "sync", `[ ! -e model ] || { echo "sync: Input/output error" >&2; exit 1; }`)
	require.ErrorContains(t, Mirror(t.Context(), from, to), "Input/output error")
}
