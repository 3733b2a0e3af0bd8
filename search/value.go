package search

import (
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
)

// A value has three forms. Its text is what a trial gets. Its code is an int64: the index of a choice, the whole
// number itself, or a float's position among all floats, so that every range can be counted through in the same way.
// Its unit says where it lies in the range, from 0 to 1.

// floatCode keeps the order of floats, and gives both zeros one code.
func floatCode(x float64) int64 {
	code := int64(math.Float64bits(math.Abs(x)))
	if x < 0 {
		return -code
	}
	return code
}

func (r Range) number(code int64) float64 {
	switch {
	case !r.isFloat():
		return float64(code)
	case code < 0:
		return -math.Float64frombits(uint64(-code))
	}
	return math.Float64frombits(uint64(code))
}

// span is the number of values less one, which fits even for the whole of int64.
func (r Range) span() uint64 { return uint64(r.high - r.low) }

func (r Range) format(code int64) string {
	switch r.kind {
	case kindChoice:
		return r.choices[code]
	case kindInt:
		return strconv.FormatInt(code, 10)
	}
	x := r.number(code)
	if size := math.Abs(x); size != 0 && (size < 1e-4 || size >= 1e15) {
		return strconv.FormatFloat(x, 'e', -1, 64)
	}
	return strconv.FormatFloat(x, 'f', -1, 64)
}

// parse reads a value of the range, however it is spelt: "1e-3" is "0.001", and "8.0" is "8".
func (r Range) parse(text string) (code int64, ok bool) {
	if r.kind == kindChoice {
		code = int64(slices.Index(r.choices, text))
		return code, code >= 0
	}
	if r.kind == kindInt {
		if n, err := strconv.ParseInt(text, 10, 64); err == nil {
			return n, r.low <= n && n <= r.high
		}
	}
	x, err := strconv.ParseFloat(text, 64)
	switch {
	case err != nil:
		return 0, false
	case r.isFloat():
		code = floatCode(x)
	case x == math.Trunc(x) && math.Abs(x) < 1<<53:
		code = int64(x)
	default:
		return 0, false
	}
	return code, r.low <= code && code <= r.high
}

// scaled is the number on the scale where the range is uniform. It is halved so that a difference cannot overflow.
func (r Range) scaled(code int64) float64 {
	if r.kind == kindLog {
		return math.Log(r.number(code))
	}
	return r.number(code) / 2
}

func (r Range) unit(code int64) float64 {
	if r.isFloat() {
		if width := r.scaled(r.high) - r.scaled(r.low); width > 0 {
			return (r.scaled(code) - r.scaled(r.low)) / width
		}
	}
	return float64(uint64(code-r.low)) / max(1, float64(r.span()))
}

// at is the inverse of unit. It rounds a float as a person would, but for extra more digits.
func (r Range) at(unit float64, extra int) int64 {
	if unit <= 0 {
		return r.low
	}
	if !r.isFloat() {
		if offset := math.Round(unit * float64(r.span())); offset < float64(r.span()) {
			return r.low + int64(uint64(offset))
		}
		return r.high
	}
	if unit >= 1 {
		return r.high
	}
	x := (1-unit)*r.scaled(r.low) + unit*r.scaled(r.high)
	if r.kind == kindLog {
		x = math.Exp(x)
	} else {
		x *= 2
	}
	// The only error is an overflow, which the bounds below undo.
	x, _ = strconv.ParseFloat(strconv.FormatFloat(x, 'e', r.digits()+extra-1, 64), 64)
	return min(max(floatCode(x), r.low), r.high)
}

// digits is how many significant digits tell at least a hundred values of a float range apart.
func (r Range) digits() int {
	low, high := r.number(r.low), r.number(r.high)
	narrowness := max(-low, high) / (high - low)
	if !(narrowness >= 100) {
		return 4
	}
	return 3 + int(min(math.Log10(narrowness), 14))
}

// draw picks a value uniformly. extra is as for at.
func (r Range) draw(rng *rand.Rand, extra int) int64 {
	switch {
	case r.isFloat():
		return r.at(rng.Float64(), extra)
	case r.span() == math.MaxUint64:
		return int64(rng.Uint64())
	}
	return r.low + int64(rng.Uint64N(r.span()+1))
}
