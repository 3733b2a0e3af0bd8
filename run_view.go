package gpudev

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpudev-go/gpudev/internal/runner/logtail"
)

// viewGrace is how long a call whose context has ended waits for the caller's writers.
const viewGrace = 5 * time.Second

// runView feeds the caller's writers and callback from a goroutine of its own,
// and reads output back from the state folder, so that they never hold up the run.
type runView struct {
	run       *Run
	how       attachment
	wake      chan struct{}
	finish    context.CancelFunc
	done      chan struct{}
	abandoned atomic.Bool

	mu      sync.Mutex
	last    RunInfo
	changes []RunInfo
}

func (r *Run) openView(how attachment) *runView {
	open, finish := context.WithCancel(context.Background())
	v := &runView{run: r, how: how, wake: make(chan struct{}, 1), finish: finish, done: make(chan struct{})}
	v.noteChange()
	go v.show(open)
	return v
}

func (v *runView) noteChange() {
	if v.how.onChange == nil {
		return
	}
	info := v.run.Info()
	v.mu.Lock()
	defer v.mu.Unlock()
	if info.Status != v.last.Status || info.Attempts != v.last.Attempts {
		v.last, v.changes = info, append(v.changes, info)
		nudge(v.wake)
	}
}

// takeChanges holds a final status back until the last line has been shown.
func (v *runView) takeChanges(closing bool) (changes []RunInfo) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if closing || !v.last.Status.ended() {
		changes, v.changes = v.changes, nil
	}
	return changes
}

func (v *runView) show(open context.Context) {
	defer close(v.done)
	logs := v.run.tails(v.gated(v.how.stdout), v.gated(v.how.stderr))
	for more, warned := true, false; more; {
		more = pause(open, attachPoll, v.wake)
		err := logs.copy()
		if !more {
			err = errors.Join(err, v.endLines())
		}
		if err != nil && !warned && !v.abandoned.Load() {
			warned = true
			v.run.emit(EventWarning, fmt.Sprintf("%s goes on, but its output cannot be shown: %v", v.run.ID(), err))
		}
		for _, info := range v.takeChanges(!more) {
			if !v.abandoned.Load() {
				v.how.onChange(info)
			}
		}
	}
}

func (v *runView) endLines() (err error) {
	for _, to := range []io.Writer{v.how.stdout, v.how.stderr} {
		if lines, ok := to.(*logtail.Prefixer); ok && !v.abandoned.Load() {
			err = errors.Join(err, lines.Flush())
		}
	}
	return err
}

// close shows what is left. Close waits for this call before it releases other
// sandboxes, so a writer that is stuck is left behind.
func (v *runView) close(ctx context.Context) {
	v.noteChange()
	v.finish()
	select {
	case <-v.done:
	case <-ctx.Done():
		pause(context.Background(), viewGrace, v.done)
		v.abandoned.Store(true)
	}
}

func (v *runView) gated(to io.Writer) io.Writer {
	if to == nil {
		return nil
	}
	return gatedWriter{to, &v.abandoned}
}

type gatedWriter struct {
	to   io.Writer
	shut *atomic.Bool
}

func (w gatedWriter) Write(data []byte) (int, error) {
	if w.shut.Load() {
		return 0, io.ErrClosedPipe
	}
	return w.to.Write(data)
}

type logTails [2]*logtail.Tail

func (r *Run) tails(stdout, stderr io.Writer) logTails {
	return logTails{{Path: r.folder.Stdout(), To: stdout}, {Path: r.folder.Stderr(), To: stderr}}
}

func (t logTails) copy() error { return errors.Join(t[0].Copy(), t[1].Copy()) }
