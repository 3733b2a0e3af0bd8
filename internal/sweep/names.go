package sweep

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/sandbox"
)

// unfitForFolder matches what some file system refuses or drops.
var unfitForFolder = regexp.MustCompile(`[/\\:*?"<>|\p{Cc}]|[. ]$`)

// nameOf spells variables out as a folder's name, such as "BATCH=32,LR=0.01". Two names may be alike.
func nameOf(params map[string]string) string {
	const roomForSuffix = 16
	pairs := slices.Sorted(maps.Keys(params))
	for i, name := range pairs {
		pairs[i] = name + "=" + params[name]
	}
	text := strings.Join(pairs, ",")
	text = strings.ToValidUTF8(text[:min(len(text), sandbox.MaxNameLength-roomForSuffix)], "_")
	return unfitForFolder.ReplaceAllString(text, "_")
}

// freeName takes a name, with a trial's number after it if need be. Not every file system tells letter case apart.
func freeName(name string, number int, taken map[string]bool) string {
	free := name
	for ; taken[strings.ToLower(free)]; number++ {
		free = fmt.Sprintf("%s~%d", name, number)
	}
	taken[strings.ToLower(free)] = true
	return free
}

// madeName reports whether a name is one that freeName could have made of these variables.
func madeName(name string, params map[string]string) bool {
	suffix, found := strings.CutPrefix(name, nameOf(params))
	return found && len(params) > 0 && strings.Trim(suffix, "~0123456789") == "" && (suffix == "" || suffix[0] == '~')
}

// keepNames gives a grid's trials the names that their variables had in earlier calls, and the new ones
// names that are free. Its numbers move when it gets another value. earlier holds the stored trials' variables.
func (s *sweep) keepNames(earlier map[string]map[string]string) {
	key := func(params map[string]string) string { return fmt.Sprintf("%q", params) }
	unclaimed, taken := map[string][]string{}, map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(earlier)) {
		if params := earlier[name]; madeName(name, params) {
			unclaimed[key(params)], taken[strings.ToLower(name)] = append(unclaimed[key(params)], name), true
		}
	}
	maps.Copy(s.names, taken)
	for _, t := range s.trials {
		if !madeName(t.Name, t.Env) {
			continue
		}
		if names := unclaimed[key(t.Env)]; len(names) > 0 {
			i := max(slices.Index(names, t.Name), 0)
			t.Name = names[i]
			unclaimed[key(t.Env)] = slices.Delete(names, i, i+1)
		} else if taken[strings.ToLower(t.Name)] {
			t.Name = freeName(nameOf(t.Env), t.index+1, s.names)
		}
		t.stored.Name = t.Name
	}
}
