package runner

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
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

// Attend drives every run that has no driver, until all have ended or are beyond this client.
func (r *Runner) Attend(ctx context.Context) (problems error) {
	type outcome struct {
		id  string
		err error
	}
	known, outcomes := map[string]bool{}, make(chan outcome)
	for busy := 0; ; {
		ids, err := r.store.IDs(true)
		for _, id := range ids {
			if !known[id] && ctx.Err() == nil {
				known[id] = true
				busy++
				go func() { outcomes <- outcome{id, r.attend(ctx, id)} }()
			}
		}
		if busy == 0 {
			return errors.Join(problems, err, context.Cause(ctx))
		}
		select {
		case done := <-outcomes:
			busy--
			problems = errors.Join(problems, done.err)
		case <-time.After(scanEvery):
		}
	}
}

// attend returns an error only if this client can do nothing for the run.
func (r *Runner) attend(ctx context.Context, id string) error {
	failures := 0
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
		lock, err := run.folder.TryLock()
		if lock != nil {
			err = run.attach(ctx, Attachment{Lock: lock, attending: true})
		}
		switch {
		case run.ended() || ctx.Err() != nil:
			return nil
		case err == nil:
		case errors.Is(err, errs.ErrAuth) || errors.Is(err, errs.ErrInvalid) && !run.hasOutcome() || errors.Is(err, provider.ErrElsewhere):
			run.storeEvent(event.New(event.Warning, "An attendant had to leave %s: %v", run.title(), err))
			return err
		default:
			pause = min(5*time.Second<<min(failures, 10), longestRetry)
			failures++
			run.emit(event.Notice, "%s is tried again in %s: %v", run.title(), human.Duration(pause), err)
		}
	}
	return nil
}

func (r *Run) hasOutcome() bool { return r.Record().Outcome != nil }

// discardUnstored clears away the variables of a run whose maker died before it was stored. It is false while that lives.
func (r *Runner) discardUnstored(id string) (gone bool) {
	folder, _ := r.store.Folder(id)
	if folder.Driven() {
		return false
	}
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

// handOver leaves a run to an attendant, and says what happens without one.
func (r *Run) handOver() {
	record := r.Record()
	if record.Ended() {
		return
	}
	attended := false
	if leave := r.runner.LeaveAttendant; leave != nil {
		err := leave()
		if attended = err == nil; !attended {
			r.emit(event.Warning, "%s has no attendant, so use {Client.Attend}: %v", r.title(), err)
		}
	}
	if phaseOf(&record) == running {
		r.sayWait.Do(func() { r.emit(event.Notice, "%s %v", r.title(), r.describeWait(&record, attended)) })
	}
}

func (r *Run) describeWait(record *runstore.Record, attended bool) errs.Text {
	attempt := record.Current()
	text := errs.Sprintf("goes on with no attendant, so only a follower or {Client.Attend} copies its checkpoint and restarts it")
	if attended {
		text = errs.Plain("goes on, with an attendant on this computer to look after it")
	}
	entry, err := r.runner.source.Entry(attempt.Sandbox)
	if err != nil {
		return text
	}
	left, chosen := entry.Left(time.Now()), record.Plan.CollectWithin
	if attempt.Kept != "" {
		chosen = cmp.Or(chosen, keptWait)
	}
	longest, span := left, "until its limit"
	switch {
	case chosen > 0 && chosen < left:
		longest, span = chosen, "for "+human.Duration(chosen)
	case chosen == 0 && left > leastWait:
		longest, span = max(entry.Duration/2, leastWait), "as long as it ran, and at least an hour"
	}
	if entry.Rate.Hourly > 0 {
		span += ", which may cost " + entry.Rate.Cost(min(longest, left)).String()
	}
	fate := "Its outputs then end with it"
	if attempt.Kept != "" {
		fate = "Its outputs outlive it"
	}
	return errs.Sprintf("%v. If nobody collects it when it ends, its machine waits %s. %s", text, span, fate)
}
