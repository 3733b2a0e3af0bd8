// Package pyjson reads JSON as Python writes it.
package pyjson

import (
	"bytes"
	"encoding/json"

	"github.com/gpudev-go/gpudev/internal/base/human"
)

var nonFinite = [][]byte{[]byte("NaN"), []byte("-Infinity"), []byte("Infinity")}

// Mend returns text as compact, valid JSON, with null for NaN and the infinities.
func Mend(text []byte) (mended json.RawMessage, ok bool) {
	text = trim(text)
	var out bytes.Buffer
	if json.Compact(&out, text) == nil {
		return out.Bytes(), true
	}
	out.Reset()
	if json.Compact(&out, nullify(text)) == nil {
		return out.Bytes(), true
	}
	return nil, false
}

func trim(text []byte) []byte { return bytes.TrimSpace(human.Decode(text)) }

func nullify(text []byte) []byte {
	out := make([]byte, 0, len(text))
	inString := false
	for len(text) > 0 {
		size := 1
		switch {
		case inString && text[0] == '\\':
			size = min(2, len(text))
		case text[0] == '"':
			inString = !inString
		case !inString:
			if word := nonFinitePrefix(text); word > 0 {
				out, text = append(out, "null"...), text[word:]
				continue
			}
		}
		out, text = append(out, text[:size]...), text[size:]
	}
	return out
}

func nonFinitePrefix(text []byte) int {
	for _, word := range nonFinite {
		if bytes.HasPrefix(text, word) {
			return len(word)
		}
	}
	return 0
}

// Value is Mend for a whole file. Text that is not JSON becomes a JSON string, and none at all is nil.
func Value(text []byte) json.RawMessage {
	if value, ok := Mend(text); ok || len(trim(text)) == 0 {
		return value
	}
	quoted, _ := json.Marshal(string(trim(text))) // a string always encodes
	return quoted
}

// Lines returns the lines of text that are JSON objects.
func Lines(text []byte) []json.RawMessage {
	var objects []json.RawMessage
	for line := range bytes.Lines(text) {
		if object, ok := Mend(line); ok && object[0] == '{' {
			objects = append(objects, object)
		}
	}
	return objects
}
