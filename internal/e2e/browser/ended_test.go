//go:build linux || darwin

package browser

import (
	"context"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/testkit/browser"
)

// markup would add an element, if it were parsed. It is also too long for a phone's line.
func markup(place string) string {
	return `"><img class=parsed alt=` + place + `>&amp;` + strings.Repeat("W", 20)
}

const secret = "hunter2-0f1e2d3c"

// ended is a site with two runs, a sweep and a scored model.
type ended struct {
	*site
	plain, marked gpudev.RunResult
	trials        []gpudev.RunResult
}

func newEnded(t *testing.T) ended {
	e := ended{site: newSite(t)}
	require.NoError(t, e.worker.SetSecret("TOKEN", secret))
	reports := `for step in 1 2 3 4 5; do printf '{"step": %d, "loss": %d, %s: 1}\n' $step $((SCALE / step)) '` +
		strconv.Quote(markup("metric")) + `'; done >>"$GPUDEV_METRICS"; `
	run := func(name, command string) func() (gpudev.RunResult, error) {
		return inBackground(t, func(ctx context.Context) (gpudev.RunResult, error) {
			return e.worker.Run(ctx, gpudev.RunSpec{
				Spec: gpudev.Spec{Name: name}, Secrets: []string{"TOKEN"}, Outputs: []string{"out"},
				Command: `mkdir out; echo 1 >'out/` + markup("file") + `'; ` + command,
			})
		})
	}
	plain := run("plain", `SCALE=60; `+reports+`printf '10%%\r50%%\r100%%\n\033[31mred\033[0m\n'; echo "token $TOKEN"`)
	marked := run(markup("name"), `SCALE=120; `+reports+`for to in 1 2; do echo '`+markup("log")+`' >&$to; done; exit 3`)
	var err error
	e.trials, err = e.worker.Sweep(t.Context(), gpudev.SweepSpec{
		Name: markup("sweep"), Reuse: true, Parallel: 1, Metric: "loss", Run: gpudev.RunSpec{Command: reports},
		Trials: []gpudev.Trial{
			{Env: map[string]string{"SCALE": "600", "NOTE": markup("variable")}},
			{Env: map[string]string{"SCALE": "300", "NOTE": "none"}},
		},
	})
	require.NoError(t, err)
	e.marked, _ = marked()
	require.Equal(t, 3, e.marked.ExitCode)
	e.plain, err = plain()
	require.NoError(t, err)

	_, err = e.worker.PublishModel(t.Context(), gpudev.PublishSpec{Name: "line", Run: e.plain.ID, Path: "out"})
	require.NoError(t, err)
	_, err = e.worker.Evaluate(t.Context(), gpudev.EvalSpec{Model: "line", Run: gpudev.RunSpec{
		Spec: gpudev.Spec{Name: "scoring"}, Command: `echo '{"accuracy": 0.875}' >"$GPUDEV_RESULT"`,
	}})
	require.NoError(t, err)
	return e
}

func (e ended) sweepAddress() string { return "#/sweeps/" + url.PathEscape(markup("sweep")) }

type view struct{ address, heading, holds string }

func (e ended) views() []view {
	return []view{
		{"#/", "Overview", markup("name")},
		{"#/runs", "Runs", markup("sweep")},
		{"#/runs/" + e.marked.ID, markup("name"), markup("log")},
		{"#/runs/" + e.trials[0].ID, "trial-1", markup("variable")},
		{"#/compare?runs=" + e.marked.ID + "," + e.trials[0].ID, "Compare 2 runs", markup("metric")},
		{"#/sweeps", "Sweeps", "trial-2"},
		{e.sweepAddress(), markup("sweep"), markup("variable")},
		{"#/models", "Models", "line"},
		{"#/models/line", "line", "0.875"},
		{"#/usage", "Usage", markup("name")},
	}
}

