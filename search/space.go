package search

import (
	"maps"
	"math"
	"slices"
	"unicode/utf8"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// Space gives the range of each parameter, by its name.
type Space map[string]Range

// Range is the set of values that a parameter may take. The zero Range is invalid.
type Range struct {
	kind      kind
	low, high int64    // the codes of the first and the last value
	choices   []string // by code
}

type kind string

// These words are stored in recipes.
const (
	kindChoice  kind = "choice"
	kindInt     kind = "int"
	kindUniform kind = "uniform"
	kindLog     kind = "log"
)

// Choice is one of the values. Their order means nothing: use Int for values that have one.
func Choice(values ...string) Range {
	return Range{kind: kindChoice, high: int64(len(values)) - 1, choices: slices.Clone(values)}
}

// Int is a whole number from low to high, both included.
func Int(low, high int) Range {
	return Range{kind: kindInt, low: int64(low), high: int64(high)}
}

// Uniform is a number from low to high. It is proposed with four significant digits, or more if the range is too
// narrow or too crowded for that.
func Uniform(low, high float64) Range {
	return Range{kind: kindUniform, low: floatCode(low), high: floatCode(high)}
}

// LogUniform is Uniform on a logarithmic scale, as suits a learning rate. low must be above 0.
func LogUniform(low, high float64) Range {
	return Range{kind: kindLog, low: floatCode(low), high: floatCode(high)}
}

// Validate returns an error that names the first parameter with an invalid range.
// A sampler over an invalid space proposes nothing.
func (s Space) Validate() error {
	if len(s) == 0 {
		return errs.Invalid("the search space has no parameters")
	}
	for _, name := range slices.Sorted(maps.Keys(s)) {
		if name == "" || !utf8.ValidString(name) {
			return errs.Invalid("parameter %q: a name must be UTF-8 text, and not empty", name)
		}
		if fault := s[name].fault(); fault != "" {
			return errs.Invalid("parameter %q: %s", name, fault)
		}
	}
	return nil
}

// fault says what makes the range invalid, or is "".
func (r Range) fault() string {
	switch {
	case r.kind == "":
		return "the range is not set; make it with Choice, Int, Uniform or LogUniform"
	case r.kind == kindChoice:
		return choiceFault(r.choices)
	case r.isFloat() && (!finite(r.number(r.low)) || !finite(r.number(r.high))):
		return "the bounds must be finite numbers"
	case r.low > r.high:
		return "the low bound, " + r.format(r.low) + ", is above the high one, " + r.format(r.high)
	case r.kind == kindLog && r.number(r.low) <= 0:
		return "a logarithmic range must start above 0"
	}
	return ""
}

func choiceFault(choices []string) string {
	if len(choices) == 0 {
		return "there is nothing to choose from"
	}
	seen := make(map[string]bool, len(choices))
	for _, choice := range choices {
		if seen[choice] {
			return errs.Sprintf("the choice %q is given twice", choice).String()
		}
		// JSON would store other bytes, and a resumed sweep would propose those.
		if !utf8.ValidString(choice) {
			return errs.Sprintf("the choice %q is not UTF-8 text", choice).String()
		}
		seen[choice] = true
	}
	return ""
}

func (r Range) isFloat() bool { return r.kind == kindUniform || r.kind == kindLog }

func finite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }
