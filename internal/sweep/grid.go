package sweep

import (
	"crypto/sha256"
	"encoding/base32"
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
	for i := range trials {
		env, rest := make(map[string]string, len(names)), i
		for _, name := range slices.Backward(names) {
			values := axes[name]
			env[name], rest = values[rest%len(values)], rest/len(values)
		}
		trials[i] = Trial{Name: NameOf(env), Env: env}
	}
	separate(trials)
	return trials
}

// separate renames trials that would share a folder. They all get their hash, so that
// none takes the name of another when the grid grows. Repeats are numbered.
func separate(trials []Trial) {
	first, contested := make(map[string]map[string]string, len(trials)), map[string]bool{}
	for _, trial := range trials {
		folder := strings.ToLower(trial.Name)
		if env, taken := first[folder]; !taken {
			first[folder] = trial.Env
		} else if !maps.Equal(env, trial.Env) {
			contested[folder] = true
		}
	}
	repeats := make(map[string]int, len(trials))
	for i := range trials {
		trial := &trials[i]
		if contested[strings.ToLower(trial.Name)] {
			trial.Name = hashedName(trial.Env)
		}
		repeats[trial.Name]++
		if n := repeats[trial.Name]; n > 1 {
			trial.Name = fmt.Sprintf("%s~%d", trial.Name, n)
		}
	}
}

const (
	// longestPlainName leaves room for a hash and the number of a repeat.
	longestPlainName = sandbox.MaxNameLength - 16
	// longestCutName is short, since a table shows the variables beside such a name.
	longestCutName = 40
)

// unfitForFolder matches what some file system refuses or drops.
var unfitForFolder = regexp.MustCompile(`[/\\:*?"<>|\p{Cc}]|[. ]$`)

// NameOf names a trial by its variables alone, as "BATCH=32,LR=0.01". What a folder cannot
// have becomes "_", so two may be alike. One that has to be cut ends in a hash of the variables.
func NameOf(params map[string]string) string {
	name := strings.Join(pairsOf(params), ",")
	if len(name) > longestPlainName {
		return hashedName(params)
	}
	return fitForFolder(name)
}

func fitForFolder(name string) string {
	return unfitForFolder.ReplaceAllString(strings.ToValidUTF8(name, "_"), "_")
}

func pairsOf(params map[string]string) []string {
	pairs := slices.Sorted(maps.Keys(params))
	for i, name := range pairs {
		pairs[i] = name + "=" + params[name]
	}
	return pairs
}

func hashedName(params map[string]string) string {
	pairs := pairsOf(params)
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", pairs))
	name := strings.Join(pairs, ",")
	if len(name) > longestPlainName {
		name = cutName(pairs)
	}
	return fitForFolder(name) + "~" + strings.ToLower(base32.StdEncoding.EncodeToString(sum[:5]))
}

// cutName keeps the pairs that fit whole, since part of a number reads as another number.
func cutName(pairs []string) string {
	var kept []string
	room := longestCutName
	for _, pair := range pairs {
		if len(pair) <= room {
			kept, room = append(kept, pair), room-len(pair)-1
		}
	}
	if kept == nil {
		return pairs[0][:longestCutName]
	}
	return strings.Join(kept, ",")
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
