package gpudev

import (
	"context"
	"time"

	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// maxSteps bounds the history of a request that waits for days.
const maxSteps = 200

// History returns the steps of the sandbox's set-up, oldest first, with how
// long each took in Event.Took.
func (s *Sandbox) History(ctx context.Context) ([]Event, error) {
	s.reload()
	entry := s.snapshot()
	s.storeSteps(&entry)
	steps := entry.Steps
	if historian, err := capability[provider.Historian](s.backend, ""); err == nil {
		known, err := historian.History(ctx, s.ref())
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
	events := make([]Event, len(steps))
	for i, step := range steps {
		events[i] = Event{
			Time: step.Time, Kind: EventStatus, Message: step.Message,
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
	s.addStep(message)
	s.emit(Event{Kind: EventStatus, Message: message})
}

func (s *Sandbox) addStep(message string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	kept := min(len(s.steps), maxSteps-1)
	s.steps = append(s.steps[:kept:kept], journal.Step{Time: time.Now(), Message: message})
}

// storeSteps puts the history, which only the requester sees being made, in the entry.
func (s *Sandbox) storeSteps(e *journal.Entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.requester {
		e.Steps = s.steps
	}
}
