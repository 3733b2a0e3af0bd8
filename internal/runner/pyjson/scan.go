package pyjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxObjectSize = 4 << 20
	spaces        = " \t\r\n"
)

// scanner finds objects in a stream. It tries each "{" that is not in an object which it has found.
// A try ends at MaxDepth, so only so many can pass over one byte, and the time is linear.
type scanner struct {
	window  bytes.Buffer // what is not yet passed
	compact bytes.Buffer

	broken    bool // a try has failed since the last object
	inArray   bool // the objects since then are in one of its arrays
	last      byte // the last that was passed, other than spaces
	lineStart bool

	quick func(text []byte) (size int)
	found func(object []byte)
	// passing, if set, gets all the text in order: an object right after found has had it, or else any other bytes.
	passing func(text []byte)

	passed  int64
	settled int64 // no text that is added can change what was found before here, and no state lasts past it
	doubt   bool  // a try has run out of text
	beyond  bool  // an object was found past settled
}

// Scan calls found with each object, which is compact and only valid during that call.
func Scan(file io.Reader, found func(object []byte)) error {
	s := scanner{found: found}
	return s.scan(transform.NewReader(file, unicode.BOMOverride(transform.Nop)))
}

// ScanPart is Scan for a file that grows, from 0 or where the last call said, up to size.
//
// Each text that may begin with an object goes first to quick. If that returns a size, it has
// taken an object which it knows to be valid and within MaxDepth, and found is not called.
//
// next is negative if more text could undo what was found, so that the file must then be read anew.
func ScanPart(file io.ReaderAt, from, size int64, quick func(text []byte) (size int), found func(object []byte)) (next int64, _ error) {
	s := scanner{quick: quick, found: found}
	text := io.NewSectionReader(file, from, size-from)
	if hasMark(file) { // then the text's offsets are not the file's
		return -1, s.scan(transform.NewReader(text, unicode.BOMOverride(transform.Nop)))
	}
	s.window.Grow(int(min(text.Size(), 4*maxObjectSize)) + bytes.MinRead)
	if err := s.scan(text); err != nil || s.beyond {
		return -1, err
	}
	return from + s.settled, nil
}

// hasMark reports whether a file may begin with a byte order mark.
func hasMark(file io.ReaderAt) bool {
	var first [1]byte
	_, _ = file.ReadAt(first[:], 0) // a failure shows when the rest is read
	return first[0] >= 0xEF
}

func (s *scanner) scan(text io.Reader) error {
	for ended := false; !ended || s.window.Len() > 0; {
		if ended || s.window.Len() > maxObjectSize {
			s.step()
			continue
		}
		_, err := io.CopyN(&s.window, text, maxObjectSize)
		if ended = errors.Is(err, io.EOF); err != nil && !ended {
			return err
		}
	}
	return nil
}

// step passes an object or else one byte.
func (s *scanner) step() {
	text, size := s.window.Bytes(), 1
	switch text[0] {
	case ']':
		s.inArray = false
	case '{':
		size = s.try(text)
	}
	if s.passing != nil {
		s.passing(text[:size])
	}
	end := text[size-1]
	s.lineStart = end == '\n'
	if !s.lineStart && strings.IndexByte(spaces, end) < 0 {
		s.last = end
	}
	s.window.Next(size)
	s.passed += int64(size)
}

// try reports the object that text begins with, if there is one, and returns how much to pass.
func (s *scanner) try(text []byte) (size int) {
	s.broken = s.broken && !s.lineStart
	s.inArray = s.broken && (s.inArray || s.last == '[')
	within := text[:min(len(text), maxObjectSize)]
	if s.quick != nil && !s.broken {
		size = s.quick(within)
	}
	if size == 0 {
		object, cut := balanced(within)
		s.doubt = s.doubt || cut && len(within) < maxObjectSize
		if !s.parse(object) {
			s.broken = true
			return 1
		}
		if size = len(object); s.broken && s.inBroken(text[size:]) {
			return size
		}
		s.found(s.compact.Bytes())
	}
	s.beyond, s.broken = s.doubt || s.broken, false
	if !s.beyond {
		s.settled = s.passed + int64(size)
	}
	return size
}

func (s *scanner) parse(object []byte) bool {
	s.compact.Reset()
	return object != nil && (json.Compact(&s.compact, object) == nil || json.Compact(&s.compact, mend(object)) == nil)
}

// inBroken tells a part of a broken object from one that was written after it, by what stands around it.
func (s *scanner) inBroken(after []byte) bool {
	if s.compact.Len() == len("{}") {
		return true // it may be in a string
	}
	if s.last != ':' && s.last != '[' && s.last != ',' {
		return false
	}
	next := bytes.TrimLeft(after, spaces)
	switch {
	case len(next) == 0:
		return len(after) == 0
	case next[0] == ',':
		return s.inArray || !bytes.HasPrefix(bytes.TrimLeft(next[1:], spaces), []byte("{"))
	}
	return next[0] == '}' || next[0] == ']'
}

// balanced returns text up to the bracket that closes its first one, or nil. cut says that more text might close it.
func balanced(text []byte) (_ []byte, cut bool) {
	depth := 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			quote := i
			if i = closingQuote(text, i); i == len(text) {
				return nil, bytes.IndexByte(text[quote:], '\n') < 0
			}
		case '\\':
			return nil, false
		case '{', '[':
			// Giving up where no value can start spares a cut object the search through all that follows.
			before := bytes.TrimRight(text[:i], spaces)
			if depth++; depth > MaxDepth || i > 0 && strings.IndexByte(":[,", before[len(before)-1]) < 0 {
				return nil, false
			}
		case '}', ']':
			if depth--; depth == 0 {
				return text[:i+1], false
			}
		}
	}
	return nil, true
}
