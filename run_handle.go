package gpudev

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// Run is a handle on a run, from [Client.StartRun], [Client.GetRun] or
// [Client.Runs]. Any number of goroutines and processes may use one run: one of
// them drives it, and another takes over when that one leaves.
type Run struct {
	client  *Client
	folder  runstore.Folder
	onEvent func(Event)

	mu     sync.Mutex
	record runstore.Record
	seen   RunStatus // what a look at an undriven run showed
}

// ID returns the run's id, such as "run-k4t9".
func (r *Run) ID() string { return r.folder.ID }

// Wait is [Run.Follow] without the output.
func (r *Run) Wait(ctx context.Context) (RunResult, error) { return r.Follow(ctx, nil, nil) }

// Follow writes the run's output from its first byte, and returns what
// [Client.Run] does once the run has ended and been collected. Meanwhile it
// copies checkpoints and answers preemptions. When ctx ends, the run goes on.
// Either writer may be nil.
func (r *Run) Follow(ctx context.Context, stdout, stderr io.Writer) (RunResult, error) {
	ctx, exit, err := r.client.enter(ctx)
	if err != nil {
		return r.resultWith(err)
	}
	defer exit()
	return r.attach(ctx, attachment{stdout: stdout, stderr: stderr})
}

// Stop ends the command, fetches the outputs and releases the sandbox. The
// error is nil if all that worked, or if the run had ended: the result's Err
// says how the run itself went. A command that has exited keeps its outcome.
func (r *Run) Stop(ctx context.Context) (RunResult, error) {
	if _ = r.reload(); r.ended() { // Wait reports a record that cannot be read
		return r.result(), nil
	}
	if err := r.folder.RequestStop(); err != nil {
		return r.resultWith(fmt.Errorf("stop %s: %w", r.ID(), err))
	}
	result, err := r.Wait(ctx)
	switch record := r.snapshot(); {
	case !record.Ended():
		return result, err
	case problemOf(&record) != nil:
		return result, fmt.Errorf("%s: %w", r.ID(), problemOf(&record))
	}
	return result, nil
}

// Log writes the output so far, and does not wait for more. Either writer may be nil.
func (r *Run) Log(ctx context.Context, stdout, stderr io.Writer) error {
	lookErr := r.catchUp(ctx)
	return errors.Join(r.tails(stdout, stderr).copy(), lookErr)
}

// Result returns the run's result. Before the end it has the metrics so far,
// an ExitCode of -1 and no Value: see Info for the status. The error is only
// about getting them; the result's Err says how the run went.
func (r *Run) Result(ctx context.Context) (RunResult, error) {
	err := r.catchUp(ctx)
	return r.result(), err
}

// catchUp copies the logs and metrics of a run that nobody is driving.
func (r *Run) catchUp(ctx context.Context) error {
	if record := r.snapshot(); record.Ended() {
		return nil
	}
	ctx, exit, err := r.client.enter(ctx)
	if err != nil {
		return err
	}
	defer exit()
	unlock, err := r.folder.TryLock()
	if unlock != nil {
		defer unlock()
	}
	if err = errors.Join(err, r.reload()); err != nil || unlock == nil {
		return err
	}
	return r.newDriver(attachment{}, nil).peek(ctx)
}

// attachment is how one call takes part in a run.
type attachment struct {
	stdout, stderr io.Writer
	onChange       func(RunInfo) // hears of each new status or attempt
	owns           bool          // the end of the context stops the run
	untilStarted   bool          // leave once the command has started
	noReserve      bool          // leave rather than ask for a machine
	line           *capacityLine // nil outside a sweep
	unlock         func()        // of the run's lock, if the caller has it already
}

// errLeft says that a call has returned, as it was meant to, from a run that goes on.
var errLeft = errors.New("the run goes on")

const attachPoll = 100 * time.Millisecond

// attach drives the run, or watches the one who does.
func (r *Run) attach(ctx context.Context, how attachment) (RunResult, error) {
	view := r.openView(how)
	err := r.takePart(ctx, how, view)
	view.close(ctx)
	return r.resultWith(err)
}

func (r *Run) takePart(ctx context.Context, how attachment, view *runView) (err error) {
	for how.unlock == nil {
		if how.unlock, err = r.folder.TryLock(); err != nil {
			return err
		}
		if how.unlock != nil {
			break
		}
		if err := r.reload(); err != nil || r.ended() {
			return err
		}
		if pause(ctx, attachPoll, nil) {
			continue
		}
		if !how.owns {
			return r.stillRunning(ctx)
		}
		if err := r.folder.RequestStop(); err != nil {
			return err
		}
		ctx = context.WithoutCancel(ctx)
	}
	defer how.unlock()
	if err := r.reload(); err != nil || r.ended() {
		return err
	}
	return r.newDriver(how, view).drive(ctx)
}

func (r *Run) stillRunning(ctx context.Context) error {
	return fmt.Errorf("%s goes on, and GetRun finds it again: %w", r.ID(), contextError(ctx))
}

func (r *Run) snapshot() runstore.Record {
	r.mu.Lock()
	record := r.record
	r.mu.Unlock()
	return r.upToDate(record)
}

// upToDate drops a failed release that has been confirmed since, by whichever process.
func (r *Run) upToDate(record runstore.Record) runstore.Record {
	mayBill := func(id string) bool {
		entry, err := r.client.journal.Read(id)
		return !entry.Released && !errors.Is(err, fs.ErrNotExist)
	}
	if record.Unconfirmed != nil && !slices.ContainsFunc(record.Sandboxes, mayBill) {
		record.Unconfirmed = nil
	}
	return record
}

func (r *Run) ended() bool {
	record := r.snapshot()
	return record.Ended()
}

func (r *Run) reload() error {
	// Read under the lock, so that it cannot replace a newer record that the driver has published.
	r.mu.Lock()
	defer r.mu.Unlock()
	record, err := r.folder.Load()
	if err == nil {
		r.record, r.seen = *record, ""
	}
	return err
}

// publish shows a record to this handle's other users, who must not see later changes to it.
func (r *Run) publish(record runstore.Record) {
	record.Attempts, record.Sandboxes = slices.Clone(record.Attempts), slices.Clone(record.Sandboxes)
	r.mu.Lock()
	r.record, r.seen = record, ""
	r.mu.Unlock()
}

func (r *Run) emit(kind EventKind, message string) {
	record := r.snapshot()
	event := Event{Kind: kind, Message: message, RunID: r.ID(), SandboxName: record.Name, Elapsed: time.Since(record.CreatedAt)}
	if attempt := record.Current(); attempt != nil && kind == EventRun {
		event.SandboxID = attempt.Sandbox
	}
	r.client.events.post(event, r.onEvent)
}
