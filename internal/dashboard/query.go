package dashboard

import (
	"cmp"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// query reads a request's parameters, and keeps the first fault in them.
type query struct {
	values url.Values
	fault  error
}

func (q *query) refuse(name, wanted string) {
	q.fault = cmp.Or[error](q.fault, errs.Invalid("%s is %.40q", name, q.param(name)).Hint("give %s", wanted))
}

func (q *query) param(name string) string { return q.values.Get(name) }

// items splits a parameter at its commas.
func (q *query) items(name string) []string {
	return strings.FieldsFunc(q.param(name), func(r rune) bool { return r == ',' })
}

// count lowers a number that is over most.
func (q *query) count(name string, absent, most int64) int64 {
	if q.param(name) == "" {
		return absent
	}
	n, err := strconv.ParseInt(q.param(name), 10, 64)
	if err != nil || n < 0 {
		q.refuse(name, "a whole number from 0")
		return absent
	}
	return min(n, most)
}

// bound is NaN if it is absent.
func (q *query) bound(name string) float64 {
	value, err := strconv.ParseFloat(cmp.Or(q.param(name), "NaN"), 64)
	if err != nil {
		q.refuse(name, "a number")
		return math.NaN()
	}
	return value
}

// choice is "" if it is absent.
func (q *query) choice(name string, choices ...string) string {
	if value := q.param(name); value == "" || slices.Contains(choices, value) {
		return value
	}
	q.refuse(name, "one of "+strings.Join(choices, ", "))
	return ""
}
