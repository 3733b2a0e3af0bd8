package sweep

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/sandbox"
)

// Trial is a gpudev.Trial, which documents the fields.
type Trial struct {
	Name string
	Env  map[string]string
}

// Grid returns a trial for every combination of the values, or nil if there are none or too many.
func Grid(axes map[string][]string) []Trial {
	count := min(len(axes), 1)
	for _, values := range axes {
		count = min(count*len(values), maxTrials+1)
	}
	if count == 0 || count > maxTrials {
		return nil
	}
	names := slices.Sorted(maps.Keys(axes))
	trials, taken := make([]Trial, count), make(map[string]bool, count)
	for i := range trials {
		env, rest := make(map[string]string, len(names)), i
		for _, name := range slices.Backward(names) {
			values := axes[name]
			env[name], rest = values[rest%len(values)], rest/len(values)
		}
		trials[i] = Trial{Name: freeName(nameOf(env), i+1, taken), Env: env}
	}
	return trials
}

// checkTrials returns a copy of the trials, in which each has a name.
func checkTrials(given []Trial, secrets []string) ([]Trial, error) {
	trials := make([]Trial, len(given))
	taken := make(map[string]bool, len(given))
	for i, trial := range given {
		if trial.Name == "" {
			trial.Name = fmt.Sprintf("trial-%d", i+1)
		}
		if !sandbox.ValidName(trial.Name) || unfitForFolder.MatchString(trial.Name) {
			return nil, errs.Invalid("trial %d of {SweepSpec.Trials} is named %.80q, which cannot name a folder", i+1, trial.Name).
				Hint(`use up to %d bytes, without / \ : * ? " < > | or a last dot`, sandbox.MaxNameLength)
		}
		// Not every file system tells letter case apart.
		if taken[strings.ToLower(trial.Name)] {
			return nil, errs.Invalid("two of {SweepSpec.Trials} are named %q, and would share a folder of outputs", trial.Name)
		}
		if err := runner.CheckParams(trial.Env, secrets); err != nil {
			return nil, errs.Errorf("trial %d of {SweepSpec.Trials}: %w", i+1, err)
		}
		taken[strings.ToLower(trial.Name)] = true
		trials[i] = Trial{Name: trial.Name, Env: maps.Clone(trial.Env)}
	}
	return trials, nil
}
