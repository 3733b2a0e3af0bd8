package runner

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/base/wait"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

const (
	// scanEvery is how soon an attendant notices a new run, or one whose driver has gone.
	scanEvery = time.Second
	// longestRetry bounds its pause after a failure, such as a full disk.
	longestRetry = 5 * time.Minute
)

// beyondClient is a failure that this client cannot get past by trying again.
type beyondClient struct{ error }

func (e beyondClient) Unwrap() error   { return e.error }
func (e beyondClient) Text() errs.Text { return errs.TextOf(e.error) }

// Duties is more work for an attendant.
type Duties interface {
	// IDs lists what is left of it.
	IDs() ([]string, error)
	// Attend returns an error only if this client can do nothing for it.
	Attend(ctx context.Context, id string) error
}

// covering is Duties that include some of the runs.
type covering interface {
	Covers(record runstore.Record) bool
}

// runDuties are the runs that no other duties cover.
type runDuties struct {
	runner *Runner
	others []Duties
	warned sync.Map // by run id
}

func (d *runDuties) IDs() ([]string, error) { return d.runner.store.IDs(true) }

func (d *runDuties) covered(record runstore.Record) bool {
	return slices.ContainsFunc(d.others, func(other Duties) bool {
		cover, covers := other.(covering)
		return covers && cover.Covers(record)
	})
}

// Attend drives every run that has no driver, until all have ended or are beyond this client.
func (r *Runner) Attend(ctx context.Context, more ...Duties) error {
	type outcome struct {
		id  string
		err error
	}
	busy, outcomes := map[string]bool{}, make(chan outcome)
	left, leftAt := map[string]error{}, map[string]time.Time{}
	all := append([]Duties{&runDuties{runner: r, others: more}}, more...)
	for {
		byID, err := list(all)
		maps.DeleteFunc(left, func(id string, _ error) bool { return byID[id] == nil })
		for _, id := range slices.Sorted(maps.Keys(byID)) {
			// What stood in its way may be mended while others keep this call going.
			at, wasLeft := leftAt[id]
			if !busy[id] && ctx.Err() == nil && (!wasLeft || len(busy) > 0 && time.Since(at) > longestRetry) {
				busy[id] = true
				go func() { outcomes <- outcome{id, byID[id].Attend(ctx, id)} }()
			}
		}
		if len(busy) == 0 {
			return errors.Join(errors.Join(slices.Collect(maps.Values(left))...), err, context.Cause(ctx))
		}
		select {
		case done := <-outcomes:
			delete(busy, done.id)
			if left[done.id] = done.err; done.err != nil || r.isActive(done.id) {
				leftAt[done.id] = time.Now()
			}
		case <-time.After(scanEvery):
		}
	}
}

func list(all []Duties) (byID map[string]Duties, problems error) {
	byID = map[string]Duties{}
	for _, duties := range all {
		ids, err := duties.IDs()
		for _, id := range ids {
			byID[id] = duties
		}
		problems = errors.Join(problems, err)
	}
	return byID, problems
}

// isActive is still true of a run that has ended if a full or read-only disk keeps its mark.
func (r *Runner) isActive(id string) bool {
	ids, _ := r.store.IDs(true)
	return slices.Contains(ids, id)
}

func (d *runDuties) Attend(ctx context.Context, id string) error {
	r, failures := d.runner, 0
	for pause := time.Duration(0); wait.Sleep(ctx, pause, nil); {
		pause = scanEvery
		run, err := r.Open(id, nil)
		if errors.Is(err, fs.ErrNotExist) && !r.discardUnstored(id) {
			continue
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err != nil || run.ended() {
			return err
		}
		if d.covered(run.Record()) {
			continue
		}
		lock, err := run.folder.TryLock()
		if lock != nil {
			err = run.attach(ctx, Attachment{Lock: lock, attending: true})
		}
		switch {
		case run.ended() || ctx.Err() != nil:
			return nil
		case err == nil:
		case errors.Is(err, errs.ErrAuth) || errors.As(err, new(beyondClient)) || errors.Is(err, provider.ErrElsewhere):
			if _, warned := d.warned.LoadOrStore(id, true); !warned {
				run.storeEvent(event.New(event.Warning, "An attendant had to leave %s: %v", run.title(), err))
			}
			return err
		default:
			pause = min(5*time.Second<<min(failures, 10), longestRetry)
			failures++
			run.emit(event.Notice, "%s is tried again in %s: %v", run.title(), human.Duration(pause), err)
		}
	}
	return nil
}

// discardUnstored clears away the variables of a run whose maker died before it was stored. It is false while that lives.
func (r *Runner) discardUnstored(id string) (gone bool) {
	folder, _ := r.store.Folder(id)
	if !r.isActive(id) {
		return true
	}
	lock, err := folder.TryLock()
	if lock == nil {
		return err != nil
	}
	defer lock.Unlock()
	if _, err := folder.Load(); !errors.Is(err, fs.ErrNotExist) {
		return false
	}
	folder.Discard()
	return true
}

// Collect finishes the runs that are over, or were never started, with nobody
// attached, and returns the ids of their latest sandboxes. It pays for no machine.
func (r *Runner) Collect(ctx context.Context) (sandboxes []string, _ error) {
	ids, listErr := r.store.IDs(true)
	sandboxes, err := wait.Gather(ids, func(id string) ([]string, error) {
		run, err := r.Open(id, nil)
		if errors.Is(err, fs.ErrNotExist) {
			r.discardUnstored(id)
			return nil, nil
		}
		if err != nil {
			return nil, err
		}
		run.Look(ctx)
		if info := run.Info(); info.Status != Uncollected && (info.Status != Interrupted || !mayNeverHaveStarted(&info.Record)) {
			return nil, nil
		}
		lock, err := run.folder.TryLock()
		if lock == nil {
			return nil, err
		}
		err = run.attach(ctx, Attachment{Lock: lock, noReserve: true})
		info := run.Info()
		if !info.Status.Ended() && !errors.Is(err, errLeft) {
			return nil, err
		}
		return []string{info.Hardware.Sandbox}, nil
	})
	return sandboxes, errors.Join(listErr, err)
}
