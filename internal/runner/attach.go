package runner

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// Attachment is how one call takes part in a run.
type Attachment struct {
	Stdout, Stderr io.Writer
	OnChange       func(Info)     // hears of each new status or attempt
	Owns           bool           // the end of the context stops the run
	Line           *CapacityLine  // nil outside a sweep
	Peers          int            // how many machines its sweep may have at once
	Lock           *runstore.Lock // if the caller has it already
	Lender         Lender         // for a plan with LentBy
	MetricsSize    int64          // of the result; 0: MaxMetricsSize
	// OnMetrics is called whenever the stored metrics may have grown.
	OnMetrics func()
	// Limit, if set, is the run's spend limit, which its sweep may raise at any time.
	Limit func() money.Micros

	untilStarted bool // leave once the command has started
	noReserve    bool // leave rather than pay for a machine
	attending    bool // nobody hears the events, so they are stored
}

// errLeft says that a call has returned, as it was meant to, from a run that goes on.
var errLeft = errors.New("the run goes on")

func goesOn(id string, cause error) error {
	return errs.Errorf("%s goes on, and {Client.GetRun} finds it again: %w", id, cause)
}

// Attach drives the run, or watches the one who does. Its caller has entered the group.
func (r *Run) Attach(ctx context.Context, how Attachment) Result {
	return r.resultWithin(cmp.Or(how.MetricsSize, MaxMetricsSize), r.attach(ctx, how))
}

// attach returns why the run has not ended, or why a follower has not seen all its output.
func (r *Run) attach(ctx context.Context, how Attachment) error {
	following, leave := context.WithCancelCause(ctx)
	defer leave(nil)
	view := r.openView(how, leave)
	err := r.takePart(following, how, view)
	if writeErr := view.close(ctx); writeErr != nil && !errors.Is(err, writeErr) {
		return errors.Join(err, writeErr)
	}
	return err
}

func (r *Run) takePart(ctx context.Context, how Attachment, view *view) (err error) {
	for lock := how.Lock; ; lock = nil {
		if lock == nil {
			lock, err = r.awaitLock(ctx)
		}
		if errors.Is(err, errStillDriven) {
			if !how.Owns {
				return goesOn(r.id, sandbox.ContextError(ctx))
			}
			if err := r.folder.RequestStop(); err != nil {
				return err
			}
			ctx = context.WithoutCancel(ctx)
			lock, err = r.awaitLock(ctx)
		}
		if lock == nil {
			return err
		}
		if err = r.driveWith(ctx, lock, how, view); errors.Is(err, errDeposed) {
			if err = r.reload(); err != nil {
				return err
			}
			continue
		}
		if !r.ended() && !how.noReserve && !how.attending {
			r.handOver()
		}
		return err
	}
}

func (r *Run) driveWith(ctx context.Context, lock *runstore.Lock, how Attachment, view *view) error {
	defer lock.Unlock()
	if err := r.reload(); err != nil || r.ended() {
		return err
	}
	d := &driver{Run: r, how: how, view: view, lock: lock, record: r.Record().Clone(), handles: map[string]Machine{}}
	return d.drive(ctx)
}

var (
	errStillDriven = errors.New("another call drives the run")
	errDeposed     = errors.New("another call has taken the run over")
)

// stallTimeout is how long a stop waits for a driver that shows no sign of life, as after Ctrl-Z.
const stallTimeout = 8 * time.Second

// awaitLock returns nil and no error if the run ends first, and errStillDriven if ctx does.
func (r *Run) awaitLock(ctx context.Context) (*runstore.Lock, error) {
	changed := make(chan struct{}, 1)
	defer r.watch(func() { wait.Wake(changed) })()
	beat, heardAt := r.folder.Heartbeat(), time.Now()
	for {
		if lock, err := r.folder.TryLock(); lock != nil || err != nil {
			return lock, err
		}
		if err := r.reload(); err != nil || r.ended() {
			return nil, err
		}
		if latest := r.folder.Heartbeat(); latest != beat || !r.folder.StopRequested() {
			beat, heardAt = latest, time.Now()
		} else if time.Since(heardAt) > stallTimeout {
			r.emit(event.Notice, "%s is taken over from a program that does not answer, and may be suspended", r.title())
			if err := r.folder.Depose(beat); err != nil {
				return nil, err
			}
			continue
		}
		if !wait.Sleep(ctx, stallTimeout, changed) {
			return nil, errStillDriven
		}
	}
}

// watch calls changed whenever another process may have changed the run, until stop has returned.
func (r *Run) watch(changed func()) (stop func()) {
	return wait.Alongside(context.Background(), func(ctx context.Context) { r.folder.Watch(ctx, changed) })
}
