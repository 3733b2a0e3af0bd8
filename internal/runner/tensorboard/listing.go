package tensorboard

import (
	"maps"
	"math"
	"slices"
)

// maxPaths bounds the paths in one script, which must fit in one argument. Further files take turns.
const maxPaths = 32 << 10

// listing chooses the files for one script. Those with a backlog go last, so that they hold up no others.
func (p *progress) listing() (listed, leftOut []string) {
	var unread, behind, current []string
	for _, name := range slices.SortedFunc(maps.Keys(p.Files), p.compareAge) {
		switch f := p.Files[name]; {
		case !f.Behind:
			current = append(current, name)
		case f.Stream == "":
			unread = append(unread, name)
		default:
			behind = append(behind, name)
		}
	}
	// A file's age must be known before others are read, and the newest are the likeliest to grow.
	slices.Reverse(current)
	room := maxPaths
	fit := func(names []string) []string {
		n := 0
		for ; n < len(names) && room > 0; n++ {
			room -= len(names[n]) + len("////")
		}
		leftOut = append(leftOut, names[n:]...)
		return names[:n]
	}
	unread, behind, current = fit(unread), fit(behind), fit(current)
	slices.Reverse(current)
	return slices.Concat(current, behind, unread), leftOut
}

// overdue gives, by folder, when the oldest file was opened that has a backlog and no chunk. It is -Inf if that is not known.
func (p *progress) overdue(chunks []chunk) map[string]float64 {
	reported := map[string]bool{}
	for _, c := range chunks {
		reported[c.name] = true
	}
	oldest := map[string]float64{}
	for name, f := range p.Files {
		if !f.Behind || reported[name] {
			continue
		}
		opened, folder := math.Inf(-1), folderOf(name)
		if f.Stream != "" {
			opened = p.opened(name)
		}
		if other, found := oldest[folder]; !found || opened < other {
			oldest[folder] = opened
		}
	}
	return oldest
}
