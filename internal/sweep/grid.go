package sweep

import (
	"fmt"
	"maps"
	"regexp"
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
	trials := make([]Trial, count)
	taken := make(map[string]bool, count)
	for i := range trials {
		env, parts, rest := make(map[string]string, len(names)), make([]string, len(names)), i
		for j, name := range slices.Backward(names) {
			values := axes[name]
			env[name], rest = values[rest%len(values)], rest/len(values)
			parts[j] = name + "=" + env[name]
		}
		name := folderName(strings.Join(parts, ","))
		for taken[strings.ToLower(name)] {
			name = fmt.Sprintf("%s~%d", name, i+1)
		}
		taken[strings.ToLower(name)] = true
		trials[i] = Trial{Name: name, Env: env}
	}
	return trials
}

// unfitForFolder matches what some file system refuses or drops.
var unfitForFolder = regexp.MustCompile(`[/\\:*?"<>|\p{Cc}]|[. ]$`)

func folderName(text string) string {
	const roomForSuffix = 16
	text = strings.ToValidUTF8(text[:min(len(text), sandbox.MaxNameLength-roomForSuffix)], "_")
	return unfitForFolder.ReplaceAllString(text, "_")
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
