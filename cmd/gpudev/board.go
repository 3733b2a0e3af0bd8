package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

// board is a sweep's status on stderr. On a terminal the trials under way stay
// below all other lines; elsewhere each change is a line.
type board struct {
	total  int
	redraw bool
	stop   chan struct{}

	mu       sync.Mutex
	underWay []gpudev.RunInfo
	ended    int
	spent    gpudev.USD // by the trials that have ended
	noticed  map[string]bool
	drawn    int // lines to erase
}

func newBoard(total int) *board {
	b := &board{
		total: total, redraw: isTerminal(os.Stderr) && os.Getenv("TERM") != "dumb",
		stop: make(chan struct{}), noticed: map[string]bool{},
	}
	go func() {
		for tick := time.Tick(time.Second); ; {
			select {
			case <-tick:
				_, _ = b.Write(nil)
			case <-b.stop:
				return
			}
		}
	}()
	return b
}

func (b *board) close() {
	close(b.stop)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.redraw = false
	b.print("")
}

// Write takes whole lines. A sweep does not depend on their being read.
func (b *board) Write(lines []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.print(string(lines))
	return len(lines), nil
}

// hear leaves out the routine steps of each machine, and says each notice once.
func (b *board) hear(event gpudev.Event) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case event.Kind == gpudev.EventWarning:
		b.print("! " + human.Line(event.Message) + "\n")
	case event.Kind == eventOwnLine, event.Kind == gpudev.EventNotice && !b.noticed[event.Message]:
		b.noticed[event.Message] = true
		b.print(human.Line(event.Message) + "\n")
	}
}

func (b *board) update(trial gpudev.RunInfo) {
	b.mu.Lock()
	defer b.mu.Unlock()
	i := slices.IndexFunc(b.underWay, func(other gpudev.RunInfo) bool { return other.ID == trial.ID })
	if i < 0 {
		i, b.underWay = len(b.underWay), append(b.underWay, trial)
	} else if describeTrial(b.underWay[i]) == describeTrial(trial) {
		return
	}
	b.underWay[i] = trial
	if !trial.EndedAt.IsZero() {
		b.underWay = slices.Delete(b.underWay, i, i+1)
		b.ended++
		b.spent += trial.Spent
	} else if b.redraw {
		b.print("")
		return
	}
	b.print(fmt.Sprintf("[%d/%d] %s\n", b.ended, b.total, describeTrial(trial)))
}

func describeTrial(trial gpudev.RunInfo) string {
	text := fmt.Sprintf("%s  %-9s  %s", trial.ID, trial.Status, trial.Name)
	if trial.Attempts > 1 {
		text += fmt.Sprintf(" (attempt %d)", trial.Attempts)
	}
	return human.Line(text)
}

// print erases the status, writes text, and draws the status again.
func (b *board) print(text string) {
	if b.drawn > 0 {
		text = fmt.Sprintf("\r\x1b[%dA\x1b[J%s", b.drawn, text)
	}
	var status []string
	if b.redraw {
		status = b.status()
	}
	if b.drawn = len(status); b.drawn > 0 {
		text += strings.Join(status, "\n") + "\n"
	}
	if text != "" {
		fmt.Fprint(os.Stderr, text)
	}
}

// status fits the terminal, since a line that wraps or scrolls away cannot be erased.
func (b *board) status() []string {
	width, height, _ := term.GetSize(int(os.Stderr.Fd()))
	if width < 2 {
		width, height = 80, 24
	}
	var lines []string
	for _, trial := range b.underWay[:min(len(b.underWay), height/2)] {
		lines = append(lines, fmt.Sprintf("%7s  %s", formatDuration(time.Since(trial.CreatedAt)), describeTrial(trial)))
	}
	lines = append(lines, fmt.Sprintf("%d under way, %d waiting, %d ended for %v", len(b.underWay), b.total-b.ended-len(b.underWay), b.ended, b.spent))
	for i, line := range lines {
		lines[i] = human.Fit(line, width-1)
	}
	return lines
}
