package checkpoint

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"time"

	"github.com/gpudev-go/gpudev/internal/remote/filesync"
)

// cutWindow is how shortly before a command's death a write counts as cut off by it.
const cutWindow = int64(2 * time.Second)

// Ending is how a command came to its end. Times are the machine's, in Unix nanoseconds, and 0 for none.
type Ending struct {
	ExitedZero bool
	FailedAt   int64 // it exited with another status, unasked
	StoppedAt  int64 // it was sent TERM
	KilledAt   int64 // it died with no chance to finish a write
}

func (e Ending) succeeded() bool { return e.ExitedZero && e.StoppedAt == 0 }

// trusts reports whether a save that the command left is whole.
func (e Ending) trusts(s save, found comparison, period int64) bool {
	rest := max(e.FailedAt, e.StoppedAt, e.KilledAt) - s.modified
	before := found.predecessor(s)
	switch {
	case s.isOpen():
		return false
	case e.succeeded(), s.modified > 0 && rest >= patience(period):
		return true
	case found.looksUnfinished(s, period):
		return false
	case found.hasSuccessor(s):
		return true
	case rest >= max(period, cutWindow):
		return !found.isMixed(s, period)
	case e.KilledAt > 0 && s.modified >= e.KilledAt-cutWindow:
		return false
	case e.ExitedZero && s.modified >= e.StoppedAt:
		return true // it saved on TERM, and says that all went well
	case e.StoppedAt > 0 && s.modified >= e.StoppedAt+cutWindow/2:
		return !s.anySmaller(before) // it outlived TERM for longer than a launcher takes to pass that on
	case len(before.state) == 0:
		// With nothing to compare it with, only its time can tell whether TERM cut it off.
		return s.modified >= e.StoppedAt || s.modified < e.StoppedAt-cutWindow
	}
	return !s.fallsShortOf(before) && !s.anySmaller(before) && !s.partlyRewritten(before, found.last.rewritten, period)
}

func (s save) anySmaller(before save) bool {
	expected := before.sizes()
	for role, size := range s.sizes() {
		if full := expected[role]; size*4 < full*3 || full >= smallFile && size < full/100*99 {
			return true
		}
	}
	return false
}

// partlyRewritten reports whether s has replaced some of the last save's files, and not others.
// Until a save has been rewritten once, those are the files that were written together.
func (s save) partlyRewritten(before save, rewritten map[string]bool, period int64) bool {
	known := slices.ContainsFunc(before.state, func(file filesync.File) bool { return rewritten[file.Path] })
	now, replaced, kept := versions(s.files), false, false
	for _, file := range before.state {
		switch current, present := now[file.Path]; {
		case present && current != versionOf(file):
			replaced = true
		case present && (rewritten[file.Path] || !known && before.modified-file.Modified < period):
			kept = true
		}
	}
	return kept && (replaced || known)
}

// withoutLastStep leaves, of files such as model_50.pt and model_100.pt, those of the earlier steps.
// ok is false unless those are all that a save of an earlier step had left.
func (s save) withoutLastStep(copied save) (earlier save, ok bool) {
	if len(s.state) == 0 {
		return s, false
	}
	last := slices.MaxFunc(s.state, func(x, y filesync.File) int { return cmp.Compare(x.Modified, y.Modified) })
	numbers := func(file filesync.File) []string { return digits.FindAllString(path.Base(file.Path), -1) }
	earlier = s.without(func(file filesync.File) bool { return slices.Equal(numbers(file), numbers(last)) })
	steps := earlier.without(func(file filesync.File) bool { return role(file.Path) != role(last.Path) })
	// Shards are numbered one by one.
	number, _ := strconv.Atoi(stepOf(last.Path))
	isStep := namesStep(path.Base(last.Path)) || number > 2*len(steps.state)+1
	_, wasCopied := versions(copied.files)[last.Path]
	return earlier, isStep && !wasCopied && len(steps.state) > 0 && earlier.modified-steps.modified < cutWindow
}
