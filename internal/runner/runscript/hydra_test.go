package runscript

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestUnderHydraSettingsBecomeOverrides(t *testing.T) {
	t.Parallel()
	pythonPath, err := filepath.Abs("testdata/hydra")
	require.NoError(t, err)
	if installed, err := exec.Command(python(t), "-c", "import hydra; print(hydra.__path__[0])").Output(); err == nil {
		pythonPath = filepath.Dir(string(installed))
	}
	files := project{"lab/__init__.py": "", "lab/conf/config.yaml": `{"model": {"lr": 0.5}, "epochs": 1, "note": ""}`, "lab/train.py": `
import hydra, os, subprocess, sys
@hydra.main(version_base=None, config_path="conf", config_name="config")
def run(config):
    seen = [config["model"]["lr"], config["epochs"], config["note"], len(sys.argv)]
    if "RANK" in os.environ:
        return print(seen)
    copy = subprocess.check_output([sys.executable] + sys.argv, env={**os.environ, "RANK": "1"})
    assert copy.decode().strip() == str(seen), copy
    return seen
`}
	ran := runEntry(t, files, Config{
		Entry:     "lab/train.py::run",
		Args:      map[string]string{"epochs": "2", "note": "it's a, b=c"},
		Variables: map[string]string{"model.lr": "0.1", "EPOCHS": "3", "SEED": "a b"},
	}, pythonPath)
	require.NoError(t, ran.err, ran.output)
	assert.Equal(t, `[0.1, 3, "it's a, b=c", 4]`, ran.result)

	ran = runEntry(t, files, Config{Entry: "lab/train.py::run", Args: map[string]string{"epoch": "2"}}, pythonPath)
	require.Error(t, ran.err)
	assert.Contains(t, ran.output, "Could not override 'epoch'")

	ran = runEntry(t, files, Config{Entry: "lab/train.py::run", Variables: map[string]string{"model.rate": "2"}}, pythonPath)
	require.Error(t, ran.err)
	assert.Contains(t, ran.output, "Could not override 'model.rate'")
}
