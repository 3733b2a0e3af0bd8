package runner

import (
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strconv"
)

// Metric returns the number of this name in Value, else its last one in Metrics.
func (r Result) Metric(name string) (value float64, found bool) {
	if value, found := r.valueNumbers()[name]; found {
		return value, true
	}
	for _, sample := range slices.Backward(r.Metrics) {
		if value, found := numbers(sample)[name]; found {
			return value, true
		}
	}
	return 0, false
}

// Series returns the numbers in Metrics, in order, by name. Null is NaN.
func (r Result) Series() map[string][]float64 {
	series := map[string][]float64{}
	for _, sample := range r.Metrics {
		for name, value := range numbers(sample) {
			series[name] = append(series[name], value)
		}
	}
	return series
}

// FinalMetrics holds what Metric returns, for every name.
func (r Result) FinalMetrics() map[string]float64 {
	final := map[string]float64{}
	for _, sample := range r.Metrics {
		maps.Copy(final, numbers(sample))
	}
	maps.Copy(final, r.valueNumbers())
	return final
}

func (r Result) valueNumbers() map[string]float64 {
	if value, ok := number(r.Value); ok {
		return map[string]float64{"value": value}
	}
	return numbers(r.Value)
}

// numbers returns the members of a JSON object that are numbers or null.
func numbers(object json.RawMessage) map[string]float64 {
	var members map[string]json.RawMessage
	_ = json.Unmarshal(object, &members) // anything else has none
	found := make(map[string]float64, len(members))
	for name, text := range members {
		if value, ok := number(text); ok {
			found[name] = value
		}
	}
	return found
}

func number(text json.RawMessage) (float64, bool) {
	if string(text) == "null" {
		return math.NaN(), true
	}
	value, err := strconv.ParseFloat(string(text), 64)
	return value, err == nil
}
