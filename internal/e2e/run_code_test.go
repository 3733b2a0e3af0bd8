package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

func git(t *testing.T, dir string, args ...string) string {
	cmd := exec.Command(testkit.Program(t, "git"), append([]string{"-C", dir, "-c", "user.name=test", "-c", "user.email=test@example.invalid"}, args...)...)
	cmd.Env = append(os.Environ(), "GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_NOSYSTEM=1")
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, string(output))
	return strings.TrimSpace(string(output))
}

func TestARunGetsWhatGitWouldAndNamesItsCommit(t *testing.T) {
	b := newRunBench(t, 0)
	dir := folders.New(t, folders.Content{"logsetup.py": "tracked", ".gitignore": "log*\nscratch*\n", "prod.txt": "KEY=1"})
	git(t, dir, "init")
	git(t, dir, "add", "-f", ".")
	git(t, dir, "commit", "-m", "code")
	folders.Write(t, dir, folders.Content{"log.txt": "", ".env": "", ".venv/pyvenv.cfg": "", "scratch.sh": "ls -A", "scratch.py": ""})
	var stdout transcript
	spec := gpudev.RunSpec{Dir: dir, Command: "true", Withhold: []string{filepath.Join(dir, "prod.txt")}, Stdout: &stdout}
	clean, err := b.Run(t.Context(), spec)
	require.NoError(t, err)
	assert.Equal(t, gpudev.Code{Snapshot: clean.Code.Snapshot, Commit: git(t, dir, "rev-parse", "HEAD")}, clean.Code)
	assert.Len(t, clean.Code.Snapshot, 16)
	b.until("the notice", b.events.has(`".env" (credentials); "prod.txt" (variables); ".venv" (a virtual environment)`))

	spec.Command = "test ! -e scratch.py && sh scratch.sh"
	dirty, err := b.Run(t.Context(), spec)
	require.NoError(t, err)
	assert.ElementsMatch(t, []string{".gitignore", "logsetup.py", "scratch.sh"}, strings.Fields(stdout.String()))
	assert.True(t, dirty.Code.Dirty)
	assert.NotEqual(t, clean.Code.Snapshot, dirty.Code.Snapshot)
}

func TestASnapshotArrivesWithModesTimesLinksAndLargeFiles(t *testing.T) {
	b := newRunBench(t, 0)
	dir := folders.New(t, folders.Content{"bin/tool": "#!/bin/sh", "empty/": "", "link": "-> bin/tool", "big": folders.Noise(1, 9<<20), "nothing": ""})
	require.NoError(t, os.Chmod(filepath.Join(dir, "bin/tool"), 0o750))
	_, err := b.Run(t.Context(), gpudev.RunSpec{Dir: dir, Command: "true", Outputs: []string{"."}, OutputDir: b.out})
	require.NoError(t, err)
	assert.Equal(t, folders.Read(t, dir), folders.Read(t, b.out))
	for _, name := range []string{"bin/tool", "big"} {
		assert.Equal(t, folders.Describe(t, dir)[name], folders.Describe(t, b.out)[name])
	}
}

func TestARerunGivesTheFirstResultWhateverBecomesOfTheFolder(t *testing.T) {
	b := newRunBench(t, 0)
	dir := folders.New(t, folders.Content{"scratch.py": "import os\ndef run(lr=0.5): return [1, lr, os.environ['TAG']]\n", ".gitignore": "scratch*"})
	env := map[string]string{"TAG": "first-value"}
	first, err := b.Run(t.Context(), gpudev.RunSpec{Dir: dir, Entry: "scratch.py::run", Args: map[string]string{"lr": "0.1"}, Env: env})
	require.NoError(t, err)
	assert.JSONEq(t, `[1, 0.1, "first-value"]`, string(first.Value))
	rerun := func(spec gpudev.RunSpec) gpudev.RunResult {
		spec.Rerun = first.ID
		result, err := b.Run(t.Context(), spec)
		require.NoError(t, err)
		return result
	}

	_, err = b.Run(t.Context(), gpudev.RunSpec{Rerun: first.ID})
	require.ErrorContains(t, err, "lacks TAG")
	run := b.run(first.ID)
	assert.Equal(t, []string{"TAG"}, run.EnvNames())
	assert.Equal(t, []bool{true, false}, []bool{run.HadEnv("TAG", "first-value"), run.HadEnv("TAG", "other")})
	assert.NotContains(t, folders.Read(t, filepath.Join(b.stateDir, "runs", first.ID)), "env.json")

	folders.Write(t, dir, folders.Content{"scratch.py": "def run(lr): return [2, lr]\n"})
	assert.Equal(t, first.Value, rerun(gpudev.RunSpec{Env: env}).Value)
	b.until("the notice", b.events.has(`has changed since: "scratch.py"`))
	assert.JSONEq(t, `[2, 0.1]`, string(rerun(gpudev.RunSpec{Env: env, Dir: dir}).Value))

	require.NoError(t, os.RemoveAll(dir))
	_, err = b.PruneRuns(t.Context(), gpudev.PruneSpec{})
	require.NoError(t, err)
	again := rerun(gpudev.RunSpec{Env: env})
	assert.Equal(t, first.Value, again.Value)
	assert.Equal(t, first.Code, again.Code)
	assert.JSONEq(t, `[1, 0.2, "b"]`, string(rerun(gpudev.RunSpec{Env: map[string]string{"TAG": "b"}, Args: map[string]string{"lr": "0.2"}}).Value))
	b.until("the notice", b.events.has("another value for TAG"))

	pruned, err := b.PruneRuns(t.Context(), gpudev.PruneSpec{OlderThan: -1})
	require.NoError(t, err)
	assert.Len(t, pruned.Runs, 5)
	objects, _ := filepath.Glob(filepath.Join(b.stateDir, "store/objects/*/*"))
	assert.Empty(t, objects)
}

