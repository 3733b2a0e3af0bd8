//go:build linux || darwin

package browser

import (
	"context"
	"net/http/httptest"
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/browser"
)

func TestMain(m *testing.M) {
	testkit.Parallel(4)
	os.Exit(testkit.Isolated(func() int {
		defer browser.Close()
		return m.Run()
	}))
}

// site is a dashboard on a state folder. As with the command, its client is not the one that does the work.
type site struct {
	worker *gpudev.Client
	server *httptest.Server
	url    string
}

func newSite(t testing.TB) *site {
	browser.Need(t)
	return siteOn(t, t.TempDir())
}

func siteOn(t testing.TB, stateDir string) *site {
	dashboard := newClient(t, stateDir).Dashboard()
	server := httptest.NewServer(dashboard)
	t.Cleanup(server.Close)
	return &site{worker: newClient(t, stateDir), server: server, url: server.URL + dashboard.Path()}
}

func newClient(t testing.TB, stateDir string) *gpudev.Client {
	local := gpudev.Local(gpudev.LocalConfig{HourlyPrice: 36})
	client, err := gpudev.New(gpudev.Config{Providers: []gpudev.Provider{local}, StateDir: stateDir, NoAttendant: true})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, client.Close()) })
	return client
}

// inBackground calls work, and returns a function that waits for its result. The test's end cancels it.
func inBackground[T any](t *testing.T, work func(context.Context) (T, error)) func() (T, error) {
	var result T
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		result, err = work(t.Context())
	}()
	t.Cleanup(func() { <-done })
	return func() (T, error) {
		<-done
		return result, err
	}
}

// page is a tab that shows a site.
type page struct {
	*browser.Tab
	t testing.TB
}

func (s *site) open(t testing.TB, address string) page {
	t.Helper()
	p := page{browser.Open(t, s.url), t}
	p.Load(address)
	p.awaitDrawn()
	return p
}

const drawn = `document.querySelector("main:not([aria-busy]) h1")`

func (p page) awaitDrawn() {
	p.t.Helper()
	p.Await(drawn)
}

// awaitView waits until the view with this heading is drawn.
func (p page) awaitView(heading string) {
	p.t.Helper()
	p.Await(drawn+`?.textContent === %s`, heading)
}

// visit changes the address as a link would.
func (p page) visit(address, heading string) {
	p.t.Helper()
	browser.Eval[string](p.Tab, `location.hash = %s`, address)
	p.awaitView(heading)
}

func (p page) address() string { return browser.Eval[string](p.Tab, `location.hash`) }

func (p page) count(selector string) int {
	return browser.Eval[int](p.Tab, `document.querySelectorAll(%s).length`, selector)
}

// awaitColumn waits until a column of the table with this label reads as given, with a space between its cells.
func (p page) awaitColumn(table, column, cells string) {
	p.t.Helper()
	p.Await(`[...document.querySelectorAll(%s)].map(cell => cell.textContent).join(" ") === %s`,
		labelled(table)+" td[data-key="+strconv.Quote(column)+"]", cells)
}

func labelled(label string) string { return "[aria-label=" + strconv.Quote(label) + "]" }

// chart selects the chart with this label.
func chart(label string) string { return "figure" + labelled(label) }

// figure reads one of the numbers in which a chart says what it has drawn.
func (p page) figure(chart, name string) float64 {
	p.t.Helper()
	return browser.Eval[float64](p.Tab, `Number(document.querySelector(%s).dataset[%s])`, chart, name)
}
