package checkpoint

import (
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
	case found.hasSuccessor(s), rest >= max(period, cutWindow):
		return true
	case e.KilledAt > 0 && s.modified >= e.KilledAt-cutWindow:
		return false
	case e.ExitedZero && s.modified >= e.StoppedAt:
		return true // it saved on TERM, and says that all went well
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
func (s save) withoutLastStep() save {
	roles := map[string]int{}
	var last filesync.File
	for _, file := range s.state {
		if roles[role(file.Path)]++; file.Modified >= last.Modified && hasDigit(file.Path) {
			last = file
		}
	}
	// Shards are numbered one by one.
	step, count := stepOf(last.Path), roles[role(last.Path)]
	if number, _ := strconv.Atoi(step); count < 2 || !namesStep(last.Path) && number < 2*count {
		return s
	}
	return s.without(func(file filesync.File) bool { return stepOf(file.Path) == step })
}
