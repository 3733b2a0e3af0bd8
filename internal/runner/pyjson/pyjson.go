// Package pyjson reads JSON as Python writes it.
package pyjson

import (
	"bytes"
	"encoding/json"

	"github.com/gpudev-go/gpudev/internal/base/human"
)

// MaxDepth is how deep arrays and objects may nest. Printing with indentation takes room by its square.
const MaxDepth = 100

var nonFinite = [][]byte{[]byte("NaN"), []byte("-Infinity"), []byte("Infinity")}

// Value returns a file as compact, valid JSON. NaN and the infinities become null, and an array or object
// below MaxDepth becomes a string. Text that is not JSON becomes a string too, and none at all is nil.
func Value(text []byte) json.RawMessage {
	text = bytes.TrimSpace(human.Decode(text))
	if len(text) == 0 {
		return nil
	}
	var value bytes.Buffer
	if json.Compact(&value, mend(text)) != nil {
		return quote(text)
	}
	return value.Bytes()
}

func quote(text []byte) []byte {
	quoted, _ := json.Marshal(string(text)) // a string always encodes
	return quoted
}

// mend replaces what is not finite, or too deep. It leaves other faults for a parser to find.
func mend(text []byte) []byte {
	out := make([]byte, 0, len(text))
	depth, copied := 0, 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			i = closingQuote(text, i)
		case '[', '{':
			if depth++; depth == MaxDepth+1 {
				out, copied = append(out, text[copied:i]...), i
			}
		case ']', '}':
			if depth--; depth == MaxDepth {
				out, copied = append(out, quote(text[copied:i+1])...), i+1
			}
		case 'N', 'I', '-':
			for _, word := range nonFinite {
				if depth <= MaxDepth && bytes.HasPrefix(text[i:], word) {
					out, copied = append(append(out, text[copied:i]...), "null"...), i+len(word)
					i = copied - 1
					break
				}
			}
		}
	}
	return append(out, text[copied:]...)
}

// closingQuote finds the end of the string that opens at start. It is len(text) if the line or the text ends first.
func closingQuote(text []byte, start int) int {
	for i := start + 1; i < len(text) && text[i] != '\n'; i++ {
		switch text[i] {
		case '\\':
			i++
		case '"':
			return i
		}
	}
	return len(text)
}
