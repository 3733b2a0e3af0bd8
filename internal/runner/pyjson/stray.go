package pyjson

import (
	"bytes"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// StrayLines counts the lines in which Scan passes over more than what separates objects, and gives the number of the first.
// Unless the file is whole, its last line may still be being written, and counts only once it has its newline.
func StrayLines(file io.Reader, whole bool) (count, first int, _ error) {
	line, isObject, stray := 1, false, false
	endLine := func() {
		if stray {
			count++
		}
		if stray && first == 0 {
			first = line
		}
		stray = false
	}
	s := scanner{found: func([]byte) { isObject = true }}
	s.passing = func(text []byte) {
		stray = stray || !isObject && len(bytes.Trim(text, spaces+",[]")) > 0
		isObject = false
		if newlines := bytes.Count(text, []byte("\n")); newlines > 0 {
			endLine()
			line += newlines
		}
	}
	err := s.scan(transform.NewReader(file, unicode.BOMOverride(transform.Nop)))
	if whole {
		endLine()
	}
	return count, first, err
}
