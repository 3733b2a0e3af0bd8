package search

import (
	"encoding/json"
	"errors"
	"strconv"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

const rangeForms = "write log:1e-5:1e-1, uniform:0:1 or int:1:8"

// ParseRange reads a range of numbers, written as log:1e-5:1e-1, uniform:0:1 or int:1:8.
func ParseRange(text string) (Range, error) {
	refuse := func(why string) (Range, error) {
		return Range{}, errs.Invalid("range %q: %s", text, why).Hint(rangeForms)
	}
	fields := strings.Split(text, ":")
	if len(fields) != 3 {
		return refuse("it needs a kind, a low bound and a high bound")
	}
	var r Range
	switch k := kind(fields[0]); k {
	case kindInt:
		low, lowErr := strconv.Atoi(fields[1])
		high, highErr := strconv.Atoi(fields[2])
		if errors.Join(lowErr, highErr) != nil {
			return refuse("the bounds must be whole numbers that fit an int")
		}
		r = Int(low, high)
	case kindUniform, kindLog:
		low, lowErr := strconv.ParseFloat(fields[1], 64)
		high, highErr := strconv.ParseFloat(fields[2], 64)
		if errors.Join(lowErr, highErr) != nil {
			return refuse("the bounds must be finite numbers")
		}
		r = Range{kind: k, low: floatCode(low), high: floatCode(high)}
	default:
		return refuse("no kind is called " + strconv.Quote(fields[0]))
	}
	if fault := r.fault(); fault != "" {
		return refuse(fault)
	}
	return r, nil
}

// String writes a range of numbers as ParseRange reads it, and a Choice as "choice:a,b".
func (r Range) String() string {
	switch r.kind {
	case "":
		return "unset"
	case kindChoice:
		return string(r.kind) + ":" + strings.Join(r.choices, ",")
	}
	return string(r.kind) + ":" + r.format(r.low) + ":" + r.format(r.high)
}

// MarshalJSON writes a Choice as an array of its values, and another range as its String. An invalid range is an error.
func (r Range) MarshalJSON() ([]byte, error) {
	if fault := r.fault(); fault != "" {
		return nil, errs.Invalid("range %q: %s", r.String(), fault)
	}
	if r.kind == kindChoice {
		return json.Marshal(r.choices)
	}
	return json.Marshal(r.String())
}

// UnmarshalJSON reads what MarshalJSON writes.
func (r *Range) UnmarshalJSON(data []byte) (err error) {
	var choices []string
	if json.Unmarshal(data, &choices) == nil {
		*r = Choice(choices...)
		return nil
	}
	var text string
	if err := json.Unmarshal(data, &text); err != nil {
		return err
	}
	*r, err = ParseRange(text)
	return err
}
