package runner

import (
	"context"
	"errors"
	"io"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/sandbox"
)

// Attachment is how one call takes part in a run.
type Attachment struct {
	Stdout, Stderr io.Writer
	OnChange       func(Info)    // hears of each new status or attempt
	Owns           bool          // the end of the context stops the run
	Line           *CapacityLine // nil outside a sweep
	Unlock         func()        // of the run's lock, if the caller has it already

	untilStarted bool // leave once the command has started
	noReserve    bool // leave rather than ask for a machine
}

// errLeft says that a call has returned, as it was meant to, from a run that goes on.
var errLeft = errors.New("the run goes on")

func goesOn(id string, cause error) error {
	return errs.Errorf("%s goes on, and {Client.GetRun} finds it again: %w", id, cause)
}

// Attach drives the run, or watches the one who does. Its caller has entered the group.
func (r *Run) Attach(ctx context.Context, how Attachment) Result {
	view := r.openView(how)
	err := r.takePart(ctx, how, view)
	view.close(ctx)
	return r.resultWith(err)
}

func (r *Run) takePart(ctx context.Context, how Attachment, view *view) (err error) {
	unlock := how.Unlock
	if unlock == nil {
		unlock, err = r.awaitLock(ctx)
	}
	if errors.Is(err, errStillDriven) {
		if !how.Owns {
			return goesOn(r.id, sandbox.ContextError(ctx))
		}
		if err := r.folder.RequestStop(); err != nil {
			return err
		}
		ctx = context.WithoutCancel(ctx)
		unlock, err = r.awaitLock(ctx)
	}
	if unlock == nil {
		return err
	}
	defer unlock()
	if err := r.reload(); err != nil || r.ended() {
		return err
	}
	d := &driver{Run: r, how: how, view: view, record: r.Record().Clone()}
	return d.drive(ctx)
}

var errStillDriven = errors.New("another call drives the run")

// awaitLock returns nil and no error if the run ends first, and errStillDriven if ctx does.
func (r *Run) awaitLock(ctx context.Context) (unlock func(), _ error) {
	changed := make(chan struct{}, 1)
	defer r.watch(func() { wait.Wake(changed) })()
	for {
		if unlock, err := r.folder.TryLock(); unlock != nil || err != nil {
			return unlock, err
		}
		if err := r.reload(); err != nil || r.ended() {
			return nil, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, errStillDriven
		}
	}
}

// watch calls changed whenever another process may have changed the run, until stop has returned.
func (r *Run) watch(changed func()) (stop func()) {
	return wait.Alongside(context.Background(), func(ctx context.Context) { r.folder.Watch(ctx, changed) })
}
