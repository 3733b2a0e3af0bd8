package runner

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// Run is the engine of a gpudev.Run, whose comments are the contract of its methods.
type Run struct {
	runner  *Runner
	id      string
	folder  Folder
	onEvent event.Listener

	mu     sync.Mutex
	record runstore.Record
	seen   Status // what a look at an undriven run showed
}

// ID returns the run's id.
func (r *Run) ID() string { return r.id }

// Follow takes part in the run until it has ended. When ctx ends, the run goes on.
func (r *Run) Follow(ctx context.Context, stdout, stderr io.Writer) Result {
	ctx, exit, err := r.runner.group.Enter(ctx)
	if err != nil {
		return r.resultWith(err)
	}
	defer exit()
	return r.Attach(ctx, Attachment{Stdout: stdout, Stderr: stderr})
}

// Stop ends the command and collects the run. The error is about that alone.
func (r *Run) Stop(ctx context.Context) (Result, error) {
	_ = r.reload() // Follow reports a record that cannot be read
	if r.ended() {
		return r.Result(), nil
	}
	if err := r.folder.RequestStop(); err != nil {
		result := r.resultWith(errs.About("stop "+r.id, err))
		return result, result.Err
	}
	result := r.Follow(ctx, nil, nil)
	if record := r.Record(); record.Ended() {
		return result, errs.About(r.id, problemOf(&record))
	}
	return result, result.Err
}

// Log writes the output so far.
func (r *Run) Log(ctx context.Context, stdout, stderr io.Writer) error {
	lookErr := r.CatchUp(ctx)
	return errors.Join(r.tails(stdout, stderr).copy(), lookErr)
}

// CatchUp copies the logs and metrics of a run that nobody is driving, and leaves the run as it is.
func (r *Run) CatchUp(ctx context.Context) error {
	if r.ended() {
		return nil
	}
	ctx, exit, err := r.runner.group.Enter(ctx)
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
	record := r.Record()
	machine, err := r.currentMachine(ctx, &record)
	if machine == nil || machine.Err() != nil {
		return err
	}
	return r.outputOf(&record, machine).pullAll(ctx)
}

// Record returns what was last seen of the record. Its slices and maps are shared, and must not be changed.
func (r *Run) Record() runstore.Record {
	record, _ := r.snapshot()
	return record
}

func (r *Run) snapshot() (runstore.Record, Status) {
	r.mu.Lock()
	record, seen := r.record, r.seen
	r.mu.Unlock()
	// A failed release may have been confirmed since, by any process.
	if record.Unconfirmed != nil && !slices.ContainsFunc(record.Sandboxes, r.mayBill) {
		record.Unconfirmed = nil
	}
	return record, seen
}

func (r *Run) mayBill(sandboxID string) bool {
	entry, err := r.runner.source.Entry(sandboxID)
	return !entry.Released && !errors.Is(err, fs.ErrNotExist)
}

func (r *Run) ended() bool {
	record := r.Record()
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

// publish shows the driver's record to this handle's other users.
func (r *Run) publish(record runstore.Record) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.record, r.seen = record.Clone(), ""
}

var errForgotten = errs.Errorf("%w: its sandbox ended long ago, with the outputs on it, and the journal no longer says how", errs.ErrFailed)

// currentMachine returns the current attempt's machine, or nil if none has a use.
func (r *Run) currentMachine(ctx context.Context, record *runstore.Record) (Machine, error) {
	attempt := record.Current()
	if attempt == nil || record.Collected {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, findTimeout)
	defer cancel()
	if _, err := r.runner.source.Entry(attempt.Sandbox); errors.Is(err, fs.ErrNotExist) {
		return nil, errForgotten
	}
	machine, err := r.runner.source.Find(attempt.Sandbox)
	if err == nil {
		err = machine.Refresh(ctx)
	}
	if err != nil {
		return nil, errs.Errorf("find the sandbox of %s: %w", r.id, err)
	}
	return machine, nil
}

// emit posts an event about the run. Its message has the format of errs.Sprintf.
func (r *Run) emit(kind event.Kind, format string, args ...any) {
	record := r.Record()
	news := event.New(kind, format, args...)
	news.RunID, news.SandboxName, news.Elapsed = r.id, record.Name, time.Since(record.CreatedAt)
	if attempt := record.Current(); attempt != nil && kind == event.Run {
		news.SandboxID = attempt.Sandbox
	}
	r.runner.group.Post(news, r.onEvent)
}

// title names the run in events.
func (r *Run) title() string {
	if name := r.Record().Name; name != "" {
		return r.id + " (" + name + ")"
	}
	return r.id
}
