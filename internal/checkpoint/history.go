package checkpoint

import (
	"cmp"
	"path"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/remote/filesync"
)

// patience is how long a save that looks unfinished is waited for.
func patience(period int64) int64 { return max(30*period, int64(time.Minute)) }

// history is what the looks at one machine have shown. Times are the machine's, in Unix nanoseconds.
type history struct {
	period int64
	now    int64
	files  map[string]*sighting // by path
	series map[string]*series   // by role
	// unfinished holds since when the saves of a pattern have looked so, at this look and at the one before.
	unfinished, wasUnfinished map[string]int64
}

// sighting is a file as it was last seen. Its Changed is from the first sight of that version.
type sighting struct {
	filesync.File
	role, save string
	namedAsLog bool

	appends      int // how often in a row it has grown a little
	growingSince int64
	replaced     bool  // its last change was no such growth
	openSince    int64 // without growing as a save does
	previous     int64 // when the last version before this one that was seen closed was written
}

func newHistory(period time.Duration) *history {
	return &history{period: int64(period), series: map[string]*series{}}
}

// observe takes in a listing, and returns its saves with their logs marked.
func (h *history) observe(listing filesync.Listing, copied saves) saves {
	h.now = listing.Now
	h.unfinished, h.wasUnfinished = map[string]int64{}, h.unfinished
	before := h.files
	h.files = make(map[string]*sighting, len(listing.Files))
	oldestFirst := slices.SortedFunc(slices.Values(listing.Files), func(x, y filesync.File) int { return cmp.Compare(x.Changed, y.Changed) })
	for _, file := range oldestFirst {
		h.see(file, before[file.Path])
	}
	h.forgetOldSeries()

	copies := map[string]filesync.File{}
	for _, file := range copied.files() {
		copies[file.Path] = file
	}
	files := slices.Clone(listing.Files)
	for i, file := range files {
		seen := h.files[file.Path]
		files[i].Changed, files[i].Log = seen.Changed, file.Link == "" && h.isLog(seen, copies[file.Path])
	}
	return group(files)
}

func (h *history) see(file filesync.File, last *sighting) {
	if last == nil {
		last = &sighting{role: role(file.Path), save: saveOf(file.Path), namedAsLog: filesync.IsLog(file.Path)}
	}
	seen, growth := *last, file.Size-last.Size
	switch seen.File = file; {
	case last.Path == "":
	case versionOf(file) == versionOf(last.File):
		seen.Changed = last.Changed
	case file.Inode == last.Inode && growth > 0 && growth <= smallFile:
		seen.appends, seen.growingSince = seen.appends+1, cmp.Or(seen.growingSince, h.now)
	default:
		seen.appends, seen.growingSince, seen.replaced = 0, 0, true
	}
	if last.Path != "" && !last.Open && versionOf(file) != versionOf(last.File) {
		seen.previous = last.Modified
	}
	seen.openSince = cmp.Or(seen.openSince, h.now)
	if !file.Open || growth > 16*smallFile {
		seen.openSince = h.now
	}
	// A clock that is set back must not leave a file in the future.
	seen.Changed = min(seen.Changed, h.now+int64(2*time.Second))
	h.files[file.Path] = &seen
	if !seen.namedAsLog {
		h.noteInSeries(&seen, last)
	}
}

// isLog reports whether a file is never finished, so that nothing should wait for it. copied may be zero.
func (h *history) isLog(seen *sighting, copied filesync.File) bool {
	switch {
	case seen.namedAsLog, copied.Log && (seen.Open || !seen.replaced):
		return true
	case h.now-seen.openSince >= patience(h.period):
		// It is a lock or a database, unless it is a save that has stalled.
		return seen.Size >= copied.Size && pattern(seen.save) == seen.save && (copied.Path != "" || len(h.series[seen.role].writes) == 0)
	case seen.appends < 2:
		return false
	}
	// It has only grown, and for longer than one save takes.
	return path.Ext(seen.Path) == ".txt" || h.now-seen.growingSince > patience(h.period) || h.savedTwiceSince(seen.save, seen.growingSince)
}

// verdict is how far a save that differs from its copy has got.
type verdict int

const (
	beingWritten verdict = iota
	betweenSaves         // whole for the moment
	atRest
)

// judge also notes what it has seen, so it is called once for each save and look.
func (h *history) judge(s save, found comparison) verdict {
	var latest int64
	for _, file := range s.state {
		latest = max(latest, file.Changed)
	}
	rest := h.now - latest
	if found.looksUnfinished(s, h.period) || found.isMixed(s, h.period) {
		// The trainer's saves may have taken another shape for good.
		h.unfinished[s.pattern] = cmp.Or(h.wasUnfinished[s.pattern], h.now)
		if h.now-h.unfinished[s.pattern] < patience(h.period) && (s.modified == 0 || rest < patience(h.period)) {
			return beingWritten
		}
	}
	switch {
	case s.isOpen():
	case rest >= h.period:
		return atRest
	case h.betweenSaves(s, found):
		return betweenSaves
	}
	return beingWritten
}

// taken starts the wait for the next save of this pattern anew.
func (h *history) taken(s save) { delete(h.unfinished, s.pattern) }
