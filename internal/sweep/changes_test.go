package sweep_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/state/secrets"
	"github.com/gpudev-go/gpudev/internal/sweep"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
	"github.com/gpudev-go/gpudev/internal/testkit/memory"
)

func TestOneTableHoldsOneVersionOfTheCode(t *testing.T) {
	dir := folders.New(t, folders.Content{"version": "1"})
	editing := func(p *memory.Process) int {
		if p.Env("GPUDEV_ATTEMPT") == "1" {
			_ = os.WriteFile(dir+"/version", []byte("2"), 0o644) // the folder is gone in the end
			p.Preempt()
			return 1
		}
		p.Append(runscript.Result, p.ReadFile("version"))
		return 0
	}
	memory.Test(t, editing, func(t *testing.T, r memory.Rig) {
		sweepTo := func(trials int) string {
			spec := sweepOf(trials, 1)
			spec.Name, spec.Run.Dir = "s", dir
			results, err := run(t.Context(), r, spec)
			require.NoError(t, err)
			for _, result := range results {
				assert.Equal(t, "1", string(result.Value))
				assert.Equal(t, results[0].Code, result.Code)
			}
			return r.Events()
		}
		assert.NotContains(t, sweepTo(2), "stored code")
		assert.Regexp(t, `uses its stored code, \w+, though .* has changed since: "version"`, sweepTo(3))
		require.NoError(t, os.RemoveAll(dir))
		assert.Contains(t, sweepTo(4), "cannot be compared")
	})
}

func TestAResumeWithOtherSettingsIsRefusedNamingTheChange(t *testing.T) {
	const source = "def run(lr=0.5, width=1): pass\ndef other(lr=0.5, width=1): pass\n"
	dir := folders.New(t, folders.Content{"train.py": source})
	first := func() sweep.Spec {
		spec := sweepOf(0, 1)
		spec.Name, spec.Trials = "s", []sweep.Trial{{Env: map[string]string{"lr": "0.1"}}}
		spec.Run.Dir, spec.Run.Command, spec.Run.Entry, spec.Run.Outputs = dir, "", "train.py::run", []string{"model", "ckpt"}
		spec.Run.Env, spec.Run.Args = map[string]string{"EPOCHS": "1"}, map[string]string{"width": "8"}
		return spec
	}
	memory.Test(t, memory.Trainer(1, nil), func(t *testing.T, r memory.Rig) {
		require.NoError(t, secrets.Open(r.Store.Dir).Set("TOKEN", "value"))
		_, err := run(t.Context(), r, first())
		require.NoError(t, err)
		for named, change := range map[string]func(*sweep.Spec){
			"another value for EPOCHS":                func(s *sweep.Spec) { s.Run.Env["EPOCHS"] = "hidden" },
			"has other code":                          func(s *sweep.Spec) { s.Run.Dir = folders.New(t, folders.Content{"train.py": source + "\n"}) },
			"lacks EPOCHS":                            func(s *sweep.Spec) { s.Run.Env = nil },
			"now has SEED":                            func(s *sweep.Spec) { s.Run.Env["SEED"] = "hidden" },
			`is now "train.py::other"`:                func(s *sweep.Spec) { s.Run.Entry = "train.py::other" },
			`is now ["model" "ckpt" "log"]`:           func(s *sweep.Spec) { s.Run.Outputs = append(s.Run.Outputs, "log") },
			`Checkpoint was "ckpt"`:                   func(s *sweep.Spec) { s.Run.Checkpoint = "" },
			`width of RunSpec.Args was "8"`:           func(s *sweep.Spec) { s.Run.Args["width"] = "9" },
			`lr of trial trial-1 was "0.1"`:           func(s *sweep.Spec) { s.Trials[0].Env["lr"] = "0.2" },
			`RunSpec.Secrets was [], and is now ["TO`: func(s *sweep.Spec) { s.Run.Secrets = []string{"TOKEN"} },
		} {
			spec := first()
			change(&spec)
			results, err := run(t.Context(), r, spec)
			require.ErrorIs(t, err, errs.ErrInvalid, named)
			assert.ErrorContains(t, err, named)
			assert.NotContains(t, err.Error(), "hidden")
			assert.Nil(t, results)
		}

		same := first()
		same.Run.Dir = folders.New(t, folders.Content{"train.py": source})
		same.Run.Outputs, same.Parallel = []string{"./ckpt/", "model"}, 2
		same.Trials = append(same.Trials, sweep.Trial{Env: map[string]string{"lr": "0.2"}})
		_, err = run(t.Context(), r, same)
		require.NoError(t, err)
	})
}

func TestWhatAnEntryCannotTakeIsRefusedBeforeAnyMachine(t *testing.T) {
	dir := folders.New(t, folders.Content{"train.py": "def run(epochs: int, lr=0.5): pass\n"})
	memory.Test(t, memory.Trainer(1, nil), func(t *testing.T, r memory.Rig) {
		spec := sweepOf(0, 1)
		spec.Run.Dir, spec.Run.Command, spec.Run.Entry = dir, "", "train.py::run"
		for _, axes := range []map[string][]string{{"lr": {"0.1"}}, {"epochs": {"1", "two"}}, {"epochs": {"1"}, "a.b": {"1"}, "a_b": {"2"}}} {
			spec.Trials = sweep.Grid(axes)
			_, err := run(t.Context(), r, spec)
			require.ErrorIs(t, err, errs.ErrInvalid, axes)
		}
		assert.Zero(t, r.Cloud.Account().Peak)

		spec.Trials = sweep.Grid(map[string][]string{"epochs": {"1"}, "rate": {"1"}})
		_, err := run(t.Context(), r, spec)
		require.NoError(t, err)
		assert.Contains(t, r.Events(), "rate fills no parameter")
	})
}
