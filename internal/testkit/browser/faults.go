package browser

import (
	"fmt"
	"net/url"
	"strings"
	"sync"

	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
)

// faults collects what a page must never do.
type faults struct {
	host string

	mu              sync.Mutex
	seen            []string
	requestsMayFail bool
}

func (f *faults) hear(event any) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if fault := f.faultIn(event); fault != "" {
		f.seen = append(f.seen, fault)
	}
}

func (f *faults) faultIn(event any) string {
	switch event := event.(type) {
	case *runtime.EventExceptionThrown:
		if thrown := event.ExceptionDetails.Exception; thrown != nil {
			return "uncaught: " + thrown.Description + string(thrown.Value)
		}
		return "uncaught: " + event.ExceptionDetails.Text
	case *runtime.EventConsoleAPICalled:
		if event.Type == "error" || event.Type == "assert" {
			words := []string{"console.error:"}
			for _, argument := range event.Args {
				words = append(words, argument.Description+string(argument.Value))
			}
			return strings.Join(words, " ")
		}
	case *log.EventEntryAdded: // violations of the Content-Security-Policy come this way
		if entry := event.Entry; entry.Level == "error" && (entry.Source != "network" || !f.requestsMayFail) {
			return fmt.Sprintf("%s: %s %s", entry.Source, entry.Text, entry.URL)
		}
	case *network.EventRequestWillBeSent:
		to, err := url.Parse(event.Request.URL)
		if err != nil || to.Host != "" && (to.Scheme != "http" || to.Host != f.host) {
			return "a request to another origin: " + event.Request.URL
		}
	}
	return ""
}

func (f *faults) allowFailedRequests() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.requestsMayFail = true
}

func (f *faults) take() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	seen := f.seen
	f.seen = nil
	return seen
}
