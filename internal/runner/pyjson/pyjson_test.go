package pyjson

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestValueReadsFilesAsProgramsWriteThem(t *testing.T) {
	for text, want := range map[string]string{
		"\uFEFF{\"a\": 1}\r\n":               `{"a":1}`,
		`[NaN, -Infinity, "NaN\\", "\"NaN"]`: `[null,null,"NaN\\","\"NaN"]`,
		"NaN is not a result\n":              `"NaN is not a result"`,
		`{"a": `:                             `"{\"a\":"`,
		" \n":                                ``,
	} {
		assert.Equal(t, want, string(Value([]byte(text))))
	}
}

func FuzzOnlyValidJSONComesOut(f *testing.F) {
	f.Add([]byte("{\"a\":NaN}\n\n5\n{\"b\":\"\\"))
	f.Fuzz(func(t *testing.T, text []byte) {
		for _, value := range append(Lines(text), Value(text)) {
			assert.True(t, value == nil || json.Valid(value))
		}
	})
}
