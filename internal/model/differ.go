package model

import (
	"maps"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/snapshot"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/store"
)

// explainOthers says why versions that have scores, oldest first, are not in a run's ranking.
func (l Library) explainOthers(record *runstore.Record, others []Scored) {
	const mostNotices = 3
	recipe, told, notices := runner.RecipeOf(record), map[string]bool{}, 0
	for _, other := range slices.Backward(others) {
		id := other.Recipe.ID()
		if told[other.Model()] || notices == mostNotices {
			continue
		}
		notices++
		var models []string
		for _, score := range others {
			if score.Recipe.ID() == id && !told[score.Model()] {
				models, told[score.Model()] = append(models, score.Model()), true
			}
		}
		what := differences(recipe, other.Recipe, l.changedFiles(record.Plan.Code.Tree, other.Tree))
		l.notice("Not in this ranking: %s, scored by %s, which differs in %s. Evaluate again to compare",
			snapshot.List(models), other.Origin.Run, strings.Join(what, "; "))
	}
}

// differences names what two recipes do not share.
func differences(a, b runner.Recipe, files []string) (what []string) {
	add := func(differs bool, part string, names []string) {
		if len(names) > 0 {
			what = append(what, part+" ("+snapshot.List(names)+")")
		} else if differs {
			what = append(what, part)
		}
	}
	add(a.Snapshot != b.Snapshot, "its code", files)
	add(a.Command != b.Command || a.Entry != b.Entry, "its command or entry", nil)
	add(false, "arguments", slices.Concat(differingKeys(a.Args, b.Args), differingKeys(a.Params, b.Params)))
	add(a.Setup != b.Setup, "its set-up", nil)
	add(false, "inputs", differingKeys(a.Inputs, b.Inputs))
	add(a.Image != b.Image || a.Ref != b.Ref, "its image", nil)
	add(a.Disk != b.Disk, "its disk", nil)
	add(!slices.Equal(a.Secrets, b.Secrets), "the names of its secrets", nil)
	add(false, "variables, which match only within one state folder", differingKeys(a.Env, b.Env))
	return what
}

func differingKeys(a, b map[string]string) []string {
	all := map[string]string{}
	maps.Copy(all, a)
	maps.Copy(all, b)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(key string) bool {
		x, inA := a[key]
		y, inB := b[key]
		return inA && inB && x == y
	})
}

// changedFiles is nil unless this state folder has both trees.
func (l Library) changedFiles(a, b store.Hash) []string {
	var files [2]map[string]string
	for i, hash := range []store.Hash{a, b} {
		tree, err := store.Open(l.StateDir).ReadTree(hash)
		if err != nil {
			return nil
		}
		files[i] = map[string]string{}
		for _, entry := range tree {
			if !entry.Mode.IsDir() {
				files[i][entry.Path] = entry.Identity()
			}
		}
	}
	return differingKeys(files[0], files[1])
}
