package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

const declaringTrainer = `
import gpudev, os
app = gpudev.App("lab")

@app.function(timeout=60 * 60)
def run():
    gpudev.log(loss=0.5)
    return os.environ["PATH"]

if __name__ == "__main__":
    run()
`

func TestTheModuleComesWithAnEntryAndWithACommand(t *testing.T) {
	testkit.Program(t, "python3")
	b := newRunBench(t, 0)
	dir := folders.New(t, folders.Content{"train.py": declaringTrainer})
	result, err := b.Run(t.Context(), gpudev.RunSpec{Dir: dir, Entry: "train.py::run", Env: map[string]string{"PATH": "bin"}})
	require.NoError(t, err)
	assert.Equal(t, `"bin"`, string(result.Value))
	assert.Equal(t, []float64{0.5}, result.Series()["loss"])

	result, err = b.Run(t.Context(), gpudev.RunSpec{Dir: dir, Command: "ls -A >$GPUDEV_RESULT; python train.py"})
	require.NoError(t, err)
	assert.Regexp(t, `^"train.py(\\n)?"$`, string(result.Value))
	assert.Equal(t, []float64{0.5}, result.Series()["loss"])
}

func TestANameOfTheShellsIsRefusedBeforeAMachineIsReserved(t *testing.T) {
	b := newRunBench(t, 0)
	for _, name := range []string{"UID", "EUID", "PPID", "SHELLOPTS", "BASH_VERSINFO", "PIPESTATUS", "_"} {
		result, err := b.Run(t.Context(), gpudev.RunSpec{Command: "true", Env: map[string]string{name: "x"}})
		require.ErrorIs(t, err, gpudev.ErrInvalid)
		assert.ErrorContains(t, err, "RunSpec.Env cannot set "+name)
		assert.Empty(t, result.ID)
	}
}

func TestPipInstallsTheModuleFromTheCheckout(t *testing.T) {
	testkit.ReleaseOnly(t)
	t.Parallel()
	// The system's setuptools spares pip a download.
	python := testkit.Program(t, "/usr/bin/python3")
	if exec.Command(python, "-c", "import setuptools, wheel, pip").Run() != nil {
		testkit.Skip(t, "needs a system Python with pip, setuptools and wheel")
	}
	// A copy, since the build writes beside its source.
	const source = "internal/runner/runscript/python"
	checkout, target := t.TempDir(), t.TempDir()
	require.NoError(t, os.CopyFS(filepath.Join(checkout, source), os.DirFS("../../"+source)))
	project, err := os.ReadFile("../../pyproject.toml")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(checkout, "pyproject.toml"), project, 0o600))
	run := func(args ...string) string {
		cmd := exec.CommandContext(t.Context(), python, args...)
		cmd.Env = []string{"PATH=/usr/bin:/bin", "HOME=" + t.TempDir(), "PYTHONPATH=" + target}
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", output)
		return string(output)
	}
	run("-m", "pip", "install", "--no-index", "--no-build-isolation", "--disable-pip-version-check", "--target", target, checkout)
	assert.FileExists(t, filepath.Join(target, "gpudev/py.typed"))
	assert.Equal(t, `{"loss": 0.5}`+"\n", run("-c", declaringTrainer))
}
