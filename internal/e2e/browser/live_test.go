//go:build linux || darwin

package browser

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/testkit/browser"
	"github.com/gpudev-go/gpudev/internal/testkit/nvidia"
)

// gates is a folder. A command waits at one until the test makes the file of that name.
type gates string

const awaitGate = `until [ -e "$GATES/$GATE" ]; do sleep 0.05; done; `

func (g gates) open(t *testing.T, name string) {
	require.NoError(t, os.WriteFile(filepath.Join(string(g), name), nil, 0o600))
}

func TestALiveSweepIsFollowedWithoutAReload(t *testing.T) {
	t.Parallel()
	s, g := newSite(t), gates(t.TempDir())
	p := s.open(t, "#/sweeps")
	p.AwaitText("main", "No sweeps yet")
	browser.Eval[bool](p.Tab, `window.sameDocument = true`)

	wait := inBackground(t, func(ctx context.Context) ([]gpudev.RunResult, error) {
		return s.worker.Sweep(ctx, gpudev.SweepSpec{
			Name: "tune", Metric: "loss",
			Run: gpudev.RunSpec{
				Env: map[string]string{"GATES": string(g)},
				Command: `echo "{\"step\": 1, \"loss\": $FIRST}" >>"$GPUDEV_METRICS"; ` + awaitGate +
					`echo "{\"step\": 2, \"loss\": $LAST}" >>"$GPUDEV_METRICS"`,
			},
			Trials: []gpudev.Trial{
				{Name: "hare", Env: map[string]string{"GATE": "hare", "FIRST": "4", "LAST": "3"}},
				{Name: "tortoise", Env: map[string]string{"GATE": "tortoise", "FIRST": "8", "LAST": "1"}},
			},
		})
	})
	p.Click("main a", "tune")
	p.Show(chart("loss")+`[data-series="2"][data-points="2"][data-low="4"][data-high="8"]`, "")
	p.awaitColumn("Trials", "status", "active active")
	p.awaitColumn("Trials", "name", "hare tortoise")

	g.open(t, "hare")
	p.Show(chart("loss")+`[data-points="3"][data-low="3"]`, "")
	p.awaitColumn("Trials", "status", "succeeded active")
	p.AwaitText(".stat", "1 of 2")

	g.open(t, "tortoise")
	_, err := wait()
	require.NoError(t, err)
	p.AwaitText(".stat", "2 of 2")
	p.awaitColumn("Trials", "name", "tortoise hare")
	p.awaitColumn("Trials", "metric.loss", "1 3")
	p.Show(chart("loss")+`[data-points="4"] .chart-line.emphasis[data-name=tortoise]`, "")
	p.Show(chart("Best loss by dollars spent")+`[data-low="1"]`, "")
	p.Show(chart("loss by LAST")+`[data-points="2"]`, "")
	p.Await(`!document.querySelector(%s)`, labelled("Stop tune"))

	browser.Eval[bool](p.Tab, `(e => (e.value = "highest", e.dispatchEvent(new Event("change"))))(document.querySelector(%s))`, labelled("Order"))
	p.awaitColumn("Trials", "name", "hare tortoise")
	p.Show(chart("loss")+` .chart-line.emphasis[data-name=hare]`, "")
	assert.True(t, browser.Eval[bool](p.Tab, `window.sameDocument === true`))
}

