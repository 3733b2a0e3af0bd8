package curve

import (
	"bytes"
	"encoding/json"
	"hash/maphash"
	"maps"
	"math"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/gpudev-go/gpudev/internal/runner"
)

// maxDepth is how deep a line may nest before it is left to the general reader.
const maxDepth = 16

// line is the members of one object, under their whole names. Its parser allocates
// nothing for a usual line, where encoding/json would take twenty times as long.
type line struct {
	members []member
	names   []byte

	text []byte
	at   int

	distinct []byte // the latest names that were found to hold none twice
	hashes   []uint64
}

type member struct {
	from, to int // in names
	isNumber bool
	value    float64
}

func (l *line) name(m member) []byte { return l.names[m.from:m.to] }

// parse reads the object that text begins with, and returns its size. That is 0 if it is broken, or needs parseAny.
func (l *line) parse(text []byte) (size int) {
	l.members, l.names, l.text, l.at = l.members[:0], l.names[:0], text, 0
	ok := l.object(nil, 1) && !l.repeatsName()
	l.text = nil
	if !ok {
		return 0
	}
	return l.at
}

// parseAny reads a valid object as a run's result does, which settles what a name that occurs twice means.
func (l *line) parseAny(object []byte) {
	l.members, l.names = l.members[:0], l.names[:0]
	numbers := runner.Result{Metrics: []json.RawMessage{object}}.FinalMetrics()
	for _, name := range slices.Sorted(maps.Keys(numbers)) {
		l.members = append(l.members, member{len(l.names), len(l.names) + len(name), true, numbers[name]})
		l.names = append(l.names, name...)
	}
}

var seed = maphash.MakeSeed()

// repeatsName may say yes in error, which only costs time.
func (l *line) repeatsName() bool {
	if bytes.Equal(l.names, l.distinct) {
		return false
	}
	l.hashes = l.hashes[:0]
	for _, m := range l.members {
		l.hashes = append(l.hashes, maphash.Bytes(seed, l.name(m)))
	}
	slices.Sort(l.hashes)
	if len(slices.Compact(l.hashes)) < len(l.members) {
		return true
	}
	l.distinct = append(l.distinct[:0], l.names...)
	return false
}

// next passes spaces, and returns the byte after them, or 0.
func (l *line) next() byte {
	for ; l.at < len(l.text); l.at++ {
		if c := l.text[l.at]; c > ' ' || c != ' ' && c != '\n' && c != '\r' && c != '\t' {
			return c
		}
	}
	return 0
}

func (l *line) take(c byte) bool {
	if l.next() != c {
		return false
	}
	l.at++
	return true
}

// endOfName is in no UTF-8 text, so that equal runs of names mean equal names.
const endOfName = 0xFF

// object reads one whose members' names begin with prefix.
func (l *line) object(prefix []byte, depth int) bool {
	if l.at++; l.take('}') {
		return true
	}
	for more := true; more; more = l.take(',') {
		key, ok := l.quoted()
		if !ok || !l.take(':') || len(prefix) > MaxNameSize {
			return false
		}
		from, index := len(l.names), len(l.members)
		if depth > 1 {
			l.names = append(append(l.names, prefix...), '.')
		}
		l.names = append(append(l.names, key...), endOfName)
		l.members = append(l.members, member{from: from, to: len(l.names) - 1})
		value, isNumber, ok := l.value(l.name(l.members[index]), depth)
		if !ok {
			return false
		}
		l.members[index].value, l.members[index].isNumber = value, isNumber
	}
	return l.take('}')
}

// array passes one. The numbers in it are no metrics.
func (l *line) array(depth int) bool {
	if l.at++; l.take(']') {
		return true
	}
	members, names := len(l.members), len(l.names)
	for more := true; more; more = l.take(',') {
		if _, _, ok := l.value(nil, depth); !ok {
			return false
		}
		l.members, l.names = l.members[:members], l.names[:names]
	}
	return l.take(']')
}

func (l *line) value(name []byte, depth int) (_ float64, isNumber, ok bool) {
	switch l.next() {
	case '{':
		return 0, false, depth < maxDepth && l.object(name, depth+1)
	case '[':
		return 0, false, depth < maxDepth && l.array(depth+1)
	case '"':
		_, ok := l.quoted()
		return 0, false, ok
	case 't', 'f':
		return 0, false, l.word("true") || l.word("false")
	case 'n', 'N', 'I':
		return math.NaN(), true, l.word("null") || l.word("NaN") || l.word("Infinity")
	case '-':
		if l.word("-Infinity") {
			return math.NaN(), true, true
		}
	}
	return l.number()
}

func (l *line) word(word string) bool {
	if len(l.text)-l.at < len(word) || string(l.text[l.at:l.at+len(word)]) != word {
		return false
	}
	l.at += len(word)
	return true
}

// quoted reads a string.
func (l *line) quoted() (_ []byte, ok bool) {
	if l.next() != '"' {
		return nil, false
	}
	text, plain := l.text[l.at:], true
	for i := 1; i < len(text) && text[i] >= ' '; i++ {
		switch c := text[i]; {
		case c == '"' && plain:
			l.at += i + 1
			return text[1:i], true
		case c == '"':
			l.at += i + 1
			var decoded string
			err := json.Unmarshal(text[:i+1], &decoded)
			return []byte(decoded), err == nil
		case c == '\\':
			i, plain = i+1, false
		case c >= utf8.RuneSelf:
			plain = false
		}
	}
	return nil, false
}

// exactDigits is how long a whole number can be and still fit a float64.
const exactDigits = 15

// number reads one. As in a run's result, one that overflows is valid, and no metric.
func (l *line) number() (_ float64, isNumber, ok bool) {
	text := l.text[l.at:]
	start := skip(text, 0, '-', '-')
	end := digits(text, start)
	if end == start || text[start] == '0' && end > start+1 {
		return 0, false, false
	}
	whole := end
	if point := skip(text, end, '.', '.'); point > end {
		if end = digits(text, point); end == point {
			return 0, false, false
		}
	}
	if e := skip(text, end, 'e', 'E'); e > end {
		sign := skip(text, e, '+', '-')
		if end = digits(text, sign); end == sign {
			return 0, false, false
		}
	}
	l.at += end
	if start == 0 && end == whole && end <= exactDigits {
		var n int64
		for _, c := range text[:end] {
			n = n*10 + int64(c-'0')
		}
		return float64(n), true, true
	}
	value, err := strconv.ParseFloat(string(text[:end]), 64)
	return value, err == nil, true
}

// skip passes one of two bytes, if it is next.
func skip(text []byte, i int, one, other byte) int {
	if i < len(text) && (text[i] == one || text[i] == other) {
		return i + 1
	}
	return i
}

func digits(text []byte, i int) (end int) {
	for i < len(text) && text[i]-'0' <= 9 {
		i++
	}
	return i
}
