package tensorboard

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"path"
	"slices"
)

// A window is how much of one file a round fetches. It grows while the file is ahead, and shrinks after a skip.
const (
	minWindow, firstWindow, maxWindow = 32 << 10, 1 << 20, 4 << 20
	roundLimit                        = 4 << 20 // beyond it, each file gets one block
)

// progress is how far the files have been read. It is stored, so its fields keep their names.
type progress struct {
	Files   map[string]*file
	Streams map[string]*stream
	Names   map[series]string

	// Corrupt and Surplus name the first file with a corrupt record, and the first with a series beyond the limits.
	Corrupt, Surplus string

	taken map[string]bool // the values of Names
}

// file is a name on the machine.
type file struct {
	Stream string // "" until its first record has been read
	Size   int64  // at the last look
	Behind bool   // there is more to fetch, though it may not grow
	Window int64
}

// stream is what one writer wrote. A file that is moved or copied holds the same stream, which is read once.
type stream struct {
	Origin  string  // its first file
	Opened  float64 // 0 if unknown
	Foreign bool    // not this attempt's
	Offset  int64
	Mark    []byte // the bytes before Offset, if known; they show that a file has been replaced
}

// place is the argument that tells poll.sh what to fetch of a file.
func (p *progress) place(f *file) string {
	size, from := f.Size, int64(0)
	if f.Behind {
		size = -1
	}
	if s := p.Streams[f.Stream]; s != nil {
		from = s.Offset - int64(len(s.Mark))
	}
	return fmt.Sprintf("%d:%d:%d", size, from/blockSize, f.Window/blockSize)
}

// apply returns the lines for what is new in a report.
func (p *progress) apply(r report) (text []byte, more bool) {
	for _, name := range r.gone {
		delete(p.Files, name)
	}
	for _, name := range r.unlisted {
		if p.Files[name] == nil {
			p.Files[name] = &file{Behind: true, Window: firstWindow}
		}
	}
	for _, c := range r.chunks {
		p.identify(c, r.since)
	}
	// A folder's files continue each other's series, so the older is read to its end first.
	slices.SortStableFunc(r.chunks, func(a, b chunk) int { return p.compareAge(a.name, b.name) })
	var out lines
	waiting, overdue := map[string]bool{}, p.overdue(r.chunks)
	for _, c := range r.chunks {
		f, folder := p.Files[c.name], folderOf(c.name)
		if s := p.Streams[f.Stream]; s != nil {
			oldest, found := overdue[folder]
			f.Behind = waiting[folder] || found && oldest < s.Opened || p.read(f, s, c, &out)
		}
		waiting[folder] = waiting[folder] || f.Behind
		more = more || f.Behind
	}
	// After an empty report, asking again would never end.
	return out.text, more || len(overdue) > 0 && len(r.chunks)+len(r.gone)+len(r.unlisted) > 0
}

func (p *progress) compareAge(a, b string) int {
	return cmp.Or(cmp.Compare(p.opened(a), p.opened(b)), cmp.Compare(a, b))
}

func (p *progress) opened(name string) float64 {
	if s := p.Streams[p.Files[name].Stream]; s != nil {
		return s.Opened
	}
	return math.Inf(1)
}

// identify notes a file's size, and finds its stream if the chunk allows.
func (p *progress) identify(c chunk, since float64) {
	f := p.Files[c.name]
	if f == nil {
		f = &file{Window: firstWindow}
		p.Files[c.name] = f
	}
	if s := p.Streams[f.Stream]; s != nil && (c.size < f.Size || s.differsFrom(c)) {
		f.Stream, f.Window = "", firstWindow
	}
	f.Size = c.size
	if f.Stream != "" {
		return
	}
	kind, event, _ := nextRecord(c.data)
	if f.Behind = c.cut || c.start > 0; c.start > 0 || kind == partial {
		return
	}
	opened := openedAt(event)
	f.Stream = fmt.Sprintf("%x %x %s", c.data[:headerSize], checksum(event), path.Base(c.name))
	coarse := opened == math.Floor(opened) // TensorFlow drops the fraction
	if coarse {
		// Two writers may then start their files alike.
		f.Stream += "/" + folderOf(c.name)
	}
	s := p.Streams[f.Stream]
	switch {
	case s == nil:
		older := opened < since && (!coarse || opened > 0 && opened < math.Floor(since))
		p.Streams[f.Stream] = &stream{Origin: c.name, Opened: opened, Foreign: older || c.changed < int64(since)}
	case s.Origin == c.name:
		// It was shortened, or changed within.
		s.Offset, s.Mark = min(s.Offset, c.size), nil
	}
}

func (s *stream) differsFrom(c chunk) bool {
	from := s.Offset - int64(len(s.Mark))
	return s.Origin == c.name && from >= c.start && s.Offset <= c.end() && !bytes.HasPrefix(c.data[from-c.start:], s.Mark)
}

// read adds the scalars that a chunk has beyond its stream's offset, and says whether there is more to fetch.
func (p *progress) read(f *file, s *stream, c chunk, out *lines) (behind bool) {
	if s.Foreign {
		s.Offset, f.Window = c.size, minWindow
		return false
	}
	if s.Offset < c.start {
		return true
	}
	for s.Offset < c.end() {
		kind, event, advance := nextRecord(c.data[s.Offset-c.start:])
		if kind == partial {
			break
		}
		s.Offset, s.Mark = s.Offset+advance, nil
		if kind == whole {
			s.Mark = c.data[s.Offset-c.start-checksumSize:][:checksumSize]
		}
		if kind == corrupt {
			p.Corrupt = cmp.Or(p.Corrupt, c.name)
		}
		for _, point := range scalarsOf(event) {
			if name := p.nameOf(series{folderOf(s.Origin), point.tag}); name != "" {
				out.add(point.step, name, point.value)
			} else {
				p.Surplus = cmp.Or(p.Surplus, c.name)
			}
		}
	}
	s.Mark = bytes.Clone(s.Mark) // or it would keep the whole report in memory
	if s.Offset > c.end() {
		f.Window = minWindow
	} else if c.cut {
		f.Window = min(f.Window*4, maxWindow)
	}
	return c.cut && s.Offset < c.size
}
