// Package search says which hyperparameters to try next, and when to stop a trial. It knows no machine.
//
// Lower is better throughout, and a trial's value is the lowest of its curve. The samplers and the stopper here are
// functions of the trials so far and a seed, so a resumed sweep needs no other state. They are safe for concurrent use,
// and never change their arguments.
//
// Start with [Bayes] and [Adaptive]. A search has one objective, and no parameter can depend on another.
//
// A [Sampler] or [Stopper] of your own should also decide from the trials alone, and change none of them. It must expect
// empty curves, NaN, and parameters that were given by hand. Only those of this package can be used in a detached sweep.
package search

import "strconv"

// Trial is what is known of one point of a search.
type Trial struct {
	// Params may lie outside the space, or lack some of its names. Do not change the map once a Sampler has seen it.
	Params map[string]string
	// Curve is the objective at each report so far. An index means the same amount of training in every trial.
	// NaN is worst. In a sweep, the result's own value comes last, values are negated if the highest is best, and once
	// any curve passes 1,024 points all are halved, keeping the better of each pair.
	Curve []float64
	State State
}

// State says whether a trial has ended, and how.
type State int

const (
	Running  State = iota // proposed, and not yet ended
	Finished              // ran to its own end
	Stopped               // ended early, as by a Stopper
	Failed                // ended with an error
)

// String returns the state's name in lower case.
func (s State) String() string {
	if s < Running || s > Failed {
		return "State(" + strconv.Itoa(int(s)) + ")"
	}
	return [...]string{"running", "finished", "stopped", "failed"}[s]
}

// Sampler proposes trials.
type Sampler interface {
	// Next returns the parameters to try after the trials so far, which are in the order of their proposal and
	// include those still running. ok is false when there is nothing left to try.
	Next(trials []Trial) (params map[string]string, ok bool)
}

// Stopper ends trials that are not worth their remaining cost.
type Stopper interface {
	// Stop is asked after each report of trials[i], and says whether to end that trial now.
	Stop(trials []Trial, i int) bool
}
