package checkpoint

import (
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/remote/filesync"
)

// A trainer that saves often may never be at rest for a period.
// Its saves are known to be whole by how they repeat.

const (
	writesKept = 3
	spansKept  = 8
	// recent is how many periods a role counts as part of each save after it was last written.
	recent = 4
	// clockTick bounds the step of the clock from which file times are taken.
	clockTick = int64(20 * time.Millisecond)
)

// series is the files that have had one role, save after save.
type series struct {
	save          string // its pattern
	first, latest int64  // writes, finished or not
	writes        []write
	pieces        bool    // one of its names was written twice, so their numbers are no steps
	spans         []int64 // how long its latest saves took
}

// write is a version of a file that was seen closed.
type write struct {
	path     string
	inode    uint64
	at, size int64
}

func (h *history) noteInSeries(seen, last *sighting) {
	file, s := seen.File, h.series[seen.role]
	if s == nil {
		s = &series{save: pattern(seen.save), first: file.Changed}
		h.series[seen.role] = s
	}
	s.latest = max(s.latest, file.Changed)
	if last.Path != "" && !last.Open && versionOf(file) != versionOf(last.File) {
		s.pieces = true
	}
	n := len(s.writes)
	if file.Open || n > 0 && file.Changed <= s.writes[n-1].at {
		return
	}
	if n > 0 {
		if previous := s.writes[n-1]; previous.path == file.Path && previous.inode == file.Inode && previous.size < file.Size {
			n-- // the same write goes on
		}
	}
	s.writes = append(s.writes[:n], write{file.Path, file.Inode, file.Changed, file.Size})
	s.writes = s.writes[max(len(s.writes)-writesKept, 0):]
}

func (h *history) forgetOldSeries() {
	present := map[string]bool{}
	for _, seen := range h.files {
		present[seen.role] = true
	}
	maps.DeleteFunc(h.series, func(role string, s *series) bool { return !present[role] && !h.isRecent(s) })
}

func (h *history) isRecent(s *series) bool { return h.now-s.latest < recent*h.period }

// interval is the time between its writes, as far as the looks can tell, once it has had enough of them.
func (s *series) interval() (_ int64, known bool) {
	if len(s.writes) < writesKept {
		return 0, false
	}
	return (s.writes[writesKept-1].at - s.writes[0].at) / (writesKept - 1), true
}

func (h *history) savedTwiceSince(save string, since int64) bool {
	save = pattern(save)
	for _, s := range h.series {
		if n := len(s.writes); s.save == save && n >= 2 && s.writes[n-2].at > since {
			return true
		}
	}
	return false
}

// betweenSaves reports whether a frequent saver has finished s, and has not begun to change it again.
func (h *history) betweenSaves(s save, found comparison) bool {
	if tempName.MatchString(path.Base(s.name)) || h.lacksRecentRole(s) {
		return false
	}
	var round, resting []filesync.File // round is what each save writes
	since := h.now                     // all of round has been written twice after this
	for _, file := range h.newestSteps(s) {
		series, quiet := h.seriesOf(file), h.now-file.Changed
		if quiet >= h.period {
			resting = append(resting, file)
			continue
		}
		interval, known := series.interval()
		shrunk := slices.ContainsFunc(series.writes, func(w write) bool { return muchSmaller(file.Size, w.size) })
		if !known || shrunk || quiet < clockTick || interval > 3*h.period || interval > h.period && quiet < h.period/2 {
			return false
		}
		round, since = append(round, file), min(since, series.writes[0].at)
	}
	for _, file := range resting {
		// Its turn may be yet to come.
		if len(h.seriesOf(file).writes) > 1 && file.Changed >= since {
			round = append(round, file)
		}
	}
	return found.hasSuccessor(s) || len(round) > 0 && h.noteSpan(round)
}

func (h *history) seriesOf(file filesync.File) *series { return h.series[h.files[file.Path].role] }

// lacksRecentRole also counts what was only seen in saves that were never copied.
func (h *history) lacksRecentRole(s save) bool {
	present := map[string]bool{}
	for _, file := range s.files {
		present[h.files[file.Path].role] = true
	}
	for role, series := range h.series {
		if series.save == s.pattern && !present[role] && h.isRecent(series) && !tempName.MatchString(role) {
			return true
		}
	}
	return false
}

// newestSteps returns the state, but of files such as step-1.pt and step-2.pt only the newest.
func (h *history) newestSteps(s save) []filesync.File {
	newest := map[string]filesync.File{}
	for _, file := range s.state {
		key, series := file.Path, h.seriesOf(file)
		if !series.pieces && (namesStep(path.Base(file.Path)) || series.latest-series.first > recent*h.period) {
			key = h.files[file.Path].role
		}
		if file.Changed >= newest[key].Changed {
			newest[key] = file
		}
	}
	return slices.SortedFunc(maps.Values(newest), func(x, y filesync.File) int { return strings.Compare(x.Path, y.Path) })
}

// noteSpan tells one save's files from a mix of two, which lie a whole interval apart.
func (h *history) noteSpan(round []filesync.File) (oneSave bool) {
	first, last := round[0].Changed, round[0].Changed
	for _, file := range round {
		first, last = min(first, file.Changed), max(last, file.Changed)
	}
	span, series := last-first, h.seriesOf(round[0])
	series.spans = append(series.spans[max(len(series.spans)-spansKept, 0):], span)
	quiet := 2 * span
	if len(series.spans) > 1 {
		quiet = min(quiet, h.period/2)
	}
	return h.now-last >= quiet && span <= 2*slices.Min(series.spans)+2*clockTick
}
