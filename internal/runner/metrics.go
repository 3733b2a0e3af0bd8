package runner

import (
	"bytes"
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/gpudev-go/gpudev/internal/runner/pyjson"
)

// valueName is the name of a Value that is a bare number.
const valueName = "value"

// Numeral is a JSON number as it was written, or null. It keeps digits that a float64 loses.
type Numeral string

// Float is NaN for null.
func (n Numeral) Float() float64 {
	value, err := strconv.ParseFloat(string(n), 64)
	if err != nil {
		return math.NaN()
	}
	return value
}

// Number returns one number of a JSON object, which may be as Python writes it. Dots in name lead
// into objects and arrays, but a key that holds the dots itself wins. Null is NaN.
func Number(object []byte, name string) (value float64, found bool) {
	if !mayHold(object, name) {
		return 0, false
	}
	if !json.Valid(object) {
		object = pyjson.Value(object)
	}
	return floatOf(numeralAt(object, name))
}

// Metric returns the number of this name in Value, else its last one in Metrics. Names are as for Number.
func (r Result) Metric(name string) (value float64, found bool) { return floatOf(r.Numeral(name)) }

// Numeral is Metric, as it was written.
func (r Result) Numeral(name string) (_ Numeral, found bool) {
	if n, ok := r.bareValue(); ok && name == valueName {
		return n, true
	}
	if n, found := numeralAt(r.Value, name); found {
		return n, true
	}
	for _, sample := range slices.Backward(r.Metrics) {
		if n, found := numeralAt(sample, name); found {
			return n, true
		}
	}
	return "", false
}

// Series returns the numbers in Metrics, in order, by name. Null is NaN.
func (r Result) Series() map[string][]float64 {
	series := map[string][]float64{}
	for _, sample := range r.Metrics {
		for name, n := range numerals(sample) {
			series[name] = append(series[name], n.Float())
		}
	}
	return series
}

// FinalMetrics holds what Metric returns, for every name that leads through no array.
func (r Result) FinalMetrics() map[string]float64 {
	final := map[string]float64{}
	for name, n := range r.FinalNumerals() {
		final[name] = n.Float()
	}
	return final
}

// FinalNumerals is FinalMetrics, as they were written.
func (r Result) FinalNumerals() map[string]Numeral {
	final := map[string]Numeral{}
	for _, sample := range r.Metrics {
		maps.Copy(final, numerals(sample))
	}
	maps.Copy(final, numerals(r.Value))
	if n, ok := r.bareValue(); ok {
		final[valueName] = n
	}
	return final
}

// bareValue passes over null, which is what a function without a return gives.
func (r Result) bareValue() (Numeral, bool) {
	n, ok := numeral(r.Value)
	return n, ok && n != "null"
}

func floatOf(n Numeral, found bool) (float64, bool) {
	if !found {
		return 0, false
	}
	return n.Float(), true
}

// mayHold spares most lines without the name their parsing. An escape can spell any key, and an array's indexes are not written.
func mayHold(value []byte, name string) bool {
	last := name[strings.LastIndexByte(name, '.')+1:]
	return strings.Trim(last, "0123456789") == "" || bytes.Contains(value, []byte(last+`"`)) || bytes.IndexByte(value, '\\') >= 0
}

func numeralAt(value []byte, name string) (_ Numeral, found bool) {
	if !mayHold(value, name) {
		return "", false
	}
	children := childrenOf(value)
	if n, ok := numeral(children[name]); ok {
		return n, true
	}
	for i, c := range name {
		if c != '.' || children[name[:i]] == nil {
			continue
		}
		if n, found := numeralAt(children[name[:i]], name[i+1:]); found {
			return n, true
		}
	}
	return "", false
}

// childrenOf returns an object's members, or an array's by their indexes.
func childrenOf(value []byte) map[string]json.RawMessage {
	children := map[string]json.RawMessage{}
	var items []json.RawMessage
	if json.Unmarshal(value, &children) != nil && json.Unmarshal(value, &items) == nil {
		for i, item := range items {
			children[strconv.Itoa(i)] = item
		}
	}
	return children
}

// numerals returns the numbers of an object and of those within it, by the names that numeralAt finds them under.
// It passes over arrays, of which one histogram would make a thousand metrics.
func numerals(object []byte) map[string]Numeral {
	var members map[string]json.RawMessage
	_ = json.Unmarshal(object, &members) // anything else has none
	found := make(map[string]Numeral, len(members))
	var nested []string
	for name, text := range members {
		if n, ok := numeral(text); ok {
			found[name] = n
		} else if bytes.HasPrefix(text, []byte("{")) {
			nested = append(nested, name)
		}
	}
	slices.Sort(nested)
	for _, outer := range nested {
		for inner, n := range numerals(members[outer]) {
			if name := outer + "." + inner; found[name] == "" {
				found[name] = n
			}
		}
	}
	return found
}

func numeral(text []byte) (Numeral, bool) {
	if len(text) == 0 || text[0] == '{' || text[0] == '[' || text[0] == '"' {
		return "", false
	}
	n := Numeral(text)
	return n, n == "null" || !math.IsNaN(n.Float())
}
