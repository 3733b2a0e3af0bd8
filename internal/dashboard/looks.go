package dashboard

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/runner"
)

const (
	lookEvery   = 30 * time.Second // at a run in a list
	copyEvery   = 3 * time.Second  // of a run whose log or curves are open
	lookTimeout = time.Minute
	looksAtOnce = 8
)

// looks learns, behind the replies, what has become of the runs that nobody drives: only their machines know.
type looks struct {
	// ask finds out. If follow is set, it also copies the log and the metrics.
	ask   func(id string, follow bool) (runner.Status, error)
	turns chan struct{} // a queue, so that the last of many runs gets its look too

	mu    sync.Mutex
	byRun map[string]look
}

func newLooks(ask func(id string, follow bool) (runner.Status, error)) *looks {
	return &looks{ask: ask, turns: make(chan struct{}, looksAtOnce), byRun: map[string]look{}}
}

type look struct {
	status runner.Status // "": not yet known
	err    error
	at     time.Time
	busy   bool
}

// latest returns at once, and starts the next look if that is due.
func (l *looks) latest(id string, follow bool) look {
	every := lookEvery
	if follow {
		every = copyEvery
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	latest := l.byRun[id]
	if latest.busy || time.Since(latest.at) <= every {
		return latest
	}
	maps.DeleteFunc(l.byRun, func(_ string, old look) bool { return !old.busy && time.Since(old.at) > 10*lookEvery })
	latest.busy = true
	l.byRun[id] = latest
	go func() {
		l.turns <- struct{}{}
		status, err := l.ask(id, follow)
		<-l.turns
		l.mu.Lock()
		defer l.mu.Unlock()
		l.byRun[id] = look{status: status, err: err, at: time.Now()}
	}()
	return latest
}

// info is run.Info with the status that the latest look found. err is why that could not copy.
func (s *Server) info(run *runner.Run, follow bool) (_ runner.Info, err error) {
	info := run.Info()
	if info.Status.Ended() || run.Driven() {
		return info, nil
	}
	latest := s.looks.latest(run.ID(), follow)
	if latest.status != "" && !latest.status.Ended() { // the next reply has the ended record
		info.Status = latest.status
	}
	return info, latest.err
}

func (s *Server) look(id string, follow bool) (runner.Status, error) {
	return behind(s.client.Group, lookTimeout, func(ctx context.Context) (runner.Status, error) {
		run, err := s.client.Runs.Open(id, nil)
		if err != nil {
			return "", err
		}
		if follow {
			err = run.Peek(ctx)
		} else {
			run.Look(ctx)
		}
		return run.Info().Status, err
	})
}
