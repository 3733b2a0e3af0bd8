package browser

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit"
)

func TestMain(m *testing.M) {
	os.Exit(testkit.Isolated(func() int {
		defer Close()
		return m.Run()
	}))
}

func TestEachKindOfFaultIsNoticed(t *testing.T) {
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(other.Close)
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Security-Policy", "style-src 'none'")
		fmt.Fprintf(w, `<!doctype html><p style="color: red"><script>fetch(%q, {mode: "no-cors"}); console.error("logged"); throw Error("thrown")</script>`, other.URL)
	}))
	t.Cleanup(site.Close)

	tab := Open(t, site.URL)
	tab.Load("/")
	var seen string
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		seen += strings.Join(tab.faults.take(), "\n")
		for _, want := range []string{"logged", "thrown", "Content Security Policy", "another origin: " + other.URL} {
			assert.Contains(c, seen, want)
		}
	}, timeout, 20*time.Millisecond)

	// The same server by name: only the rule on names keeps it out of reach.
	tab.AllowFailedRequests()
	reaches := `fetch(%s, {mode: "no-cors"}).then(() => true, () => false)`
	assert.True(t, Eval[bool](tab, reaches, other.URL))
	assert.False(t, Eval[bool](tab, reaches, strings.Replace(other.URL, "127.0.0.1", "localhost", 1)))
	tab.close()
	tab.faults.take()
}

func TestAClickFollowsWhatMovesAwayFromIt(t *testing.T) {
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `<!doctype html><body onclick="document.title += event.target.textContent">
			<button style="display: block" onmousedown="this.onmousedown = null; this.before(this.nextSibling)">wanted</button><button style="display: block">other</button>`)
	}))
	t.Cleanup(site.Close)
	tab := Open(t, site.URL)
	tab.Load("/")
	tab.Click("button", "wanted")
	assert.Equal(t, "wanted", Eval[string](tab, `document.title`))
}
