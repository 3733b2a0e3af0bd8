package checkpoint

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/remote/filesync"
)

// A trainer that saves in place may pause between two files for longer than a period. The save is then
// at rest, and half of it is old. Its files' times show that: the old half lies beside the last write of the new half.

// mostRenewals bounds the work for a save of very many files.
const mostRenewals = 16

// renewal is a file that has been written again.
type renewal struct {
	copied, previous, latest int64 // when it was written: as it is in the copy, before its latest version, and last
	size                     int64
	again                    bool // the last save replaced it too
}

// isMixed reports whether some files of s are from one save, and others still from the save before.
func (c comparison) isMixed(s save, period int64) bool {
	copied := c.last.saves[s.name]
	old := versions(copied.state)
	renewals, succeeded := c.renewals(s, copied)
	return slices.ContainsFunc(s.state, func(file filesync.File) bool {
		name := path.Base(file.Path)
		was, found := old[file.Path]
		// A best model is written with some saves only.
		if !found || isLink(file) || succeeded[role(file.Path)] || tempName.MatchString(name) || strings.Contains(strings.ToLower(name), "best") {
			return false
		}
		return slices.ContainsFunc(renewals, func(r renewal) bool {
			apart := max(file.Modified-r.previous, r.previous-file.Modified)
			together := 2*apart < r.latest-r.previous && apart < patience(period)
			// One that came first, and has never been replaced, is the likes of a config.
			inEachSave := file.Modified >= r.previous || r.again && c.last.rewritten[file.Path]
			// One that is new too has been overtaken only if it used to come second.
			behind := was == versionOf(file) || was.modified >= r.copied && r.latest-file.Modified >= period
			sameAttempt := r.previous > c.restoredAt || file.Modified <= c.restoredAt
			return together && inEachSave && behind && sameAttempt
		})
	})
}

// renewals returns the largest of them, and the roles in which a new name, as of a later step, has appeared.
func (c comparison) renewals(s, copied save) (found []renewal, succeeded map[string]bool) {
	old, newest, succeeded := versions(copied.state), map[string]int64{}, map[string]bool{}
	for _, file := range copied.state {
		role := role(file.Path)
		newest[role] = max(newest[role], file.Modified)
	}
	for _, file := range s.state {
		was, existed := old[file.Path]
		if was == versionOf(file) || isLink(file) || tempName.MatchString(path.Base(file.Path)) {
			continue
		}
		if !existed {
			role := role(file.Path)
			was.modified, succeeded[role] = newest[role], true
		}
		if was.modified > 0 {
			found = append(found, renewal{
				copied: was.modified, previous: cmp.Or(c.previous[file.Path], was.modified), latest: file.Modified,
				size: file.Size, again: c.last.rewritten[file.Path],
			})
		}
	}
	slices.SortFunc(found, func(x, y renewal) int { return cmp.Compare(y.size, x.size) })
	return found[:min(len(found), mostRenewals)], succeeded
}

// previousWrites holds, by path, when a file was written before its latest version, where the looks have seen that.
func (h *history) previousWrites() map[string]int64 {
	times := map[string]int64{}
	for path, seen := range h.files {
		if seen.previous != 0 {
			times[path] = seen.previous
		}
	}
	return times
}
