//go:build linux || darwin

package browser

import (
	"strconv"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit/browser"
	"github.com/gpudev-go/gpudev/internal/testkit/history"
)

func TestASpikeOfOnePointInALongCurveIsDrawn(t *testing.T) {
	t.Parallel()
	browser.Need(t)
	const points = 50_000
	stateDir := t.TempDir()
	id, err := history.AddLongRun(stateDir, points)
	require.NoError(t, err)
	p, loss := siteOn(t, stateDir).open(t, "#/runs/"+id), chart("loss")
	assert.Less(t, p.figure(loss, "points"), points/10.0, "the server thins the curve")

	line := p.Show(loss+" .chart-marks .chart-line", "")
	assert.Greater(t, line.Height, p.Show(loss+" .chart-plot", "").Height/2)
	x, y := line.At(0.5, 0)
	p.Do(chromedp.MouseEvent("mouseMoved", x, y))
	p.AwaitText(loss+" .chart-readout", "long 100 ")

	// A zoom brings the points that were thinned out.
	before := p.figure(loss, "points")
	p.dragAcross(loss, 0.45, 0.55)
	p.Await(`document.querySelector(%s).dataset.points > Number(%s) / 2`, loss, strconv.Itoa(int(before)))
	assert.EqualValues(t, history.Spike, p.figure(loss, "high"))
}

// BenchmarkView times each view at 10,000 runs. A cold server has answered nothing yet.
func BenchmarkView(b *testing.B) {
	browser.Need(b)
	stateDir := b.TempDir()
	folder, err := history.Fill(stateDir, 10_000)
	require.NoError(b, err)
	other, err := history.AddLongRun(stateDir, 200)
	require.NoError(b, err)
	for _, view := range []struct{ name, address, shows string }{
		{"overview", "#/", labelled("Recent runs") + " td"},
		{"runs", "#/runs", labelled("Runs") + " td"},
		{"search", "#/runs?q=lion&sort=-spent", labelled("Runs") + " td"},
		{"run", "#/runs/" + folder.Run, chart("loss") + `[data-series="1"]`},
		{"compare", "#/compare?runs=" + folder.Run + "," + other, chart("loss") + `[data-series="2"]`},
		{"sweeps", "#/sweeps", labelled("Sweeps") + " td"},
		{"sweep-of-40", "#/sweeps/" + folder.Sweep, chart("loss") + `[data-series="40"]`},
		{"sweep-of-1000", "#/sweeps/" + folder.BigSweep, chart("loss") + " .chart-line"},
		{"models", "#/models", ".empty"},
		{"usage", "#/usage?days=90", chart("Spend by day") + " .chart-bar"},
	} {
		b.Run(view.name, func(b *testing.B) { timeView(b, stateDir, view.address, view.shows) })
	}
}

func BenchmarkAMillionPoints(b *testing.B) {
	browser.Need(b)
	stateDir := b.TempDir()
	id, err := history.AddLongRun(stateDir, 1_000_000)
	require.NoError(b, err)
	timeView(b, stateDir, "#/runs/"+id, chart("loss")+`[data-high="100"]`)
}

// painted gives the milliseconds from the start of the navigation until the frame after the view was drawn.
const painted = `new Promise(resolve => {
	const look = () => requestAnimationFrame(() => ` + drawn + ` ? setTimeout(() => resolve(performance.now())) : look());
	look();
})`

// timeView opens an address on a new server in a new tab, and then again.
func timeView(b *testing.B, stateDir, address, shows string) {
	var cold, warm float64
	for b.Loop() {
		p := page{browser.Open(b, siteOn(b, stateDir).url), b}
		for _, sum := range []*float64{&cold, &warm} {
			p.Load(address)
			*sum += browser.Eval[float64](p.Tab, painted)
			require.Positive(b, p.count(shows), "the view shows:\n%s", p.Text("body"))
		}
		p.Close()
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(cold/float64(b.N), "cold-ms")
	b.ReportMetric(warm/float64(b.N), "warm-ms")
}
