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
	mu       sync.Mutex
	byRun    map[string]look
	underWay int
}

type look struct {
	status runner.Status // "": not yet known
	err    error
	at     time.Time
	busy   bool
}

// info is run.Info with the status that the latest look found. If follow is set,
// the next look also copies the log and the metrics, and err is why the latest could not.
func (s *Server) info(run *runner.Run, follow bool) (_ runner.Info, err error) {
	info := run.Info()
	if info.Status.Ended() || run.Driven() {
		return info, nil
	}
	every := lookEvery
	if follow {
		every = copyEvery
	}
	s.looks.mu.Lock()
	defer s.looks.mu.Unlock()
	latest := s.looks.byRun[run.ID()]
	if !latest.busy && time.Since(latest.at) > every && s.looks.underWay < looksAtOnce {
		s.startLook(run.ID(), latest, follow)
	}
	if latest.status != "" && !latest.status.Ended() { // the next reply has the ended record
		info.Status = latest.status
	}
	return info, latest.err
}

// startLook is called under the lock.
func (s *Server) startLook(id string, latest look, follow bool) {
	l := &s.looks
	maps.DeleteFunc(l.byRun, func(_ string, old look) bool { return !old.busy && time.Since(old.at) > 10*lookEvery })
	if l.byRun == nil {
		l.byRun = map[string]look{}
	}
	latest.busy = true
	l.byRun[id] = latest
	l.underWay++
	go func() {
		status, err := s.look(id, follow)
		l.mu.Lock()
		defer l.mu.Unlock()
		l.byRun[id] = look{status: status, err: err, at: time.Now()}
		l.underWay--
	}()
}

func (s *Server) look(id string, follow bool) (runner.Status, error) {
	ctx, cancel := context.WithTimeout(context.Background(), lookTimeout)
	defer cancel()
	ctx, exit, err := s.client.Group.Enter(ctx)
	if err != nil {
		return "", err
	}
	defer exit()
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
}
