// Package curve reads runs' metrics as curves to draw.
//
// They have the names and values of RunResult.Series, but are read from the files whole, so a
// spike of one point is there however long the run. A Cache reads only what a file has gained.
package curve

import (
	"maps"
	"slices"

	"github.com/gpudev-go/gpudev/internal/runner"
)

// Limits on one run's own metrics, and the same again on its TensorBoard scalars.
const (
	// MaxNames is how many metrics have a curve: the first to be reported.
	MaxNames = 2000
	// MaxNameSize is the longest name that has one, in bytes.
	MaxNameSize = 2048
	// MaxPoints is how many points are held. Past it, each stretch of a long curve keeps its lowest and highest.
	MaxPoints = 8 << 20
)

// axes have no curves themselves.
var axes = runner.StepNames

// IsAxis reports whether a name is one of those that X may hold, and so has no curve.
func IsAxis(name string) bool { return slices.Contains(axes[:], name) }

// Curve is one metric's values in the order of their reports. Its slices are shared, and must not be changed.
type Curve struct {
	// X is finite. It goes back only where a later attempt repeats steps.
	X []float64
	// Y is NaN for null, NaN and the infinities.
	Y []float64
	// Axis is what X holds: "step", "global_step" or "epoch". If it is "", X counts the reports from 1,
	// since the first had none of those, or within one attempt the step went back or the epoch stood still.
	Axis string
}

// Curves is all of one run's at one moment. It never changes, and the next Load returns the same one if no file has.
type Curves struct {
	// Partial says that some metrics have no curve, for MaxNames or MaxNameSize.
	Partial bool

	byName map[string]Curve
}

// Names lists the metrics, sorted.
func (c *Curves) Names() []string { return slices.Sorted(maps.Keys(c.byName)) }

// Get returns a curve, which is empty if there is none of that name.
func (c *Curves) Get(name string) Curve { return c.byName[name] }

func (c Curve) part(from, to int) Curve { return Curve{c.X[from:to:to], c.Y[from:to:to], c.Axis} }

func (c *Curve) add(x, y float64) {
	if len(c.X) == cap(c.X) { // append would copy a long curve five times over
		c.X, c.Y = slices.Grow(c.X, len(c.X)+4), slices.Grow(c.Y, len(c.Y)+4)
	}
	c.X, c.Y = append(c.X, x), append(c.Y, y)
}

// rising splits a curve wherever X goes back.
func (c Curve) rising() (parts []Curve) {
	start := 0
	for i := 1; i <= len(c.X); i++ {
		if i == len(c.X) || c.X[i] < c.X[i-1] {
			parts, start = append(parts, c.part(start, i)), i
		}
	}
	return parts
}
