package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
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
	redraw bool
	stop   chan struct{}

	mu       sync.Mutex
	underWay []gpudev.RunInfo
	ended    int // as update has heard
	sweep    gpudev.SweepInfo
	saidBest string
	noticed  map[string]bool
	drawn    int // lines to erase
}

func newBoard(planned int) *board {
	b := &board{
		sweep: gpudev.SweepInfo{Planned: planned}, redraw: isTerminal(os.Stderr) && os.Getenv("TERM") != "dumb",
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
	} else if b.redraw {
		b.print("")
		return
	}
	b.print(fmt.Sprintf("[%s] %s\n", formatProgress(b.ended, b.sweep.Planned), describeTrial(trial)))
}

// progress leaves the drawing to the next tick. Off a terminal it has a line when a trial has ended and the best has changed.
func (b *board) progress(sweep gpudev.SweepInfo) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if best := describeBest(sweep); !b.redraw && endedIn(sweep) > endedIn(b.sweep) && best != b.saidBest {
		b.saidBest = best
		b.print(describeStanding(sweep) + "\n")
	}
	b.sweep = sweep
}

func formatProgress(ended, planned int) string {
	if planned == 0 {
		return strconv.Itoa(ended)
	}
	return fmt.Sprintf("%d/%d", ended, planned)
}

func endedIn(sweep gpudev.SweepInfo) int { return sweep.Succeeded + sweep.Stopped + sweep.Failed }

// describeBest is "" until a trial has reported the metric.
func describeBest(sweep gpudev.SweepInfo) string {
	if sweep.Best == "" {
		return ""
	}
	return human.Line(fmt.Sprintf("Best so far: %s %v, by %s", cmp.Or(sweep.Metric, defaultMetric), sample(sweep.BestValue), sweep.Best))
}

// describeStanding may lack a best trial even after one was named, since a running trial counts until it fails.
func describeStanding(sweep gpudev.SweepInfo) string {
	return cmp.Or(describeBest(sweep), "No best trial yet") + "; " + describeEnded(sweep)
}

// describeEnded tells what is done, and what is left. The money is that of running trials too.
func describeEnded(sweep gpudev.SweepInfo) string {
	text := fmt.Sprintf("%d ended; %v spent", endedIn(sweep), sweep.Spent)
	if sweep.MaxSpend > 0 {
		text += fmt.Sprintf(", %v left", max(sweep.MaxSpend-sweep.Spent, 0))
	}
	if sweep.TimeLeft > 0 {
		text += ", ~" + formatDuration(max(sweep.TimeLeft, time.Second)) + " to go"
	}
	return text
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
	lines := b.statusLines(height)
	for i, line := range lines {
		lines[i] = human.Fit(line, width-1)
	}
	return lines
}

func (b *board) statusLines(height int) (lines []string) {
	for _, trial := range b.underWay[:min(len(b.underWay), height/2)] {
		lines = append(lines, fmt.Sprintf("%7s  %s", formatDuration(time.Since(trial.CreatedAt)), describeTrial(trial)))
	}
	if best := describeBest(b.sweep); best != "" {
		lines = append(lines, best)
	}
	counts := fmt.Sprintf("%d under way, ", len(b.underWay))
	if b.sweep.Planned > 0 {
		counts += fmt.Sprintf("%d waiting, ", max(b.sweep.Planned-max(b.ended, endedIn(b.sweep))-len(b.underWay), 0))
	}
	return append(lines, counts+describeEnded(b.sweep))
}
