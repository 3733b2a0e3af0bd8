package runner

import (
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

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
	if phaseOf(&record) == running && record.Plan.LentBy == "" {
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
		chosen = keptWait(record)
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
	if attempt.Staging.Prefix != "" {
		return errs.Sprintf("%v. If nobody collects it when it ends, its machine sends its outputs to %s and need not wait. If that fails, it waits %s. %s",
			text, record.Plan.Bucket.Location, span, fate)
	}
	return errs.Sprintf("%v. If nobody collects it when it ends, its machine waits %s. %s", text, span, fate)
}
