package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/term"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

// app is what the subcommands share.
type app struct {
	providerNames []string
	priceList     []string
	debug         bool
	names         map[string]string // Config.Names

	stdout, stderr *stream
	interrupt      context.CancelCauseFunc
	client         *gpudev.Client
	chosenBy       string // what named the providers

	projectProviders []string // those that gpudev.toml has put in $GPUDEV_PROVIDER

	mu         sync.Mutex
	show       func(gpudev.Event)
	unreleased map[string]bool // sandboxes that events have named, and not as ended
	restore    func()          // takes the terminal out of raw mode
}

func newApp() *app {
	progress := gpudev.Progress(os.Stderr)
	a := &app{names: libraryNames(), unreleased: map[string]bool{}, show: func(event gpudev.Event) {
		if event.Kind == eventEchoedCtrlC {
			fmt.Fprintln(os.Stderr)
		}
		progress(event)
	}}
	a.stdout, a.stderr = &stream{file: os.Stdout, app: a}, &stream{file: os.Stderr, app: a}
	return a
}

// say writes one of gpudev's own lines.
func (a *app) say(format string, args ...any) {
	a.hear(gpudev.Event{Kind: eventOwnLine, Message: fmt.Sprintf(format, args...)})
}

// These go the way of the library's events, so that whatever is drawing on the terminal knows of them.
const (
	eventOwnLine     gpudev.EventKind = "line"
	eventEchoedCtrlC gpudev.EventKind = "^C"
)

func (a *app) hear(event gpudev.Event) {
	if event.Kind == gpudev.EventReady {
		event.Message = "Ready — " + event.Machine + " · gpudev ssh " + human.ShortID(event.SandboxID)
	}
	a.mu.Lock()
	switch {
	case event.Kind == gpudev.EventEnded:
		delete(a.unreleased, event.SandboxID)
	case event.Kind == gpudev.EventStatus && event.SandboxID != "":
		a.unreleased[event.SandboxID] = true
	}
	show := a.show
	a.mu.Unlock()
	show(event)
}

// showWith sends events elsewhere, until undo is called.
func (a *app) showWith(show func(gpudev.Event)) (undo func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	before := a.show
	a.show = show
	return func() { a.showWith(before) }
}

func (a *app) unreleasedIDs() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	ids := slices.Sorted(maps.Keys(a.unreleased))
	for i, id := range ids {
		ids[i] = human.ShortID(id)
	}
	return ids
}

func (a *app) closeClient() error {
	client := a.client
	a.client = nil
	return client.Close()
}

// stream is stdout or stderr. Once its reader has gone, the work is wound up as after Ctrl-C.
type stream struct {
	file *os.File
	app  *app
	lost atomic.Pointer[error] // a write that failed for another reason
}

func (s *stream) Write(data []byte) (int, error) {
	n, err := s.file.Write(data)
	if isBrokenPipe(err) {
		s.app.interrupt(interruption{exitBrokenPipe})
	} else if err != nil {
		s.lost.Store(&err)
	}
	return n, err
}

// lossy hides a closed pipe from a writer that would only complain of it.
type lossy struct{ io.Writer }

func (l lossy) Write(data []byte) (int, error) {
	n, err := l.Writer.Write(data)
	if isBrokenPipe(err) {
		return len(data), nil
	}
	return n, err
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

func canAsk() bool { return isTerminal(os.Stdin) && isTerminal(os.Stderr) }

var errDeclined = errors.New("nothing was done")

// confirm asks a question on the terminal. Anything but a yes is errDeclined.
func confirm(ctx context.Context, question string) error {
	fmt.Fprint(os.Stderr, question+" [y/N] ")
	answered := make(chan string, 1)
	go func() {
		line := make([]byte, 256) // a terminal gives one line a read
		n, _ := os.Stdin.Read(line)
		answered <- string(line[:n])
	}()
	select {
	case answer := <-answered:
		if answer == "" {
			fmt.Fprintln(os.Stderr)
		}
		if yes, _ := parseSwitch(answer); yes {
			return nil
		}
		return errDeclined
	case <-ctx.Done():
		return ctx.Err()
	}
}
