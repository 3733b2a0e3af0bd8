// Package mask overwrites secrets in a stream with asterisks. The length stays, so offsets into it hold.
package mask

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf16"
)

// Patterns are the texts to hide.
type Patterns [][]byte

// distinct is the length from which a text is unlikely to be there by chance.
const distinct = 6

// ForText covers each value, also as JSON writes it, and each line of one that has several.
func ForText(values []string) (patterns Patterns) {
	for _, value := range values {
		value = strings.TrimSpace(value)
		escaped := jsonEscapes.Replace(value)
		forms := []string{value, escaped, asASCII(escaped)}
		for line := range strings.Lines(value) {
			// The short ones are brackets and the like.
			if line = strings.TrimSpace(line); len(line) >= 2*distinct {
				forms = append(forms, line)
			}
		}
		slices.Sort(forms)
		for _, form := range slices.Compact(forms) {
			if form != "" {
				patterns = append(patterns, []byte(form))
			}
		}
	}
	return patterns
}

var jsonEscapes = strings.NewReplacer(`"`, `\"`, `\`, `\\`, "\n", `\n`, "\r", `\r`, "\t", `\t`)

// asASCII escapes as Python's json does.
func asASCII(text string) string {
	var ascii []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		if unit < ' ' || unit > '~' {
			ascii = fmt.Appendf(ascii, `\u%04x`, unit)
		} else {
			ascii = append(ascii, byte(unit))
		}
	}
	return string(ascii)
}

// ForJSON is ForText without what could be part of a number or a name, since masking that would change a result.
func ForJSON(values []string) Patterns {
	return slices.DeleteFunc(ForText(values), func(pattern []byte) bool {
		return len(pattern) < distinct || len(bytes.Trim(pattern, "0123456789.eE+-")) == 0
	})
}

// Apply returns a masked copy of a whole text.
func (p Patterns) Apply(text []byte) []byte {
	masked := bytes.Clone(text)
	p.hide(text, masked)
	return masked
}

func (p Patterns) hide(text, masked []byte) {
	for _, pattern := range p {
		for from, hidden := 0, 0; ; from++ {
			at := bytes.Index(text[from:], pattern)
			if at < 0 {
				break
			}
			from += at
			for hidden = max(hidden, from); hidden < from+len(pattern); hidden++ {
				masked[hidden] = '*'
			}
		}
	}
}

// undecided is where the longest end of text starts that may yet become a pattern.
func (p Patterns) undecided(text []byte) int {
	start := len(text)
	for _, pattern := range p {
		for at := max(len(text)-len(pattern)+1, 0); at < start; at++ {
			if text[at] == pattern[0] && bytes.HasPrefix(pattern, text[at:]) {
				start = at
			}
		}
	}
	return start
}

// Writer holds back what may be the start of a secret until more has come.
type Writer struct {
	Patterns Patterns
	To       io.Writer

	held, masked []byte
}

func (w *Writer) Write(data []byte) (int, error) {
	if len(w.Patterns) == 0 {
		return w.To.Write(data)
	}
	w.held, w.masked = append(w.held, data...), append(w.masked, data...)
	w.Patterns.hide(w.held, w.masked)
	return len(data), w.pass(w.Patterns.undecided(w.held))
}

// Flush is for the end of the stream.
func (w *Writer) Flush() error { return w.pass(len(w.held)) }

func (w *Writer) pass(n int) error {
	if n == 0 {
		return nil
	}
	_, err := w.To.Write(w.masked[:n])
	w.held, w.masked = slices.Delete(w.held, 0, n), slices.Delete(w.masked, 0, n)
	return err
}
