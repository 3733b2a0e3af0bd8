package dashboard

import (
	"maps"
	"sync"
	"time"
)

// showFailedStop is how long a failure is shown.
const showFailedStop = 10 * time.Minute

// stops holds those that are under way, or have failed.
type stops struct {
	mu       sync.Mutex
	byTarget map[Target]stop
}

type stop struct {
	done     chan struct{}
	err      error
	failedAt time.Time
}

// all leaves out old failures.
func (s *stops) all() map[Target]stop {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.byTarget, func(_ Target, old stop) bool { return old.err != nil && time.Since(old.failedAt) > showFailedStop })
	return maps.Clone(s.byTarget)
}

// start does nothing if the target is being stopped already.
func (s *stops) start(target Target, work func() error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if earlier, found := s.byTarget[target]; found && earlier.err == nil {
		return
	}
	if s.byTarget == nil {
		s.byTarget = map[Target]stop{}
	}
	done := make(chan struct{})
	s.byTarget[target] = stop{done: done}
	go func() {
		defer close(done)
		err := work()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.byTarget, target)
		if err != nil {
			s.byTarget[target] = stop{done, err, time.Now()}
		}
	}()
}

// awaitStops keeps the end of the server from leaving a machine half stopped.
func (s *Server) awaitStops() {
	for target, stop := range s.stops.all() {
		if stop.err == nil {
			s.client.Runs.Notice(nil, "Waiting until %s %s has stopped", target.Kind, target.ID)
			<-stop.done
		}
	}
}

func (r request) stopOf(target Target) Stop {
	stop, found := r.stops.all()[target]
	return Stop{Stopping: found && stop.err == nil, StopError: r.failure(nil, stop.err)}
}
