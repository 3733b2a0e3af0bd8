// Package browser drives a real Chromium for tests. It reaches nothing but loopback.
package browser

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit"
)

const variable = "GPUDEV_TEST_BROWSER"

// timeout bounds every wait. Only a failing test takes so long, and CI is heavily loaded.
const timeout = 2 * time.Minute

var programs = []string{
	"chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome",
	"/Applications/Chromium.app/Contents/MacOS/Chromium", "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
}

// shared is the one browser of a test binary.
var shared struct {
	once sync.Once
	ctx  context.Context
	stop context.CancelFunc
	err  error
}

// Need starts the browser, or skips the test.
func Need(t testing.TB) {
	t.Helper()
	started(t)
}

func findProgram(t testing.TB) string {
	t.Helper()
	if chosen := os.Getenv(variable); chosen != "" {
		path, err := exec.LookPath(chosen)
		require.NoError(t, err, variable)
		return path
	}
	for _, program := range programs {
		if path, err := exec.LookPath(program); err == nil {
			return path
		}
	}
	testkit.Skip(t, "needs Chromium or Chrome: put it on PATH, or set "+variable+" to its path")
	return ""
}

func started(t testing.TB) context.Context {
	t.Helper()
	path := findProgram(t)
	shared.once.Do(func() {
		allocator, stop := chromedp.NewExecAllocator(context.Background(), options(path)...)
		shared.ctx, _ = chromedp.NewContext(allocator)
		shared.stop = stop
		shared.err = chromedp.Do(shared.ctx)
	})
	if shared.err != nil { // as in a container that refuses its sandbox
		testkit.Skip(t, "needs a browser that starts, and "+path+" does not: "+shared.err.Error())
	}
	return shared.ctx
}

func options(path string) []chromedp.ExecAllocatorOption {
	return append(slices.Clone(chromedp.DefaultExecAllocatorOptions[:]),
		chromedp.ExecPath(path),
		chromedp.StartTimeout(timeout),
		chromedp.DisableGPU,
		chromedp.Flag("hide-scrollbars", true), // a window is as wide for the page as it was asked to be
		chromedp.Flag("disable-quic", true),
		chromedp.Flag("disable-component-update", true),
		// Each of these starts processes for every window, which no test needs.
		chromedp.Flag("disable-features", "Translate,WebUIOmniboxPopup,WebUIOmniboxAimPopup,PreloadTopChromeWebUI,InitialWebUI,SpareRendererForSitePerProcess,BackForwardCache"),
		// The rule covers numeric addresses too. A proxy would resolve names itself.
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		chromedp.Flag("no-proxy-server", true),
		// Chromium does not start as root with its sandbox.
		chromedp.Flag("no-sandbox", os.Geteuid() == 0),
	)
}

// Close ends the browser, if a test started it. It is for a TestMain.
func Close() {
	if shared.stop == nil {
		return
	}
	ctx, cancel := context.WithTimeout(shared.ctx, timeout)
	defer cancel()
	_ = chromedp.Cancel(ctx) // stop kills one that does not close
	shared.stop()
}