func TestTheRerunOfATrialIsLabelledWithWhatItUsed(t *testing.T) {
	b := newRunBench(t, 0)
	dir := folders.New(t, folders.Content{"train.py": "import os\ndef run(model_lr=0.5): return [model_lr, os.environ['model_lr']]\n"})
	results, err := b.Sweep(t.Context(), gpudev.SweepSpec{
		Run: gpudev.RunSpec{Dir: dir, Entry: "train.py::run"}, Trials: gpudev.Grid(map[string][]string{"model.lr": {"0.1", "0.2"}}),
	})
	require.NoError(t, err)
	assert.JSONEq(t, `[0.1, "0.1"]`, string(results[0].Value))
	assert.JSONEq(t, `[0.2, "0.2"]`, string(results[1].Value))

	changed, err := b.Run(t.Context(), gpudev.RunSpec{Rerun: results[0].ID, Args: map[string]string{"model_lr": "0.3"}})
	require.NoError(t, err)
	assert.JSONEq(t, `[0.3, "0.3"]`, string(changed.Value))
	assert.Equal(t, map[string]string{"model.lr": "0.3"}, changed.Params)
	assert.Empty(t, changed.Name)
}

func TestASubmittedRunHasTheCodeOfThatMoment(t *testing.T) {
	b := newRunBench(t, 0)
	dir := folders.New(t, folders.Content{"version": "1"})
	run, err := b.Submit(t.Context(), gpudev.RunSpec{Dir: dir, Command: `cp version "$GPUDEV_RESULT"`})
	require.NoError(t, err)
	require.NoError(t, os.RemoveAll(dir))
	_, err = b.PruneRuns(t.Context(), gpudev.PruneSpec{OlderThan: -1})
	require.NoError(t, err)
	result, err := run.Wait(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "1", string(result.Value))
}

func TestASecretIsMaskedAcrossWritesClientsAndItsOwnReplacement(t *testing.T) {
	b := newRunBench(t, 0)
	require.NoError(t, b.SetSecret("TOKEN", "hf_first_value"))
	gate := filepath.Join(t.TempDir(), "open")
	run, err := b.StartRun(t.Context(), gpudev.RunSpec{Secrets: []string{"TOKEN"}, Env: map[string]string{"GATE": gate}, Command: `
		printf 'half %s' "${TOKEN%value}"; until [ -e "$GATE" ]; do sleep 0.1; done; printf '%s, hf_' "${TOKEN##*_}"
		printf '{"t": "%s", "n": 1}' "$TOKEN" | tee "$GPUDEV_METRICS" >"$GPUDEV_RESULT"
		for _ in $(seq 999); do printf %s. "$TOKEN"; done >&2; exit 3`})
	require.NoError(t, err)
	b.until("the first half", func() bool {
		var log transcript
		require.NoError(t, run.Log(t.Context(), &log, nil))
		require.NotContains(t, log.String(), "hf_")
		return log.String() == "half "
	})
	require.NoError(t, b.SetSecret("TOKEN", "another"))
	require.NoError(t, os.WriteFile(gate, nil, 0o644))

	var stdout transcript
	later, err := b.anotherClient().GetRun(t.Context(), run.ID())
	require.NoError(t, err)
	result, err := later.Follow(t.Context(), &stdout, nil)
	assert.Regexp(t, `exit status 3: [*.]+$`, err.Error())
	assert.Equal(t, "half **************, hf_", stdout.String())
	assert.JSONEq(t, `{"t": "**************", "n": 1}`, string(result.Value))
	assert.JSONEq(t, string(result.Value), string(result.Metrics[0]))
	assert.Equal(t, folders.Content{"TOKEN": "another", ".sent/": ""}, folders.Read(t, filepath.Join(b.stateDir, "secrets")))
}
