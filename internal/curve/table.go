package curve

import (
	"math"
	"slices"
)

// table gathers lines into curves. It only appends to their slices or replaces them, so a copy of a Curve stays as it was.
type table struct {
	columns map[string]*column
	recent  []*column // by place in the last line, which the next is likely to repeat
	points  int
	partial bool
}

type column struct {
	Curve
	name    string
	axis    int // its place in axes, or -1
	reports int
	attempt int // of the last report that had a step
}

func (t *table) add(l *line, attempt int) {
	steps := [len(axes)]float64{math.NaN(), math.NaN(), math.NaN()}
	for i, m := range l.members {
		if i == len(t.recent) {
			t.recent = append(t.recent, nil)
		}
		if !m.isNumber {
			t.recent[i] = nil
			continue
		}
		if t.recent[i] == nil || t.recent[i].name != string(l.name(m)) {
			t.recent[i] = t.column(l.name(m))
		}
		if c := t.recent[i]; c != nil && c.axis >= 0 {
			steps[c.axis] = m.value
		}
	}
	for i, m := range l.members {
		if c := t.recent[i]; c != nil && c.axis < 0 {
			c.report(&steps, m.value, attempt)
			t.points++
		}
	}
	if t.points > MaxPoints {
		t.shrink()
	}
}

// column returns nil for a name beyond the limits.
func (t *table) column(name []byte) *column {
	if t.columns == nil {
		t.columns = map[string]*column{}
		for i, axis := range axes {
			t.columns[axis] = &column{name: axis, axis: i}
		}
	}
	if c, found := t.columns[string(name)]; found {
		return c
	}
	if len(t.columns) >= MaxNames+len(axes) || len(name) > MaxNameSize {
		t.partial = true
		return nil
	}
	c := &column{name: string(name), axis: -1}
	t.columns[c.name] = c
	return c
}

// shrink spares the short curves, which together hold at most a quarter of MaxPoints.
func (t *table) shrink() {
	t.points = 0
	for _, c := range t.columns {
		if len(c.X) > MaxPoints/MaxNames/4 {
			c.Curve = shrunk(c.Curve)
		}
		t.points += len(c.X)
	}
}

// size is about how many bytes it holds.
func (t *table) size() (bytes int) {
	for _, c := range t.columns {
		bytes += 8*(cap(c.X)+cap(c.Y)) + len(c.name) + 256
	}
	return bytes + 8*cap(t.recent)
}

// report adds a value. steps has what its line says of each of axes, or NaN.
func (c *column) report(steps *[len(axes)]float64, value float64, attempt int) {
	if c.reports == 0 {
		if i := slices.IndexFunc(steps[:], func(step float64) bool { return !math.IsNaN(step) }); i >= 0 {
			c.Axis = axes[i]
		}
	}
	c.reports++
	x := float64(c.reports)
	if c.Axis != "" {
		step := steps[slices.Index(axes[:], c.Axis)]
		x = c.stepOrCount(step, attempt)
		if !math.IsNaN(step) {
			c.attempt = attempt
		}
	}
	c.add(x, value)
}

// stepOrCount places a report on the curve's axis, or gives that axis up if it does not order the reports.
func (c *column) stepOrCount(step float64, attempt int) float64 {
	if len(c.X) == 0 {
		return step
	}
	last := c.X[len(c.X)-1]
	switch {
	case math.IsNaN(step): // such as a summary at the end
		return last
	case attempt != c.attempt, step > last, step == last && c.Axis != "epoch":
		return step
	}
	counts := make([]float64, len(c.X), cap(c.X))
	for i := range counts {
		counts[i] = math.Round(float64(i+1) * float64(c.reports-1) / float64(len(counts))) // i+1, unless it has been shrunk
	}
	c.X, c.Axis = counts, ""
	return float64(c.reports)
}
