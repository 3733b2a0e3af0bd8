package pyjson

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func objectsIn(t *testing.T, text string) (objects []string) {
	require.NoError(t, Scan(strings.NewReader(text), func(object []byte) { objects = append(objects, string(object)) }))
	return objects
}

func read(t *testing.T, limit int64, texts ...string) (objects []string, thinned bool) {
	dir := t.TempDir()
	paths := []string{filepath.Join(dir, "missing")}
	for i, text := range texts {
		paths = append(paths, filepath.Join(dir, fmt.Sprint(i)))
		require.NoError(t, os.WriteFile(paths[i+1], []byte(text), 0o600))
	}
	raw, thinned, err := ReadMetrics(paths, limit)
	require.NoError(t, err)
	for _, object := range raw {
		objects = append(objects, string(object))
	}
	require.LessOrEqual(t, int64(len(strings.Join(objects, ""))), limit)
	return objects, thinned
}

func TestObjectsAreFoundHoweverTheyAreParted(t *testing.T) {
	for _, text := range []string{
		`{"a":1}{"b":null}`,
		`{"a": 1}, {"b": NaN},`,
		"[\n {\n  \"a\": 1\n },\n {\n  \"b\": -Infinity\n }\n]",
		"\uFEFF{\"a\":1}\r\n\uFEFF{\"b\":null}\r\n",
		"\xff\xfe" + strings.Join(strings.Split("{\"a\":1}\r\n{\"b\":null}", ""), "\x00") + "\x00",
		"5\nit's \"text\n{'c': 1}\n{\"a\":1}\x00\x00{\"b\":null}",
	} {
		assert.Equal(t, []string{`{"a":1}`, `{"b":null}`}, objectsIn(t, text), "%q", text)
	}
}

func TestABrokenObjectGivesNoneOfItsParts(t *testing.T) {
	for _, broken := range []string{
		`{"x": oops, "eval": {"a": 2}, "list": [{"a": 3}, {"a": 4}, {"a": 5}], "text": "{}", "last": {"a": 5}}`,
		"{\n \"eval\": {\n  \"a\": 2\n },\n \"x\": oops\n}",
		strings.Repeat(`{"a":`, 3*MaxDepth) + "2" + strings.Repeat("}", 3*MaxDepth),
		`{"eval":{"a":2},"text":"` + strings.Repeat("x", maxObjectSize) + `"}`,
	} {
		assert.Equal(t, []string{`{"a":1}`}, objectsIn(t, broken+`{"a":1}`), "%.100s", broken)
	}
}

func TestAnObjectCutAnywhereLosesNoLaterOne(t *testing.T) {
	const whole = `{"loss": -1.5, "text": "a \"{b}\\", "list": [1, [2]], "eval": {"a": 2}, "z": NaN}`
	later := []string{`{"a":1}`, `{"b":{"c":2}}`, `{"d":3}`}
	for size := range len(whole) {
		cut := whole[:size]
		assert.Empty(t, objectsIn(t, strings.TrimSpace(cut)), cut)
		rests := []string{strings.Join(later, ""), strings.Join(later, "\n"), "\n" + strings.Join(later, "\n"), "\n" + strings.Join(later, ",\n")}
		if !strings.HasSuffix(cut, "[") { // there it reads as an array of objects
			rests = append(rests, strings.Join(later, ", "))
		}
		for _, rest := range rests {
			got := objectsIn(t, cut+rest)
			if strings.HasSuffix(strings.TrimRight(cut, ", "), `{"a": 2}`) {
				got = got[1:] // it reads the same as a cut after "eval":
			}
			assert.Equal(t, later, got, cut+rest)
		}
	}
}

func TestMetricsThatFitAreWholeAndNoObjectSpansFiles(t *testing.T) {
	objects, thinned := read(t, 14, `{"a": 1} {"b":`, `2} {"a": 3}`)
	assert.Equal(t, []string{`{"a":1}`, `{"a":3}`}, objects)
	assert.False(t, thinned)

	_, _, err := ReadMetrics([]string{t.TempDir()}, 1)
	assert.Error(t, err)
}

func TestThinningKeepsBothEndsAnEvenMiddleAndEveryLastValue(t *testing.T) {
	const steps, limit = 20_000, 40_000
	lastValues := map[int]string{3000: `{"warmup":2}`, 7001: `{"eval":{"loss":2}}`, 9000: `{"eval":{"acc":2}}`, 11_000: `{"warmup":"over"}`}
	var text strings.Builder
	text.WriteString(`{"warmup":1,"eval":{"loss":1,"acc":1}}`)
	for step := range steps {
		fmt.Fprintf(&text, "{\"a\":%d}\n{\"b\":%[1]d}\n%s", step, lastValues[step])
	}
	objects, thinned := read(t, limit, text.String(), `{"a":0}`)
	assert.True(t, thinned)
	assert.Greater(t, len(strings.Join(objects, "")), limit*9/10)
	assert.Equal(t, []string{`{"a":0}`, `{"b":0}`, `{"a":1}`}, objects[1:4])
	assert.Equal(t, []string{`{"a":19999}`, `{"b":19999}`, `{"a":0}`}, objects[len(objects)-3:])
	for _, object := range lastValues {
		assert.Contains(t, objects, object)
	}
	var tenths [10][2]int
	for _, object := range objects {
		var sample struct{ A, B int }
		require.NoError(t, json.Unmarshal([]byte(object), &sample))
		tenths[sample.A*10/steps][0]++
		tenths[sample.B*10/steps][1]++
	}
	for _, counts := range tenths[1:9] {
		assert.InDelta(t, tenths[5][0], counts[0], 10)
		assert.InDelta(t, tenths[5][0], counts[1], 10)
	}
}

func TestAFloodOfKeysStillFitsAndSparesARepeatedOne(t *testing.T) {
	var text strings.Builder
	for step := range 5000 {
		fmt.Fprintf(&text, `{"loss_%d":1}`, step)
		if step == 1000 {
			text.WriteString(`{"eval":1}{"eval":2}`)
		}
	}
	objects, _ := read(t, 2000, text.String())
	assert.Subset(t, objects, []string{`{"loss_0":1}`, `{"eval":2}`, `{"loss_4999":1}`})
}

func TestLastLinesAreTheLastObjectsWhereverTheFileEnds(t *testing.T) {
	const text = "text\n{\"a\": 1}\n{\"b\": NaN}\r\n{\"c\": [\n{\"d\": 1}\n]}\n{\"e\":\n{\"f\": 1}\n  {\"g\": 1}\n{\"h\": 1} {\"i\": 1}\n\n{\"j\": 1}\n"
	path := filepath.Join(t.TempDir(), "metrics")
	most := 0
	for size := range len(text) + 1 {
		require.NoError(t, os.WriteFile(path, []byte(text[:size]), 0o600))
		all, count := objectsIn(t, text[:size]), 0
		for object := range LastLines(path) {
			count++
			assert.Equal(t, all[len(all)-count], string(object), text[:size])
		}
		most = max(most, count)
	}
	assert.Equal(t, 2, most)
}
