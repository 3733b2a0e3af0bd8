package runner

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/runner/logtail"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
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

	sayWait sync.Once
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

// RequestStop asks its driver to stop it, and does not wait.
func (r *Run) RequestStop() error { return r.folder.RequestStop() }

// RequestEarlyStop is RequestStop that makes no failure of it.
func (r *Run) RequestEarlyStop() error { return r.folder.RequestEarlyStop() }

// Log writes the output so far, from an offset or, if tail is positive, as its last lines. It returns where that ends.
func (r *Run) Log(ctx context.Context, from logtail.Offset, tail int, stdout, stderr io.Writer) (logtail.Offset, error) {
	if from.Stdout < 0 || from.Stderr < 0 || tail < 0 {
		return from, errs.Invalid("a log has no negative offset or tail")
	}
	lookErr := r.CatchUp(ctx)
	log := r.log()
	if tail > 0 {
		start, err := log.Tail(tail)
		if err != nil {
			return from, errors.Join(err, lookErr)
		}
		from = logtail.Offset{Stdout: max(from.Stdout, start.Stdout), Stderr: max(from.Stderr, start.Stderr)}
	}
	reader := logtail.Reader{Stdout: stdout, Stderr: stderr, Offset: from}
	err := reader.Copy(log, true)
	return reader.Offset, errors.Join(err, lookErr)
}

func (r *Run) log() logtail.Log {
	files := r.folder.Files()
	log := logtail.Log{Stdout: files.Stdout(), Stderr: files.Stderr()}
	for i, attempt := range r.Record().Attempts {
		log.Attempts = append(log.Attempts, logtail.Attempt{Order: files.Order(i + 1), Start: logtail.Offset{Stdout: attempt.Stdout, Stderr: attempt.Stderr}})
	}
	return log
}

// CatchUp brings the handle up to date. If nobody drives the run, it copies the logs and metrics itself.
func (r *Run) CatchUp(ctx context.Context) error {
	if r.ended() {
		return nil
	}
	ctx, exit, err := r.runner.group.Enter(ctx)
	if err != nil {
		return err
	}
	defer exit()
	lock, err := r.folder.TryLock()
	if lock == nil {
		return errors.Join(err, r.reload())
	}
	defer r.Look(ctx)
	keptHere, err := r.pullLogs(ctx)
	if !keptHere {
		lock.Unlock()
		return err
	}
	// Collecting needs no machine here, and the only way to the log.
	if err := r.attach(ctx, Attachment{Lock: lock, noReserve: true}); !errors.Is(err, errLeft) {
		return err
	}
	return nil
}

func (r *Run) pullLogs(ctx context.Context) (keptHere bool, _ error) {
	if err := r.reload(); err != nil {
		return false, err
	}
	record := r.Record()
	machine, err := r.currentMachine(ctx, &record)
	switch {
	case (errors.Is(err, errForgotten) || machine != nil && machine.Err() != nil) && r.isStaged(ctx, &record):
	case errors.Is(err, errForgotten) && record.Current().Kept == runstore.OnComputer:
	case machine == nil:
		return false, err
	case machine.Err() == nil:
		output := r.outputOf(&record, machine)
		return false, errors.Join(output.pull(ctx, runscript.Stdout, runscript.Stderr), output.pullNews(ctx))
	case !worthReopening(&record, facts{machineErr: machine.Err()}):
		return false, nil
	case record.Current().Kept == runstore.OnDisk:
		r.emit(event.Notice, "%s has the rest of its output on disk %s, until it is collected with `gpudev result %s` or {Run.Wait}", r.title(), record.Plan.Machine.Disk, r.id)
		return false, nil
	}
	return true, nil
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
	if record.Unconfirmed != nil && !slices.ContainsFunc(record.Sandboxes, func(id string) bool { return r.mayBill(&record, id) }) {
		record.Unconfirmed = nil
	}
	return record, seen
}

func (r *Run) mayBill(record *runstore.Record, sandboxID string) bool {
	if bill, _ := storedBill(record, sandboxID); bill.Final {
		return false
	}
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

var errForgotten = errs.Errorf("%w: the journal no longer has its sandbox, so its outputs cannot be fetched", errs.ErrFailed)

// currentMachine returns the current attempt's machine, or nil if none has a use.
func (r *Run) currentMachine(ctx context.Context, record *runstore.Record) (Machine, error) {
	attempt := record.Current()
	if attempt == nil || record.Collected {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, findTimeout)
	defer cancel()
	id := cmp.Or(attempt.Reopened, attempt.Sandbox)
	if _, err := r.runner.source.Entry(id); errors.Is(err, fs.ErrNotExist) {
		return nil, errForgotten
	}
	machine, err := r.runner.source.Find(id)
	if err != nil {
		err = beyondClient{err}
	} else {
		err = machine.Refresh(ctx)
	}
	if err != nil {
		return nil, errs.Errorf("find the sandbox of %s: %w", r.id, err)
	}
	return r.seat(record, machine), nil
}

// seat returns the machine of the current attempt as the run may use it.
func (r *Run) seat(record *runstore.Record, machine Machine) Machine {
	if record.Plan.LentBy == "" {
		return machine
	}
	return tenant{machine, r.attemptName(len(record.Attempts))}
}

// emit posts an event about the run. Its message has the format of errs.Sprintf.
func (r *Run) emit(kind event.Kind, format string, args ...any) {
	r.post(event.New(kind, format, args...))
}

func (r *Run) post(news event.Event) {
	record := r.Record()
	news.RunID, news.SandboxName, news.Elapsed = r.id, record.Name, time.Since(record.CreatedAt)
	if attempt := record.Current(); attempt != nil && news.Kind == event.Run {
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
