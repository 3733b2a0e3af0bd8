package checkpoint

import (
	"cmp"
	"path"
	"slices"
	"sort"

	"github.com/gpudev-go/gpudev/internal/remote/filesync"
)

// smallFile is the size below which a file, such as a step's figures, varies freely from save to save.
const smallFile = 64 << 10

// comparison is the machine's saves beside the copied ones.
type comparison struct {
	last   generation
	listed saves
	// The saves of each pattern, oldest first.
	copiedSteps, listedSteps map[string][]save
	previous                 map[string]int64 // see history.previousWrites
	restoredAt               int64            // by the machine's clock; 0 unless this copier restored the checkpoint
}

func compare(last generation, listed saves) comparison {
	return comparison{last: last, listed: listed, copiedSteps: byPattern(last.saves), listedSteps: byPattern(listed)}
}

func byPattern(all saves) map[string][]save {
	steps := map[string][]save{}
	for _, s := range all {
		steps[s.pattern] = append(steps[s.pattern], s)
	}
	for _, list := range steps {
		slices.SortFunc(list, byAge)
	}
	return steps
}

// byAge goes by the step where the times are equal, as whole seconds may be.
func byAge(x, y save) int {
	return cmp.Or(cmp.Compare(x.modified, y.modified), cmp.Compare(len(x.name), len(y.name)), cmp.Compare(x.name, y.name))
}

// predecessor returns the save that shows what s looks like when it is whole: its own last copy, else the step before.
func (c comparison) predecessor(s save) save {
	if own, copied := c.last.saves[s.name]; copied {
		return own
	}
	for _, steps := range [][]save{c.copiedSteps[s.pattern], c.listedSteps[s.pattern]} {
		end := sort.Search(len(steps), func(i int) bool { return s.modified > 0 && steps[i].modified > s.modified })
		for _, other := range slices.Backward(steps[:end]) {
			if other.name != s.name && other.modified > 0 {
				return other
			}
		}
	}
	return save{}
}

// hasSuccessor reports whether the trainer has gone on to a later step's folder.
func (c comparison) hasSuccessor(s save) bool {
	steps := c.listedSteps[s.pattern]
	return namesStep(path.Base(s.name)) && s.modified > 0 && steps[len(steps)-1].modified > s.modified
}

// looksUnfinished compares a save with its predecessor. It may go without a
// file which its saves never rewrote, once something later has been written.
func (c comparison) looksUnfinished(s save, period int64) bool {
	before := c.predecessor(s)
	if before.name != s.name {
		return s.fallsShortOf(before)
	}
	old, now := versions(before.files), versions(s.files)
	wrote := slices.ContainsFunc(s.state, func(file filesync.File) bool { return old[file.Path] != versionOf(file) })
	return s.fallsShortOf(before.without(func(file filesync.File) bool {
		_, present := now[file.Path]
		// A folder that only loses files is being deleted.
		outdated := wrote || s.name == topLevel && s.modified-file.Modified >= period
		return !present && outdated && !c.last.rewritten[file.Path]
	}))
}

// sizes holds the size of the newest file in each role, but for temporary ones.
func (s save) sizes() map[string]int64 {
	sizes, modified := map[string]int64{}, map[string]int64{}
	for _, file := range s.state {
		if role := role(file.Path); file.Modified >= modified[role] && !tempName.MatchString(path.Base(file.Path)) {
			sizes[role], modified[role] = file.Size, file.Modified
		}
	}
	return sizes
}

// fallsShortOf reports whether s has only some of its predecessor's files, or one that is much smaller.
func (s save) fallsShortOf(before save) bool {
	sizes, expected := s.sizes(), before.sizes()
	shared := 0
	for role, size := range sizes {
		if full, found := expected[role]; found {
			if muchSmaller(size, full) {
				return true
			}
			shared++
		}
	}
	return shared == len(sizes) && shared < len(expected)
}

func muchSmaller(size, full int64) bool {
	return size == 0 && full > 0 || full >= smallFile && size < full/10*9
}
