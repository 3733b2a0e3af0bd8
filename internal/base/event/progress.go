package event

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

// Progress returns the listener of gpudev.Progress.
func Progress(w io.Writer) Listener {
	p := &progress{w: w, width: func() int { return 0 }}
	if file, ok := w.(*os.File); ok && os.Getenv("TERM") != "dumb" {
		p.width = func() int {
			width, _, _ := term.GetSize(int(file.Fd()))
			return width
		}
	}
	return p.show
}

const (
	barAfter       = 500 * time.Millisecond
	plainLineEvery = 10 * time.Second
	rateWindow     = 5 * time.Second
	// A transfer that failed sends no last event.
	transferStaleAfter = time.Minute
)

type progress struct {
	w     io.Writer
	width func() int // 0: not a terminal

	mu        sync.Mutex
	transfers []*transferProgress
	barShown  bool
}

type transferProgress struct {
	first, latest Event
	// The rate is taken since older, so that a resumed part or a stall soon stops counting.
	older, newer Event
	printedAt    time.Time
}

func (p *progress) show(event Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if event.Kind == Transfer && !event.Done {
		p.showTransfer(event)
		return
	}
	if event.Kind == Transfer {
		p.transfers = slices.DeleteFunc(p.transfers, func(t *transferProgress) bool { return event.Supersedes(t.latest) })
	}
	if p.barShown {
		fmt.Fprint(p.w, "\r\x1b[K")
		p.barShown = false
	}
	if len(event.Message) > 0 {
		fmt.Fprintln(p.w, eventLine(event))
	}
}

var eventMarks = map[Kind]string{Ready: "✓ ", Ended: "✓ ", Disk: "✓ ", Warning: "! "}

func eventLine(event Event) string {
	line := eventMarks[event.Kind] + event.Message.String()
	if event.SandboxID != "" && event.Kind != Run {
		line = fmt.Sprintf("[%s] %s", human.Duration(event.Elapsed), line)
		if event.SandboxName != "" {
			line += " (" + event.SandboxName + ")"
		}
	}
	return human.Line(line)
}

func (p *progress) showTransfer(event Event) {
	p.transfers = slices.DeleteFunc(p.transfers, func(t *transferProgress) bool {
		return event.Time.Sub(t.latest.Time) > transferStaleAfter
	})
	i := slices.IndexFunc(p.transfers, func(t *transferProgress) bool { return event.Supersedes(t.latest) })
	if i < 0 {
		p.transfers = append(p.transfers, &transferProgress{first: event, latest: event, older: event, newer: event, printedAt: event.Time})
		return
	}
	transfer := p.transfers[i]
	transfer.latest = event
	if event.Time.Sub(transfer.newer.Time) >= rateWindow {
		transfer.older, transfer.newer = transfer.newer, event
	}
	switch width := p.width(); {
	case width == 0 && event.Time.Sub(transfer.printedAt) >= plainLineEvery:
		transfer.printedAt = event.Time
		event.Message = errs.Plain(event.Path + ": " + transfer.figures())
		fmt.Fprintln(p.w, eventLine(event))
	case width > 0 && event.Time.Sub(transfer.first.Time) >= barAfter:
		// A line that wrapped could not be drawn over.
		line := human.Line(transfer.bar() + " " + transfer.figures() + "  " + event.Path)
		fmt.Fprint(p.w, "\r\x1b[K"+human.Fit(line, width-1))
		p.barShown = true
	}
}

func (t *transferProgress) bar() string {
	const cells = 20
	full := int(min(cells*t.latest.Bytes/max(t.latest.TotalBytes, 1), cells))
	return strings.Repeat("█", full) + strings.Repeat("░", cells-full)
}

func (t *transferProgress) figures() string {
	text := human.Bytes(t.latest.Bytes) + " of " + human.Bytes(t.latest.TotalBytes)
	rate := float64(t.latest.Bytes-t.older.Bytes) / t.latest.Time.Sub(t.older.Time).Seconds()
	if rate >= 1 {
		left := time.Duration(float64(t.latest.TotalBytes-t.latest.Bytes) / rate * float64(time.Second))
		text += fmt.Sprintf(", %s/s, %s left", human.Bytes(int64(rate)), human.Duration(left))
	}
	return text
}
