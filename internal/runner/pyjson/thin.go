package pyjson

import (
	"cmp"
	"hash/maphash"
	"maps"
	"math"
	"slices"
)

// survey finds the object that holds each key's last value.
type survey struct {
	seed    maphash.Seed
	holders map[uint64]holder // by the hash of the key's path
	maxKeys int64
	current holder
}

type holder struct {
	start, size int64 // in the bytes of all objects
	repeated    bool  // an earlier object has the key too
}

func newSurvey(limit int64) *survey {
	// A key takes about 64 bytes here.
	return &survey{seed: maphash.MakeSeed(), holders: map[uint64]holder{}, maxKeys: max(limit/64, 1<<16)}
}

// add takes the next object, which is compact and valid.
func (s *survey) add(object []byte) {
	s.current = holder{start: s.current.start + s.current.size, size: int64(len(object))}
	s.addMembers(object, 0, 0)
}

// addMembers notes the keys of the object at text[i], and returns the place after it.
func (s *survey) addMembers(text []byte, i int, parent uint64) int {
	for i++; text[i] != '}'; {
		if text[i] == ',' {
			i++
		}
		colon := closingQuote(text, i) + 1
		path := maphash.Comparable(s.seed, [2]uint64{parent, maphash.Bytes(s.seed, text[i:colon])})
		switch i = colon + 1; text[i] {
		case '{':
			s.note(path + 1)
			i = s.addMembers(text, i, path)
		case '"', '[', 't', 'f':
			// Apart from the key's numbers, so that a final "n/a" does not cost it the last of those.
			s.note(path + 1)
			i = valueEnd(text, i)
		default:
			s.note(path)
			i = valueEnd(text, i)
		}
	}
	return i + 1
}

func (s *survey) note(key uint64) {
	if _, known := s.holders[key]; known || int64(len(s.holders)) < s.maxKeys {
		s.holders[key] = holder{s.current.start, s.current.size, known}
	}
}

// valueEnd finds the "," or "}" after the member's value that starts at text[i].
func valueEnd(text []byte, i int) int {
	for depth := 0; depth > 0 || text[i] != ',' && text[i] != '}'; i++ {
		switch text[i] {
		case '"':
			i = closingQuote(text, i)
		case '[', '{':
			depth++
		case ']', '}':
			depth--
		}
	}
	return i
}

// sample chooses among the objects as they pass again. Of the room that the last
// values leave, a quarter goes to the first objects, a quarter to the latest, and half to the middle.
type sample struct {
	holders            map[int64]bool // by start
	headEnd, tailStart int64
	room               int64   // that is left for the middle
	rate               float64 // the share of the middle that fits
	phase              float64
	at                 int64
}

func newSample(keys *survey, total, limit int64) *sample {
	s := &sample{holders: map[int64]bool{}}
	room := max(limit, 0)
	for _, h := range slices.SortedFunc(maps.Values(keys.holders), byWorth) {
		if !s.holders[h.start] && room-h.size >= limit/8 {
			s.holders[h.start] = true
			room -= h.size
		}
	}
	s.headEnd, s.tailStart, s.room = room/4, total-room/4, room/2
	s.rate = float64(s.room) / float64(s.tailStart-s.headEnd)
	return s
}

// byWorth puts keys that were repeated first, and then the latest.
func byWorth(a, b holder) int {
	switch {
	case a.repeated == b.repeated:
		return cmp.Compare(b.start, a.start)
	case a.repeated:
		return -1
	}
	return 1
}

func (s *sample) takes(size int64) bool {
	start := s.at
	s.at += size
	if s.holders[start] || s.at <= s.headEnd || start >= s.tailStart {
		return true
	}
	// Steps of the golden ratio are even but have no period. Every second object could miss a whole series.
	_, s.phase = math.Modf(s.phase + math.Phi)
	if s.phase >= s.rate || size > s.room {
		return false
	}
	s.room -= size
	return true
}
