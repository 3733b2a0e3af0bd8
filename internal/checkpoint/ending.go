package checkpoint

import (
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/remote/filesync"
)

// cutWindow is how shortly before a command's death a write counts as cut off by it.
const cutWindow = int64(2 * time.Second)

// Ending is how a command came to its end. Times are the machine's, in Unix nanoseconds, and 0 for none.
type Ending struct {
	Succeeded bool  // it exited with 0, unasked
	FailedAt  int64 // it exited with another status, unasked
	StoppedAt int64 // it was sent TERM
	KilledAt  int64 // it died with no chance to finish a write
}

// trusts reports whether a save that the command left is whole.
func (e Ending) trusts(s save, found survey, period time.Duration) bool {
	last, before := s.modified(), found.predecessor(s)
	longAgo := last > 0 && max(e.FailedAt, e.StoppedAt, e.KilledAt)-last >= patience(int64(period))
	switch {
	case slices.ContainsFunc(s.withoutLogs(), func(file filesync.File) bool { return file.Open }):
		return false
	case e.Succeeded || longAgo:
		return true
	case found.looksUnfinished(s, int64(period)),
		e.KilledAt > 0 && last >= e.KilledAt-cutWindow,
		// A write after TERM shows that the trainer outlived it, to finish its save.
		last >= e.StoppedAt-cutWindow && last < e.StoppedAt:
		return false
	case e.FailedAt > 0 && last >= e.FailedAt-cutWindow:
		return !s.fallsShortOf(before) && !s.anySmaller(before) && !s.partlyRewritten(before, found.last.rewritten)
	}
	return true
}

func (s save) anySmaller(before save) bool {
	expected := before.sizes()
	for role, size := range s.sizes() {
		if size < expected[role] {
			return true
		}
	}
	return false
}

// partlyRewritten reports whether a file that the last save replaced is still that save's.
func (s save) partlyRewritten(before save, rewritten map[string]bool) bool {
	old := versions(before.files)
	return slices.ContainsFunc(s.withoutLogs(), func(file filesync.File) bool {
		return rewritten[file.Path] && old[file.Path] == versionOf(file)
	})
}

func versions(files []filesync.File) map[string]version {
	byPath := make(map[string]version, len(files))
	for _, file := range files {
		byPath[file.Path] = versionOf(file)
	}
	return byPath
}
