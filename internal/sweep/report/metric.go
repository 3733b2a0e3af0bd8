package report

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// DefaultMetric ranks a sweep or an evaluation that names none.
const DefaultMetric = "loss"

// NotReported is the error for a metric that no trial or version has. It names those that they do have.
func NotReported(noun string, field errs.Name, metric string, reported map[string]float64) error {
	const listed = 30
	err := errs.OfKind(errs.ErrInvalid, "no %s reported %.80q", noun, metric)
	if len(reported) == 0 {
		return err.Hint("they reported no number at all: return one, or append it to $GPUDEV_METRICS")
	}
	names := slices.Sorted(maps.Keys(reported))
	if len(names) > listed {
		names = append(names[:listed], "and "+strconv.Itoa(len(names)-listed)+" more")
	}
	return err.Hint("they reported %.2000s, of which %s can name one", strings.Join(names, ", "), field)
}
