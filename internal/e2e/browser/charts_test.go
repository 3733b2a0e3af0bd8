//go:build linux || darwin

package browser

import (
	"context"
	"testing"

	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/testkit/browser"
)

// blank is an address whose view never changes, for tests that draw a part of the page themselves.
const blank = "#/nowhere"

func TestAChartDrawsAwkwardValuesWithinItsAxes(t *testing.T) {
	t.Parallel()
	p := newSite(t).open(t, blank)
	for _, c := range []struct {
		name, values string
		log          bool
		points       float64
		last, note   string
	}{
		{name: "one point", values: "[5]", points: 1, last: "5"},
		{name: "zeros", values: "[0, 0]", points: 2, last: "0"},
		{name: "a constant", values: "[3, 3]", log: true, points: 2, last: "3"},
		{name: "a rounding error", values: "[0.3, 0.30000000000000004]", points: 2, last: "0.3"},
		{name: "gaps", values: "[1, null, 2, null, 3, 4, null]", points: 4, last: "4"},
		{name: "tiny", values: "[1e-300, 3e-300]", points: 2, last: "3e-300"},
		{name: "all decades", values: "[1e-300, 1, 1e300]", log: true, points: 3, last: "1e300"},
		{name: "a span that overflows", values: "[-1.7e308, 1.7e308]", points: 2, last: "1.7e308"},
		{name: "not positive", values: "[1, 10, 0, -1]", log: true, points: 2, last: "10", note: "The log scale leaves out values at or below zero."},
	} {
		browser.Eval[bool](p.Tab, `import("./chart/line.js").then(({lineChart}) => {
			const name = %s, y = JSON.parse(%s), chart = lineChart({label: name, xLabel: "at"});
			document.querySelector("main").replaceChildren(chart.element);
			chart.update([{name, x: y.map((_, i) => i), y}]);
			return true;
		})`, c.name, c.values)
		if c.log {
			p.Click("figure button", "Log")
		}
		assert.InDelta(t, c.points, p.figure("figure", "points"), 0, c.name)
		assert.Equal(t, c.note, p.Text(".chart-note"), c.name)
		assert.GreaterOrEqual(t, p.count(".chart-tick-y"), 2, c.name)
		assert.True(t, browser.Eval[bool](p.Tab, `[...document.querySelectorAll(".chart-marks path:not([d=''])")].every(path => {
			const box = path.getBBox();
			return box.y > 0 && box.y + box.height < document.querySelector(".chart-baseline").y1.baseVal.value + 1;
		})`), c.name)

		browser.Eval[bool](p.Tab, `(document.querySelector(".chart-plot").focus(), true)`)
		p.Press(kb.End)
		p.AwaitText(".chart-readout", c.name+" "+c.last+" at")
	}
}

func TestAPagedTableSortsAllItsRows(t *testing.T) {
	t.Parallel()
	p := newSite(t).open(t, blank)
	browser.Eval[bool](p.Tab, `import("./paged.js").then(({pagedTable}) => {
		const list = pagedTable({label: "Numbers", noun: "number", pageSize: 3, key: String, sort: "n"});
		document.querySelector("main").replaceChildren(...list.elements);
		list.update(Array.from({length: 1000}, (_, n) => n), [{id: "n", label: "N", value: Number, cell: String}]);
		return true;
	})`)
	p.Click("main button", "Next")
	p.awaitColumn("Numbers", "n", "3 4 5")
	p.AwaitText(".pager", "4–6 of 1,000 numbers")
	p.Click("th button", "N")
	p.awaitColumn("Numbers", "n", "999 998 997")
}

func TestASweepIsStoppedFromItsView(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	p := s.open(t, "#/sweeps")
	require.NoError(t, s.worker.SetLimits(t.Context(), gpudev.Limits{Day: 500}))
	wait := inBackground(t, func(ctx context.Context) ([]gpudev.RunResult, error) {
		return s.worker.Sweep(ctx, gpudev.SweepSpec{
			Name: "endless", Parallel: 1,
			Run:    gpudev.RunSpec{Command: `echo '{"loss": 1}' >>"$GPUDEV_METRICS"; sleep 3600`},
			Trials: []gpudev.Trial{{Name: "first"}, {Name: "second"}},
		})
	})
	p.Click("main a", "endless")
	p.Show(chart("loss")+`[data-points="1"]`, "")
	p.Click("main button", "Stop endless")
	p.Click("dialog button", "Stop sweep")
	_, err := wait()
	require.Error(t, err)
	p.AwaitText(".heading .badge", "stopped")
	p.awaitColumn("Trials", "name", "first")

	p.visit("#/usage?days=7", "Usage")
	p.AwaitText(chart("Spend by day")+`[data-points="7"] .chart-rule`, "Limit $500.00 a day")
	p.awaitColumn("Spend by sweep", "name", "endless")
}
