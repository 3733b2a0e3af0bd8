package dashboard

import (
	"math"
	"strconv"
)

// Number is a metric's value. JSON has no others, so it writes "NaN", "Infinity" and "-Infinity" as strings, which JavaScript's Number reads.
type Number float64

// MarshalJSON implements json.Marshaler.
func (n Number) MarshalJSON() ([]byte, error) {
	switch value := float64(n); {
	case math.IsNaN(value):
		return []byte(`"NaN"`), nil
	case math.IsInf(value, 1):
		return []byte(`"Infinity"`), nil
	case math.IsInf(value, -1):
		return []byte(`"-Infinity"`), nil
	default:
		return strconv.AppendFloat(nil, value, 'g', -1, 64), nil
	}
}

// Floats is one coordinate of a curve. What is not finite is written as null.
type Floats []float64

// MarshalJSON implements json.Marshaler.
func (f Floats) MarshalJSON() ([]byte, error) {
	text := append(make([]byte, 0, 2+12*len(f)), '[')
	for i, value := range f {
		if i > 0 {
			text = append(text, ',')
		}
		if finite(value) {
			text = strconv.AppendFloat(text, value, 'g', -1, 64)
		} else {
			text = append(text, "null"...)
		}
	}
	return append(text, ']'), nil
}

func finite(value float64) bool { return !math.IsNaN(value) && !math.IsInf(value, 0) }
