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
}

// Scan calls found with each object, which is compact and only valid during that call.
func Scan(file io.Reader, found func(object []byte)) error {
	text := transform.NewReader(file, unicode.BOMOverride(transform.Nop))
	var s scanner
	for ended := false; !ended || s.window.Len() > 0; {
		if !ended && s.window.Len() <= maxObjectSize {
			_, err := io.CopyN(&s.window, text, maxObjectSize)
			if ended = errors.Is(err, io.EOF); err != nil && !ended {
				return err
			}
		} else if s.step() {
			found(s.compact.Bytes())
		}
	}
	return nil
}

// step passes an object or else one byte, and reports whether compact holds a new object.
func (s *scanner) step() (found bool) {
	text, size := s.window.Bytes(), 1
	switch text[0] {
	case ']':
		s.inArray = false
	case '{':
		s.broken = s.broken && !s.lineStart
		s.inArray = s.broken && (s.inArray || s.last == '[')
		if object := balanced(text[:min(len(text), maxObjectSize)]); s.parse(object) {
			size = len(object)
			found = !s.broken || !s.inBroken(text[size:])
		}
		s.broken = !found
	}
	end := text[size-1]
	if s.lineStart = end == '\n'; strings.IndexByte(spaces, end) < 0 {
		s.last = end
	}
	s.window.Next(size)
	return found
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

// balanced returns text up to the bracket that closes its first one, or nil.
func balanced(text []byte) []byte {
	depth := 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			i = closingQuote(text, i)
		case '\\':
			return nil
		case '{', '[':
			// Giving up where no value can start spares a cut object the search through all that follows.
			before := bytes.TrimRight(text[:i], spaces)
			if depth++; depth > MaxDepth || i > 0 && strings.IndexByte(":[,", before[len(before)-1]) < 0 {
				return nil
			}
		case '}', ']':
			if depth--; depth == 0 {
				return text[:i+1]
			}
		}
	}
	return nil
}
