package pyjson

import (
	"encoding/json"
	"strings"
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

func nest(depth int, inner string) string {
	return strings.Repeat("[", depth) + inner + strings.Repeat("]", depth)
}

func TestWhatIsTooDeepBecomesAString(t *testing.T) {
	assert.Equal(t, nest(MaxDepth, `"[["`), string(Value([]byte(nest(MaxDepth, `"[["`)))))
	for _, depth := range []int{1, 20_000} {
		got := Value([]byte(`{"tree":` + nest(MaxDepth-1+depth, `"]",NaN`) + `,"loss":NaN}`))
		assert.Equal(t, `{"tree":`+nest(MaxDepth-1, `"`+nest(depth, `\"]\",NaN`)+`"`)+`,"loss":null}`, string(got))
	}
}

func FuzzOnlyValidJSONComesOut(f *testing.F) {
	f.Add([]byte("{\"a\":NaN}\n\n5\n{\"b\":\"\\"))
	f.Add([]byte(`{"a":{"b":[{},"}"],"c":{}},"d":true}{"a":{"e":1},`))
	f.Add([]byte(nest(MaxDepth+2, "NaN")))
	f.Fuzz(func(t *testing.T, text []byte) {
		value := Value(text)
		assert.True(t, value == nil || json.Valid(value))
		for _, object := range objectsIn(t, string(text)) {
			assert.True(t, json.Valid([]byte(object)))
			newSurvey(0).add([]byte(object))
		}
	})
}
