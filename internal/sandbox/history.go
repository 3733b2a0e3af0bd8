package sandbox

import (
	"context"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// History returns the steps of the sandbox's set-up, oldest first.
func (s *Sandbox) History(ctx context.Context) ([]event.Event, error) {
	s.record.reload()
	entry := s.record.snapshot()
	s.record.storeSteps(&entry)
	steps := entry.Steps
	if historian, refusal := capability[provider.Historian](s.backend, ""); refusal == nil {
		known, err := historian.History(ctx, s.record.ref())
		if err != nil {
			return nil, s.named(s.backend.wrap(err))
		}
		if len(known) > 0 {
			steps = make([]journal.Step, len(known))
			for i, step := range known {
				steps[i] = journal.Step(step)
			}
		}
	}
	events := make([]event.Event, len(steps))
	for i, step := range steps {
		events[i] = event.Event{
			Time: step.Time, Kind: event.Status, Message: errs.Plain(step.Message),
			SandboxID: s.id, SandboxName: entry.Name, Elapsed: max(step.Time.Sub(entry.CreatedAt), 0),
		}
		if i > 0 {
			events[i-1].Took = step.Time.Sub(steps[i-1].Time)
		}
	}
	return events, nil
}

// step reports progress towards readiness, and keeps it for History.
func (s *Sandbox) step(message string) {
	s.record.addStep(message)
	s.emit(event.New(event.Status, "%s", message))
}