func TestEndedWork(t *testing.T) {
	t.Parallel()
	e := newEnded(t)
	for name, test := range map[string]func(*testing.T){
		"two runs are compared":                 e.twoRunsAreCompared,
		"markup is shown as text":               e.markupIsShownAsText,
		"a log reads as on a terminal":          e.aLogReadsAsOnATerminal,
		"each view opens by address on a phone": e.eachViewOpensByAddressOnAPhone,
		"a search is kept in the address":       e.aSearchIsKeptInTheAddress,
		"a chart follows the pointer":           e.aChartFollowsThePointer,
		"the keyboard reaches a chart's values": e.theKeyboardReachesAChartsValues,
		"the theme follows the system":          e.theThemeFollowsTheSystemUntilOneIsChosen,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func (e ended) twoRunsAreCompared(t *testing.T) {
	p := e.open(t, "#/runs")
	p.Click("input", "Compare plain")
	p.Click("input", "Compare "+markup("name"))
	p.Click("main a", "Compare 2 runs")
	p.awaitView("Compare 2 runs")
	p.Show(chart("loss")+`[data-series="2"][data-points="10"][data-low="12"][data-high="120"]`, "")
	colours := browser.Eval[[]string](p.Tab, `[...document.querySelectorAll(%s)].map(line => getComputedStyle(line).stroke)`, chart("loss")+" .chart-marks .chart-line")
	require.Len(t, colours, 2)
	assert.NotEqual(t, colours[0], colours[1])
	assert.Equal(t, "plain\n"+markup("name"), p.Text(labelled("Legend")+" li"))
	assert.Regexp(t, `Status\s+succeeded\s+failed\s+loss\s+metric\s+12\s+24\s`, p.Text(labelled("Differences")))
}

func (e ended) markupIsShownAsText(t *testing.T) {
	p := e.open(t, "#/runs/"+e.marked.ID)
	assert.Equal(t, markup("name"), p.Text("h1"))
	assert.Contains(t, browser.Eval[string](p.Tab, `document.title`), markup("name"))
	assert.Equal(t, markup("log")+"\n"+markup("log"), p.Text("[role=log] .line"))
	assert.Contains(t, p.Text("figcaption"), markup("metric"))
	p.awaitColumn("Outputs", "name", "out/"+markup("file"))

	for _, view := range e.views() {
		p.visit(view.address, view.heading)
		assert.Contains(t, p.Text("main"), view.holds, view.address)
		assert.Zero(t, p.count(".parsed"), view.address)
	}

	p.AllowFailedRequests()
	p.Load("#/runs/" + url.PathEscape(markup("address")))
	p.AwaitText("#connection", "Not found")
	assert.Equal(t, markup("address"), p.Text("h1"))
	assert.Zero(t, p.count(".parsed"))
}

func (e ended) aLogReadsAsOnATerminal(t *testing.T) {
	p := e.open(t, "#/runs/"+e.plain.ID)
	assert.Regexp(t, `^100%\nred\ntoken \S+$`, p.Text("[role=log] .line"))
	assert.NotContains(t, browser.Eval[string](p.Tab, `document.documentElement.outerHTML`), secret)
}

func (e ended) eachViewOpensByAddressOnAPhone(t *testing.T) {
	p := page{browser.Open(t, e.url), t}
	p.Resize(390, 844)
	for _, view := range e.views() {
		p.Load(view.address)
		p.awaitView(view.heading)
		assert.LessOrEqual(t, browser.Eval[int](p.Tab, `document.documentElement.scrollWidth`), 390, "%s scrolls sideways", view.address)
	}
}

func (e ended) aSearchIsKeptInTheAddress(t *testing.T) {
	p := e.open(t, "#/")
	p.Press("/trial-")
	p.awaitColumn("Runs", "name", "trial-2 trial-1")
	p.Press("1")
	p.awaitColumn("Runs", "name", "trial-1") // the refresh left the box its text and the focus
	p.Press(kb.Backspace)
	p.awaitColumn("Runs", "name", "trial-2 trial-1")
	p.Click("th button", "Run")
	p.awaitColumn("Runs", "name", "trial-1 trial-2")

	p.Load(p.address())
	p.awaitColumn("Runs", "name", "trial-1 trial-2")
	p.Click("main a", "trial-1")
	p.awaitView("trial-1")
	browser.Eval[bool](p.Tab, `history.back() ?? true`)
	p.awaitColumn("Runs", "name", "trial-1 trial-2")

	p.Load("#/runs")
	p.Click(labelled("Status")+" button", "Failed")
	p.awaitColumn("Runs", "name", markup("name"))
	assert.Contains(t, p.address(), "status=failed")
}

func (e ended) aChartFollowsThePointer(t *testing.T) {
	p, loss := e.open(t, "#/runs/"+e.plain.ID), chart("loss")
	line := p.Show(loss+" .chart-marks .chart-line", "")
	x, y := line.At(0.5, 0.5)
	p.Do(chromedp.MouseEvent("mouseMoved", x, y))
	p.AwaitText(loss+" .chart-readout", "plain 20 step 3")

	// The loss is 60 at the first step, 30 at the second and 12 at the last.
	second := func() float64 {
		line := p.Show(loss+" .chart-marks .chart-line", "")
		x, y := line.At(0.25, 0.5)
		p.Do(chromedp.MouseEvent("mouseMoved", x, y))
		p.AwaitText(loss+" .chart-readout", "step 2")
		marker := browser.Eval[browser.Box](p.Tab, `document.querySelector(%s).getBoundingClientRect().toJSON()`, loss+" .chart-marker circle")
		_, y = marker.At(0.5, 0.5)
		return (y - line.Y) / line.Height
	}
	assert.InDelta(t, 0.625, second(), 0.02, "(60-30) / (60-12) of the way down")
	p.Click(loss+" button", "Log")
	p.Show(loss+" button[aria-pressed=true]", "Log")
	assert.InDelta(t, 0.431, second(), 0.02, "log(60/30) / log(60/12) of the way down")

	p.dragAcross(loss, 0.125, 0.625)
	assert.InDelta(t, 1.5, p.figure(loss, "from"), 0.05)
	assert.InDelta(t, 3.5, p.figure(loss, "to"), 0.05)
	p.Click(loss+" button", "Reset zoom")
	p.Show(loss+`[data-from="1"][data-to="5"]`, "")
}

// dragAcross zooms a chart of one line, between two fractions of the line's width.
func (p page) dragAcross(chart string, from, to float64) {
	p.t.Helper()
	line := p.Show(chart+" .chart-marks .chart-line", "")
	left, y := line.At(from, 0.5)
	right, _ := line.At(to, 0.5)
	p.Do(chromedp.DragAndDropXY(left, y, right, y))
	p.Show(chart+"[data-zoomed=true]", "")
}

// tabTo presses Tab until the focus is on what has this label or text, and shows it.
func (p page) tabTo(name string) {
	p.t.Helper()
	for range 100 {
		p.Press(kb.Tab)
		if browser.Eval[bool](p.Tab, `(e => (e.ariaLabel ?? e.textContent) === %s)(document.activeElement)`, name) {
			assert.NotEqual(p.t, "none", browser.Eval[string](p.Tab, `getComputedStyle(document.activeElement).outlineStyle`), "the focus on %s", name)
			return
		}
	}
	p.t.Fatalf("Tab does not reach %s", name)
}

func (e ended) theKeyboardReachesAChartsValues(t *testing.T) {
	p, loss := e.open(t, "#/"), chart("loss")
	for _, link := range []string{"Sweeps", markup("sweep")} {
		p.tabTo(link)
		p.Press(kb.Enter)
		p.awaitView(link)
	}
	p.tabTo("loss")
	p.Press(kb.End)
	p.AwaitText(loss+" .chart-readout", "trial-2 60 step 5")
	p.Press(kb.ArrowLeft + kb.ArrowUp)
	p.AwaitText(loss+" .chart-readout", "trial-1 150 step 4")
	p.Press("+")
	assert.InDelta(t, 2, p.figure(loss, "to")-p.figure(loss, "from"), 0.01)
	p.Press("0")
	p.Show(loss+"[data-zoomed=false]", "")
	p.Press(kb.Enter)
	p.awaitView("trial-1")
}

func (e ended) theThemeFollowsTheSystemUntilOneIsChosen(t *testing.T) {
	p := e.open(t, e.sweepAddress())
	// The page is dark if its text is far lighter than its ground, and light if far darker.
	awaitTheme := func(theme string) {
		t.Helper()
		p.Await(`(({color, backgroundColor}) => {
			const level = colour => colour.match(/[\d.]+/g).slice(0, 3).reduce((sum, part) => sum + part / 3, 0);
			return (level(color) - level(backgroundColor)) * (%s === "dark" ? 1 : -1) > 150;
		})(getComputedStyle(document.body))`, theme)
	}
	for _, theme := range []string{"dark", "light"} {
		p.Prefer(theme)
		awaitTheme(theme)
	}
	p.Click("button", "Dark theme")
	awaitTheme("dark")
	p.Load("#/usage")
	awaitTheme("dark")
	assert.Equal(t, 1, p.count(labelled("Dark theme")+"[aria-pressed=true]"))
}
