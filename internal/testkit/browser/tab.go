package browser

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"testing"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A Tab is a window with a cache and storage of its own. A console error, an uncaught exception,
// a violation of the page's policy or a request to another origin fails its test.
type Tab struct {
	t      testing.TB
	ctx    context.Context
	base   string
	faults *faults
	close  context.CancelFunc
}

// Open returns an empty tab of 1280 by 900 for the site at base. It closes when the test ends.
func Open(t testing.TB, base string) *Tab {
	t.Helper()
	site, err := url.Parse(base)
	require.NoError(t, err)
	tab := &Tab{t: t, base: base, faults: &faults{host: site.Host}}
	tab.ctx, tab.close = chromedp.NewContext(started(t), chromedp.WithNewBrowserContext(), chromedp.WithListener(tab.faults.hear))
	t.Cleanup(tab.Close)
	// The tab lives as long as the context of its first action, so that one has no timeout.
	require.NoError(t, chromedp.Do(tab.ctx))
	tab.Resize(1280, 900)
	return tab
}

// Close closes the tab before the test ends.
func (tab *Tab) Close() {
	tab.close()
	assert.Empty(tab.t, tab.faults.take(), "the page's faults")
}

// AllowFailedRequests is for a test that stops the server, or has it refuse something.
func (tab *Tab) AllowFailedRequests() { tab.faults.allowFailedRequests() }

// Do runs chromedp's actions.
func (tab *Tab) Do(actions ...chromedp.Action[chromedp.Void]) {
	tab.t.Helper()
	run(tab, chromedp.Steps(actions...))
}

func run[T any](tab *Tab, action chromedp.Action[T]) T {
	tab.t.Helper()
	ctx, cancel := context.WithTimeout(tab.ctx, timeout)
	defer cancel()
	value, err := chromedp.Run(ctx, action)
	require.NoError(tab.t, err)
	return value
}

func command[P, R any](command cdp.Command[P, R], params P) chromedp.Action[chromedp.Void] {
	return chromedp.Func(func(ctx context.Context, target *chromedp.Target) error {
		_, err := cdp.Call(ctx, target, command, params)
		return err
	})
}

// Load loads an address below the site's as a new document, even if only its fragment is new.
func (tab *Tab) Load(address string) {
	tab.t.Helper()
	tab.Do(chromedp.Navigate("about:blank"), chromedp.Navigate(tab.base+address))
}

// Resize sets the size of the window's content.
func (tab *Tab) Resize(width, height int64) {
	tab.t.Helper()
	tab.Do(chromedp.EmulateViewport(width, height))
}

// Prefer sets the system's colour scheme: "light" or "dark".
func (tab *Tab) Prefer(scheme string) {
	tab.t.Helper()
	features := []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}
	tab.Do(command(emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: features}))
}

// Eval returns the value of a JavaScript expression or promise. Each %s in it becomes a string literal of args.
func Eval[T any](tab *Tab, expression string, args ...string) T {
	tab.t.Helper()
	return run(tab, chromedp.Evaluate[T](fill(expression, args), chromedp.EvalAwaitPromise))
}

func fill(expression string, args []string) string {
	if len(args) == 0 {
		return expression
	}
	literals := make([]any, len(args))
	for i, arg := range args {
		literals[i], _ = json.Marshal(arg) // a string always has a JSON form
	}
	return fmt.Sprintf(expression, literals...)
}

// Await waits until an expression, as for Eval, is true.
func (tab *Tab) Await(expression string, args ...string) {
	tab.t.Helper()
	expression = fill(expression, args)
	for end := time.Now().Add(timeout); !Eval[bool](tab, "Boolean("+expression+")"); time.Sleep(20 * time.Millisecond) {
		require.Empty(tab.t, tab.faults.take(), "the page's faults")
		if time.Now().After(end) {
			tab.t.Fatalf("never true: %s\nThe page says:\n%s", expression, tab.Text("body"))
		}
	}
}

// find is the first visible element that matches a selector and holds a text, or is labelled with it.
const find = `((selector, text) => [...document.querySelectorAll(selector)].find(e =>
	e.checkVisibility() && [e.textContent, e.ariaLabel].some(words => words?.replaceAll("\u00a0", " ").includes(text))))(%s, %s)`

// AwaitText waits for a visible element that matches the selector and holds the text, or is labelled with it.
func (tab *Tab) AwaitText(selector, text string) {
	tab.t.Helper()
	tab.Await(find, selector, text)
}

// Text returns the visible text of all that matches the selector.
func (tab *Tab) Text(selector string) string {
	tab.t.Helper()
	return Eval[string](tab, `[...document.querySelectorAll(%s)].map(e => e.innerText ?? e.textContent).join("\n")`, selector)
}

// A Box is an element's place in the window.
type Box struct{ X, Y, Width, Height float64 }

// At returns the point at these fractions of the box's width and height.
func (b Box) At(across, down float64) (x, y float64) {
	return b.X + across*b.Width, b.Y + down*b.Height
}

// Show waits as AwaitText does, and scrolls to the element.
func (tab *Tab) Show(selector, text string) Box {
	tab.t.Helper()
	tab.AwaitText(selector, text)
	return Eval[Box](tab, `(e => (e.scrollIntoView({block: "center", behavior: "instant"}), e.getBoundingClientRect().toJSON()))(`+find+`)`, selector, text)
}

// aim makes the next click do nothing unless it lands on what find gives then.
const aim = `(window.clickLanded = false, addEventListener("click", event => {
	window.clickLanded = event.composedPath().includes(` + find + `);
	if (!window.clickLanded) event.preventDefault(), event.stopImmediatePropagation();
}, {capture: true, once: true, signal: (window.aiming?.abort(), window.aiming = new AbortController()).signal}), true)`

// Click clicks with the mouse on what Show finds. It aims again if the page has moved that meanwhile.
func (tab *Tab) Click(selector, text string) {
	tab.t.Helper()
	for end := time.Now().Add(timeout); time.Now().Before(end); {
		Eval[bool](tab, aim, selector, text)
		tab.Do(chromedp.MouseClickXY(tab.Show(selector, text).At(0.5, 0.5)))
		if Eval[bool](tab, `window.clickLanded`) {
			return
		}
	}
	tab.t.Fatalf("no click lands on %s %q\nThe page says:\n%s", selector, text, tab.Text("body"))
}

// Press types text, and the keys of chromedp's package kb.
func (tab *Tab) Press(keys string) {
	tab.t.Helper()
	for _, key := range keys {
		events := kb.Encode(key)
		down, up := events[0], events[len(events)-1]
		// chromedp sends the character as an event of its own, which a page could not prevent.
		if len(events) == 3 {
			down.Text = events[1].Text
		}
		tab.Do(command(input.DispatchKeyEvent, *down), command(input.DispatchKeyEvent, *up))
	}
}
