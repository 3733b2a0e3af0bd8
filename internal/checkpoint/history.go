package checkpoint

import (
	"cmp"
	"path"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/remote/filesync"
)

// largestAppend is the most that a log with no telling name grows by between two looks.
const largestAppend = 64 << 10

// patience is how long a save that looks unfinished is waited for.
func patience(period int64) int64 { return max(30*period, int64(time.Minute)) }

// history is what the looks at one machine have shown. Times are the machine's, in Unix nanoseconds.
type history struct {
	period int64
	now    int64
	files  map[string]sighting // by path
	series map[string]*series  // by role
	// unfinished holds since when the saves of a pattern have looked so, at this look and at the one before.
	unfinished, wasUnfinished map[string]int64
}

// sighting is a file as it was last seen. Its Changed is from the first sight of that version.
type sighting struct {
	filesync.File
	appends      int // how often it has grown a little; negative once it has changed in another way
	growingSince int64
}

func newHistory(period time.Duration) *history {
	return &history{period: int64(period), series: map[string]*series{}}
}

// observe takes in a listing, and returns its saves with their logs marked.
func (h *history) observe(listing filesync.Listing, copied saves) saves {
	h.now = listing.Now
	h.unfinished, h.wasUnfinished = map[string]int64{}, h.unfinished
	before := h.files
	h.files = make(map[string]sighting, len(listing.Files))
	byAge := slices.SortedFunc(slices.Values(listing.Files), func(x, y filesync.File) int { return cmp.Compare(x.Changed, y.Changed) })
	for _, file := range byAge {
		h.see(file, before[file.Path])
	}
	h.forgetOldSeries()

	copiedAsLog := map[string]bool{} // by role
	for _, file := range copied.files() {
		copiedAsLog[role(file.Path)] = file.Log
	}
	files := slices.Clone(listing.Files)
	for i, file := range files {
		seen := h.files[file.Path]
		files[i].Changed = seen.Changed
		switch asLog, known := copiedAsLog[role(file.Path)]; {
		case file.Link != "":
		case filesync.IsLog(file.Path), seen.appends >= 0 && (asLog || h.actsAsLog(seen)):
			files[i].Log = true
		case file.Open && len(h.series[role(file.Path)].writes) == 0:
			// It is never closed, as a lock or a database is not.
			files[i].Log = asLog || !known && h.now-seen.Changed >= patience(h.period)
		}
	}
	return group(files)
}

func (h *history) see(file filesync.File, last sighting) {
	seen := sighting{File: file, appends: last.appends, growingSince: last.growingSince}
	known := last.Path != ""
	switch growth := file.Size - last.Size; {
	case !known:
	case versionOf(file) == versionOf(last.File):
		seen.Changed = last.Changed
	case seen.appends >= 0 && file.Inode == last.Inode && growth > 0 && growth <= largestAppend:
		seen.appends++
		seen.growingSince = cmp.Or(seen.growingSince, h.now)
	default:
		seen.appends = -1
	}
	// A clock that is set back must not leave a file in the future.
	seen.Changed = min(seen.Changed, h.now+int64(2*time.Second))
	h.files[file.Path] = seen
	if !filesync.IsLog(file.Path) {
		h.noteInSeries(seen.File, last.File)
	}
}

// actsAsLog reports whether a file has only ever grown, and for longer than one save takes.
func (h *history) actsAsLog(seen sighting) bool {
	if seen.appends < 2 {
		return false
	}
	return path.Ext(seen.Path) == ".txt" || h.now-seen.growingSince > patience(h.period) || h.savedTwiceSince(saveOf(seen.Path), seen.growingSince)
}

// whole reports whether the trainer has finished writing a save.
func (h *history) whole(s save, found survey) bool {
	var latest int64
	open := false
	for _, file := range s.withoutLogs() {
		latest, open = max(latest, file.Changed), open || file.Open
	}
	rest := h.now - latest
	if found.looksUnfinished(s, h.period) && !h.waitedEnough(s, rest) || open {
		return false
	}
	return rest >= h.period || h.betweenSaves(s, found.listed)
}

// waitedEnough lets through a trainer whose saves have taken another shape for good.
func (h *history) waitedEnough(s save, rest int64) bool {
	key := pattern(s.name)
	h.unfinished[key] = cmp.Or(h.wasUnfinished[key], h.now)
	return h.now-h.unfinished[key] >= patience(h.period) || s.modified() > 0 && rest >= patience(h.period)
}

// taken starts the wait for the next save of this pattern anew.
func (h *history) taken(name string) { delete(h.unfinished, pattern(name)) }