func TestAStoppedRunKeepsItsOutputs(t *testing.T) {
	t.Parallel()
	s, g := newSite(t), gates(t.TempDir())
	require.NoError(t, s.worker.SetLimits(t.Context(), gpudev.Limits{Day: 50}))
	wait := inBackground(t, func(ctx context.Context) (gpudev.RunResult, error) {
		return s.worker.Run(ctx, gpudev.RunSpec{
			Spec: gpudev.Spec{Name: "endless"}, Outputs: []string{"weights.txt"},
			Env:     map[string]string{"GATES": string(g), "GATE": "go"},
			Command: `echo 42 >weights.txt; echo first epoch; ` + awaitGate + `echo second epoch; while sleep 0.1; do :; done`,
		})
	})
	p := s.open(t, "#/")
	p.AwaitText(labelled("Billing now"), "$36.00")
	p.AwaitText(".stat", "of $50.00")
	p.Resize(390, 844)
	p.AwaitText(labelled("Billing now")+" .under", " spent")
	p.AwaitText(labelled("Billing now")+" .under", "ends in ")
	assert.Zero(t, browser.Eval[int](p.Tab, `(e => e.scrollWidth - e.clientWidth)(document.querySelector(%s))`, labelled("Billing now")), "Stop is in sight")
	p.Resize(1280, 900)

	p.Click(labelled("Billing now")+" a", "endless")
	p.AwaitText("[role=log]", "first epoch")
	p.Click("button", "Stop endless")
	p.Click("dialog button", "Cancel")
	g.open(t, "go")
	p.Await(`document.querySelector("[role=log]").innerText.trim() === %s`, "first epoch\nsecond epoch")

	p.Click("nav a", "Overview")
	p.awaitView("Overview")
	p.Click("button", "Stop endless")
	p.Click("dialog button", "Stop run")
	result, err := wait()
	require.ErrorIs(t, err, gpudev.ErrCancelled)
	weights, err := os.ReadFile(filepath.Join(result.OutputDir, "weights.txt"))
	require.NoError(t, err)
	assert.Equal(t, "42\n", string(weights))

	p.AwaitText(".empty", "Nothing is billing")
	p.awaitColumn("Recent runs", "status", "stopped")
	p.Click(labelled("Recent runs")+" a", "endless")
	p.awaitColumn("Outputs", "name", "weights.txt")
}

func TestARunShowsTheLoadAndMemoryOfItsGPUs(t *testing.T) {
	s := newSite(t)
	tool := nvidia.Install(t, t.TempDir(), "10|512|16384", "97|1536|16384")
	t.Setenv("PATH", tool.Dir+":"+os.Getenv("PATH"))
	result, err := s.worker.Run(t.Context(), gpudev.RunSpec{
		Spec: gpudev.Spec{GPU: "t4", GPUCount: 2}, Command: `until [ -s "${GPUDEV_METRICS%/*}/gpu" ]; do sleep 0.05; done`,
	})
	require.NoError(t, err)
	p := s.open(t, "#/runs/"+result.ID)
	p.Show(chart("GPU load")+`[data-series="2"][data-low="10"][data-high="97"]`, "")
	assert.InDelta(t, 1.5, p.figure(chart("GPU memory"), "high"), 0, "in GiB, as telemetry gives it")
}

func TestASandboxIsStoppedByKeyboard(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	sb, err := s.worker.Reserve(t.Context(), gpudev.Spec{Name: "forgotten"})
	require.NoError(t, err)
	require.NoError(t, s.worker.SetLimits(t.Context(), gpudev.Limits{Month: 1}))
	p := s.open(t, "#/")
	p.AwaitText(".notice", "This month's limit has nothing left")
	p.tabTo("Stop forgotten")
	p.Press(kb.Enter)
	p.AwaitText("dialog :focus", "Cancel")
	p.Press(kb.Escape)
	p.AwaitText("button:focus", "Stop forgotten")
	require.NoError(t, sb.Err())

	p.Press(kb.Enter)
	p.tabTo("Stop sandbox")
	p.Press(kb.Enter)
	p.AwaitText(".empty", "Nothing is billing")
	live, err := s.worker.List(t.Context())
	require.NoError(t, err)
	assert.Empty(t, live)
}

func TestThePageSaysWhenItsServerHasGone(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	p := s.open(t, "#/")
	p.AwaitText("#connection", "Live")
	p.AllowFailedRequests()
	s.server.Close()
	p.AwaitText("#connection", "Offline")
	assert.Contains(t, p.Text("[role=alert]"), "Not updated since")
	assert.Contains(t, p.Text("[role=alert]"), "gpudev dashboard")
	assert.Contains(t, p.Text("main.stale"), "Nothing is billing", "the last figures stay")
}

func TestAnEmptyViewSaysWhatToType(t *testing.T) {
	t.Parallel()
	p := newSite(t).open(t, "")
	for _, view := range []struct{ name, command string }{
		{"Overview", "gpudev run "}, {"Runs", "gpudev run "}, {"Sweeps", "gpudev sweep "},
		{"Models", "gpudev model publish "}, {"Usage", "gpudev limits set "},
	} {
		p.Click("nav a", view.name)
		p.awaitView(view.name)
		assert.Contains(t, p.Text(".empty code"), view.command)
	}
}
