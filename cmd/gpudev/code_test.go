//go:build linux || darwin

package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRerunAsksForTheVariablesAndKeepsTheCode(t *testing.T) {
	u := newUser(t)
	u.write("version", "one")
	u.write("settings.txt", "TAG=from-file\n")
	u.write("gpudev.toml", "[env]\nEPOCHS = 1\n")
	const want = "one from-file 1\n"
	first := u.ok("run", "--name", "first", "--env-file", "settings.txt", `echo $(cat version settings.txt 2>/dev/null) $TAG $EPOCHS`)
	require.Equal(t, want, first.stdout)
	assert.Contains(t, first.stderr, `"gpudev.toml", "settings.txt" (variables)`)

	u.write("version", "two")
	assert.Contains(t, u.exits(2, "rerun", "first").stderr, "--env lacks TAG,")
	assert.Equal(t, want, u.ok("rerun", "first", "--env-file", "settings.txt").stdout)
	for typed, code := range map[string]int{"from-file": 0, "mistyped": 125} {
		s := u.startOnTerminal("rerun", "first")
		s.await("Value of TAG")
		s.press(typed + "\r")
		s.exits(code)
	}
	u.write("gpudev.toml", "[env]\nEPOCHS = 100\n")
	assert.Contains(t, u.exits(2, "rerun", "first", "-e", "TAG=x").stderr, "--env lacks EPOCHS,")
	assert.NoDirExists(t, filepath.Join(u.project, outputsFolder))

	require.NoError(t, os.Remove(filepath.Join(u.project, "version")))
	assert.Equal(t, "one x 2\n", u.ok("rerun", "first", "-e", "TAG=x", "-e", "EPOCHS=2").stdout)
	runs := u.records("runs")
	assert.Contains(t, u.ok("result", "first").stderr, "Code: snapshot "+runs[0]["snapshot"].(string))

	assert.Empty(t, u.ok("runs", "prune").stdout)
	assert.Equal(t, u.ok("runs", "prune", "--older-than", "0", "--dry-run").stdout, u.ok("runs", "prune", "--older-than", "0").stdout)
	assert.Empty(t, u.records("runs"))
}

func TestTheProjectFileYieldsToWhatIsTypedAndKeepsItsVariablesHere(t *testing.T) {
	u := newUser(t)
	u.write("gpudev.toml", "env-file = 'own.txt'\nsecret = ['TOKEN']\n[arg]\nlr = 1\n")
	u.write("own.txt", "A=own\n")
	u.write("typed.txt", "A=typed\n")
	u.write("t.py", "def run(lr): print(lr)\n")
	assert.Equal(t, "typed t gpudev.toml t.py\n", u.ok("run", "--env-file", "typed.txt", "-e", "TOKEN=t", "echo $A $TOKEN *").stdout)
	assert.Equal(t, "2\n", u.ok("run", "--name", "first", "-e", "TOKEN=t", "--arg", "LR=2", "t.py::run").stdout)
	assert.Equal(t, "2\n", u.ok("rerun", "first", "-e", "TOKEN=t").stdout)
}

func TestAFlagWinsOverTheDecoratorAndThatOverTheProjectFile(t *testing.T) {
	u := newUser(t)
	u.write("gpudev.toml", "provider = 'local'\ngpu = 'a100'\nduration = '3h'\n")
	u.write("train.py", `import gpudev
open("ran-here", "w").close()
app = gpudev.App("demo")

@app.function(gpu="cpu", timeout=2 * 60 * 60)
def run(lr: float, steps=1):
    return [lr, steps]
`)
	quote := func(flags ...string) record {
		return decode[record](t, u.ok(append([]string{"run", "train.py::run", "--quote-only", "--json"}, flags...)...).stdout)
	}
	assert.Subset(t, quote(), record{"gpu": "cpu", "seconds": 7200.0})
	assert.Subset(t, quote("--duration", "1h"), record{"seconds": 3600.0})

	for _, wrong := range [][]string{
		{"train.py::run"}, {"train.py:run"}, {"train.py::ran"}, {"train.py::run", "--arg", "lr=fast"},
		{"train.py::run", "--arg", "lr=1", "--arg", "rate=1"}, {"true", "--arg", "lr=1"},
	} {
		assert.NotZero(t, u.feed("", append([]string{"run"}, wrong...)...).code, wrong)
	}
	require.Empty(t, u.records("list", "--all"), "no machine was asked for")

	rows := u.records("sweep", "train.py::run", "--grid", "lr=0.1", "--grid", "optim.name=adam", "--arg", "steps=3")
	assert.Equal(t, []any{0.1, 3.0}, rows[0]["value"])
	assert.NoFileExists(t, filepath.Join(u.project, "ran-here"))
}
