package sweep

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/search"
)

// state is how far a trial has got. On a shared machine it is known before the run has been collected.
type state int

const (
	waiting state = iota
	running
	succeeded
	stopped // by the stopper, on request, or at the sweep's or the state folder's limit
	failed
	stateCount
)

// trial is a Trial with how far it has got.
type trial struct {
	Trial
	index     int // in sweep.trials, and in what the sampler sees
	state     state
	stored    runstore.Trial
	continues []string // its ended runs that left a checkpoint
	finished  bool     // nothing is to be gained from another run
	result    runner.Result
	efforts   []effort // of its runs that have returned
	score     score
	cut       bool        // by the sweep's limit
	ranOn     string      // a sandbox
	earlier   *runner.Run // that finished it before this call, until the caller has been told
	unstored  bool
	unbilled  money.Micros // of its costs, what is only a worst case

	// Of its run under way.
	run       *runner.Run
	account   *account // unless it shares machines
	lender    *lender  // if it does
	progress  *progress
	began     time.Time
	leftOver  bool // it was over before this call, and only waits to be collected
	pickedUp  bool // an earlier call made it
	withdrawn bool
	counted   bool // among this call's failures
	extraRuns int
}

func (t *trial) sampled() bool { return t.stored.Sampled > 0 }

func (t *trial) setCost(of string, cost money.Micros) {
	if t.stored.Costs == nil {
		t.stored.Costs = map[string]money.Micros{}
	}
	t.stored.Costs[of] = cost
}

// spent covers all its runs, and its part of the machines that it shared, and the clones that it has left.
func (t *trial) spent() (sum money.Micros) {
	for _, cost := range t.stored.Costs {
		sum += cost
	}
	return sum - t.unbilled + storageCost(t.stored.Kept)
}

// effort is what one run adds to its trial's time and attempts.
type effort struct {
	run          string
	took, waited time.Duration
	attempts     int
}

func (t *trial) noteEffort(result runner.Result) {
	t.efforts = slices.DeleteFunc(t.efforts, func(e effort) bool { return e.run == result.ID })
	t.efforts = append(t.efforts, effort{result.ID, result.Took, result.Waited, result.Attempts})
}

// withEarlierRuns makes the time and the attempts of the latest run's result the whole trial's.
func (t *trial) withEarlierRuns(result runner.Result) runner.Result {
	for _, e := range t.efforts {
		if e.run != result.ID {
			result.Took, result.Waited, result.Attempts = result.Took+e.took, result.Waited+e.waited, result.Attempts+e.attempts
		}
	}
	return result
}

func (s *sweep) add(t *trial) {
	t.index, s.trials = len(s.trials), append(s.trials, t)
	s.names[strings.ToLower(t.Name)] = true
	s.counts[waiting]++
	s.curves.trials = append(s.curves.trials, search.Trial{Params: t.Env})
}

func (s *sweep) setState(t *trial, to state) {
	s.counts[t.state]--
	s.counts[to]++
	t.state = to
	s.curves.trials[t.index].State = [...]search.State{search.Running, search.Running, search.Finished, search.Stopped, search.Failed}[to]
	if to == failed && t.result.Attempts > 0 && (errors.Is(t.result.Err, errs.ErrExpired) || errors.Is(t.result.Err, errs.ErrSpendLimit)) {
		s.curves.trials[t.index].State = search.Stopped // what it has reported still holds
	}
}

// conclude is setState for a trial of this call, whose failure may yet turn out to be its machine's.
func (s *sweep) conclude(t *trial, to state) {
	if to == succeeded && t.state == running && !t.began.IsZero() {
		s.noteTime(time.Since(t.began))
	}
	if t.counted {
		s.failures--
	}
	if t.counted = to == failed; t.counted {
		s.failures++
	}
	s.setState(t, to)
}

// stateOf counts a trial that has met a limit of its own as failed.
func (s *sweep) stateOf(record *runstore.Record, result runner.Result) state {
	switch {
	case result.Err == nil && !result.Stopped:
		return succeeded
	case errors.Is(result.Err, errs.ErrFolderLimit):
		return stopped
	case !record.Ended() || record.Problem != nil:
		return failed
	case result.Stopped, errors.Is(result.Err, errs.ErrCancelled), s.cutBySweep(record, result):
		return stopped
	}
	return failed
}

// cutBySweep reports whether a run met the sweep's limit, rather than one of its own.
func (s *sweep) cutBySweep(record *runstore.Record, result runner.Result) bool {
	own := record.Plan.Machine.MaxSpend > 0 && record.Plan.SpendCeiling == 0 && s.settings.Each > 0
	if n := len(record.Attempts); record.Plan.LentBy != "" {
		own = n > 0 && record.Attempts[n-1].MetOwnLimit(record.Attempts[n-1].Tenancy.LeftAt)
	}
	return !own && runner.MetOwnSpendLimit(result.Err)
}
