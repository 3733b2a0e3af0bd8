package runner_test

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/state/secrets"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
	"github.com/gpudev-go/gpudev/internal/testkit/memory"
)

func TestARerunLaysWhatIsGivenOverWhatTheTrialHad(t *testing.T) {
	show := func(p *memory.Process) int {
		p.Append(runscript.Result, strings.Join([]string{p.Env("LR"), p.Env("seed"), p.Env("SEED"), p.Env("TOKEN")}, " "))
		return 0
	}
	type values = map[string]string
	memory.Test(t, show, func(t *testing.T, r memory.Rig) {
		require.NoError(t, secrets.Open(r.Store.Dir).Set("TOKEN", "hunter2"))
		dir := folders.New(t, folders.Content{"t.py": "def run(width=1, lr=0.5): pass\n"})
		plan, err := r.Plan(t.Context(), runner.Spec{Dir: dir, Entry: "t.py::run", Args: values{"width": "8"}, Secrets: []string{"TOKEN"}}, false)
		require.NoError(t, err)
		record := runstore.Record{ID: "run-first", Plan: plan.Plan, Params: values{"LR": "0.1", "seed": "1"}}
		first, lock, err := r.Create(record, values{"LR": "0.5", "SEED": "7"}, true, nil)
		require.NoError(t, err)
		require.NoError(t, first.Attach(t.Context(), runner.Attachment{Lock: lock}).Err)

		for want, spec := range map[string]runner.Spec{
			`"0.1 1 7 *******"`: {Env: values{"LR": "0.5", "SEED": "7", "TOKEN": "from-an-env-file"}},
			`"0.1 2 7 *******"`: {Env: values{"SEED": "7", "seed": "2"}, Entry: "./t.py::run"},
			`"0.1 3 7 *******"`: {Env: values{"SEED": "7", "seed": "3"}, Args: values{"WIDTH": "8"}},
			`"0.3 1 7 *******"`: {Env: values{"SEED": "7"}, Args: values{"lr": "0.3"}},
		} {
			spec.Rerun = first.ID()
			result := r.Run(t.Context(), spec)
			require.NoError(t, result.Err)
			assert.Equal(t, want, string(result.Value))
			run, err := r.Open(result.ID, nil)
			require.NoError(t, err)
			assert.Equal(t, []string{"8"}, slices.Collect(maps.Values(run.Record().Plan.Args)))
		}
	})
}

func TestOnlyWhatACommandRunsIsSentDespiteIgnoreRules(t *testing.T) {
	names := []string{"a.py", "b.py", "go", "key", "env.sh"}
	list := func(p *memory.Process) int {
		for _, name := range names {
			p.Append(runscript.Stdout, p.ReadFile(name))
		}
		return 0
	}
	memory.Test(t, list, func(t *testing.T, r memory.Rig) {
		dir := folders.New(t, folders.Content{".gitignore": "*"})
		for _, name := range names {
			folders.Write(t, dir, folders.Content{name: name + " "})
		}
		require.NoError(t, os.Chmod(filepath.Join(dir, "go"), 0o755))
		for command, want := range map[string]string{
			"exec /usr/bin/python3 -X utf8 a.py b.py":       "a.py ",
			"pip install x && torchrun --nproc 2 \\\n b.py": "b.py ",
			"A=1 ./go --key \\\n ./key\n./key":              "go ",
			"cat a.py ./go; sh -c 'ls b.py'; sh env.sh":     "",
		} {
			var stdout strings.Builder
			require.NoError(t, r.Run(t.Context(), runner.Spec{Dir: dir, Command: command, Withhold: []string{filepath.Join(dir, "env.sh")}, Stdout: &stdout}).Err)
			assert.Equal(t, want, stdout.String(), command)
		}
	})
}
