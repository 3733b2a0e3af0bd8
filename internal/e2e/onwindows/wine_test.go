package onwindows

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit"
)

// Go needs ProcessPrng, which Debian 12's Wine lacks. The older call takes the same arguments.
const randomLibrary = "LIBRARY bcryptprimitives\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n"

// wine is a Windows installation with this package's tests built for it.
type wine struct{ dir string }

func installWine(t *testing.T) wine {
	testkit.ReleaseOnly(t)
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" || os.Geteuid() != 0 {
		testkit.Skip(t, "needs root on x86-64 Linux, to run Wine in namespaces of its own")
	}
	testkit.Program(t, "wine")
	linker := testkit.Program(t, "x86_64-w64-mingw32-ld")
	w := wine{t.TempDir()}

	build := exec.Command("go", "test", "-c", "-ldflags=-checklinkname=0", "-o", w.program())
	build.Env = append(os.Environ(), "GOOS=windows", "CGO_ENABLED=0")
	output(t, build)
	output(t, w.command(nil, "wineboot", "--init"))
	exports, library := filepath.Join(w.dir, "random.def"), filepath.Join(w.prefix(), "drive_c/windows/system32/bcryptprimitives.dll")
	require.NoError(t, os.WriteFile(exports, []byte(randomLibrary), 0o600))
	output(t, exec.Command(linker, "--shared", "--entry", "0", "-o", library, exports))
	return w
}

func (w wine) program() string { return filepath.Join(w.dir, "client.exe") }
func (w wine) prefix() string  { return filepath.Join(w.dir, "prefix") }

// command has a pid namespace, so that Wine's services end with it, and a host name that needs no look-up.
func (w wine) command(env []string, args ...string) *exec.Cmd {
	const script = `hostname localhost && wine "$@"; status=$?; wineserver --kill; exit $status`
	cmd := exec.Command("unshare", append([]string{"--uts", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", script, "sh"}, args...)...)
	// Without the overrides, Wine offers to download Mono and Gecko.
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + w.dir, "TMPDIR=" + w.dir, "LANG=C.UTF-8",
		"WINEPREFIX=" + w.prefix(), "WINEDEBUG=-all", "WINEDLLOVERRIDES=mscoree,mshtml="}, env...)
	return cmd
}

// rerun runs the calling test as a Windows program.
func (w wine) rerun(t *testing.T, env ...string) {
	said := output(t, w.command(env, w.program(), "-test.v", "-test.timeout=5m", "-test.run=^"+t.Name()+"$"))
	require.Contains(t, said, "--- PASS: "+t.Name()+" ")
}

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	said, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", said)
	return string(said)
}
