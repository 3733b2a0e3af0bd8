package checkpoint

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/remote/filesync"
)

// A trainer that saves more often than once a period is never at rest for one.
// Its saves are known to be whole by how they repeat.

const (
	writesKept = 3
	spansKept  = 8
	// recent is how many periods a role counts as part of each save after it was last written.
	recent = 3
	// clockTick bounds the step of the clock from which file times are taken.
	clockTick = int64(20 * time.Millisecond)
)

var (
	stepName = regexp.MustCompile(`(?i)(step|epoch|iter[a-z]*|ckpt|checkpoint|update|batch)s?[^a-z0-9]?\d|(^|/)\d+[./]`)
	tempName = regexp.MustCompile(`(?i)(^|[^a-z])(tmp|temp|partial|incomplete|new|next|lock)|\.part$|~$`)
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

func (h *history) noteInSeries(file, last filesync.File) {
	role := role(file.Path)
	s := h.series[role]
	if s == nil {
		s = &series{save: pattern(saveOf(file.Path)), first: file.Changed}
		h.series[role] = s
	}
	s.latest = max(s.latest, file.Changed)
	if last.Path != "" && !last.Open && versionOf(file) != versionOf(last) {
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
	for path := range h.files {
		present[role(path)] = true
	}
	maps.DeleteFunc(h.series, func(role string, s *series) bool { return !present[role] && !h.isRecent(s) })
}

func (h *history) isRecent(s *series) bool { return h.now-s.latest < recent*h.period }

func (h *history) isFrequent(s *series) bool {
	return len(s.writes) == writesKept && s.writes[writesKept-1].at-s.writes[0].at <= 5*h.period/2
}

func (h *history) savedTwiceSince(save string, since int64) bool {
	for _, s := range h.series {
		if n := len(s.writes); s.save == pattern(save) && n >= 2 && s.writes[n-2].at > since {
			return true
		}
	}
	return false
}

// betweenSaves reports whether a frequent saver has finished s, and has not begun to change it again.
func (h *history) betweenSaves(s save, listed saves) bool {
	if tempName.MatchString(s.name) || h.lacksRecentRole(s) {
		return false
	}
	var round []filesync.File // what each save writes
	for _, file := range h.newestSteps(s) {
		series := h.series[role(file.Path)]
		resting := h.now-file.Changed >= h.period
		shrunk := slices.ContainsFunc(series.writes, func(w write) bool { return muchSmaller(file.Size, w.size) })
		if !resting && (shrunk || !h.isFrequent(series) || h.now-file.Changed < clockTick) {
			return false
		}
		if !resting || len(series.writes) > 1 && h.isRecent(series) {
			round = append(round, file)
		}
	}
	return hasSuccessor(s, listed) || h.writtenTogether(round)
}

// lacksRecentRole also counts what was only seen in saves that were never copied.
func (h *history) lacksRecentRole(s save) bool {
	present := map[string]bool{}
	for _, file := range s.files {
		present[role(file.Path)] = true
	}
	for role, series := range h.series {
		if series.save == pattern(s.name) && !present[role] && h.isRecent(series) && !tempName.MatchString(role) {
			return true
		}
	}
	return false
}

// newestSteps leaves out the logs, and of files such as step-1.pt and step-2.pt all but the newest.
func (h *history) newestSteps(s save) []filesync.File {
	newest := map[string]filesync.File{}
	for _, file := range s.withoutLogs() {
		key, series := file.Path, h.series[role(file.Path)]
		if !series.pieces && (stepName.MatchString(file.Path) || series.latest-series.first > recent*h.period) {
			key = role(file.Path)
		}
		if file.Changed >= newest[key].Changed {
			newest[key] = file
		}
	}
	return slices.SortedFunc(maps.Values(newest), func(x, y filesync.File) int { return strings.Compare(x.Path, y.Path) })
}

// hasSuccessor reports whether the trainer has gone on to a later step's folder.
func hasSuccessor(s save, listed saves) bool {
	for name, other := range listed {
		if name != s.name && pattern(name) == pattern(s.name) && stepName.MatchString(name+"/") && other.modified() > s.modified() {
			return true
		}
	}
	return false
}

// writtenTogether tells one save's files from a mix of two, which lie a whole interval apart.
func (h *history) writtenTogether(round []filesync.File) bool {
	if len(round) == 0 {
		return false
	}
	first, last := round[0].Changed, round[0].Changed
	for _, file := range round {
		first, last = min(first, file.Changed), max(last, file.Changed)
	}
	span, series := last-first, h.series[role(round[0].Path)]
	series.spans = append(series.spans[max(len(series.spans)-spansKept, 0):], span)
	return h.now-last >= 2*span && span <= 2*slices.Min(series.spans)+2*clockTick
}
