package runner

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/runner/logtail"
)

// viewGrace is how long a call whose context has ended waits for the caller's writers.
const viewGrace = 5 * time.Second

// view feeds the caller's writers and callback from a goroutine of its own,
// and reads output back from the state folder, so that they never hold up the run.
type view struct {
	run       *Run
	how       Attachment
	wake      chan struct{}
	finish    context.CancelFunc
	done      chan struct{}
	abandoned atomic.Bool
	leave     context.CancelCauseFunc // makes a follower return
	writeErr  error                   // of a follower's writers; read once done is closed

	mu      sync.Mutex
	last    Info
	changes []Info
}

func (r *Run) openView(how Attachment, leave context.CancelCauseFunc) *view {
	open, finish := context.WithCancel(context.Background())
	v := &view{run: r, how: how, leave: leave, wake: make(chan struct{}, 1), finish: finish, done: make(chan struct{})}
	v.noteChange()
	go v.show(open)
	return v
}

func (v *view) noteChange() {
	if v.how.OnChange == nil {
		return
	}
	info := v.run.Info()
	v.mu.Lock()
	defer v.mu.Unlock()
	if info.Status != v.last.Status || len(info.Record.Attempts) != len(v.last.Record.Attempts) {
		v.last, v.changes = info, append(v.changes, info)
		wait.Wake(v.wake)
	}
}

// takeChanges holds a final status back until the last line has been shown.
func (v *view) takeChanges(closing bool) (changes []Info) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if closing || !v.last.Status.Ended() {
		changes, v.changes = v.changes, nil
	}
	return changes
}

func (v *view) show(open context.Context) {
	defer close(v.done)
	defer v.run.watch(func() { wait.Wake(v.wake) })()
	logs, events := logtail.Reader{Stdout: v.gated(v.how.Stdout), Stderr: v.gated(v.how.Stderr)}, storedEvents{run: v.run}
	for more, warned := true, false; more; {
		select {
		case <-v.wake:
		case <-open.Done():
			more = false
		}
		if v.how.OnMetrics != nil {
			v.how.OnMetrics()
		}
		var err error
		if logs.Stdout != nil || logs.Stderr != nil {
			err = logs.Copy(v.run.log(), !more)
		}
		if !v.how.attending {
			events.replay()
		}
		if !more && !v.abandoned.Load() {
			err = errors.Join(err, logtail.Flush(v.how.Stdout, v.how.Stderr))
		}
		if err != nil && !warned && !v.abandoned.Load() {
			warned = true
			v.failed(err)
		}
		for _, info := range v.takeChanges(!more) {
			if !v.abandoned.Load() {
				v.how.OnChange(info)
			}
		}
	}
}

// failed lets an owner stay, since its leaving would stop the run.
func (v *view) failed(err error) {
	if v.how.Owns {
		v.run.emit(event.Warning, "%s goes on, but its output cannot be shown: %v", v.run.id, err)
		return
	}
	v.writeErr = errs.Errorf("write the output of %s: %w", v.run.id, err)
	v.leave(v.writeErr)
}

// close shows what is left. Close waits for this call before it releases other
// sandboxes, so a writer that is stuck is left behind.
func (v *view) close(ctx context.Context) error {
	v.noteChange()
	v.finish()
	select {
	case <-v.done:
	case <-ctx.Done():
		wait.Sleep(context.Background(), viewGrace, v.done)
		v.abandoned.Store(true)
	}
	if !wait.IsClosed(v.done) {
		return nil
	}
	return v.writeErr
}

func (v *view) gated(to io.Writer) io.Writer {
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
