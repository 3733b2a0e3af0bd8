package search

import "math"

// Adaptive stops a trial when it could not become the best even with luck: neither by keeping up its own trend, nor
// by gaining half as much again as the best trials did from the same step. Some trials run on regardless, so that it
// notices when slow starters win. The best trial so far is stopped only if it turns to NaN or +Inf.
//
// A trial is compared with the 64 before it and the 32 after. None is judged before its third report, or before 2% of
// the longest curve; those known to have fewer than nine reports are judged after a third of them. Every 4th trial gets 4
// times that long, every 16th 16 times, and so on, unless it gets worse. A noisy curve gets the benefit of its noise.
//
// The nth report must mean the same amount of training in every trial, so report by epoch if the batch size varies.
// Until a trial has finished its length is unknown, so a few of the first may be stopped on noise. A stopped point is not
// tried again: do without a Stopper if the best trials look hopeless for most of their length.
//
// It needs no settings, and all the values that it returns are equal.
func Adaptive() Stopper { return adaptive{} }

type adaptive struct{}

const (
	// luck is how many times the gain of a leading trial another is allowed to hope for.
	luck = 1.5
	// One trial in probeFactor gets probeFactor times the grace, one in its square gets its square, and so on.
	// Each length then costs about the same in all, whichever turns out to matter.
	probeFactor = 4
)

func (adaptive) Stop(trials []Trial, i int) bool {
	if i < 0 || i >= len(trials) || len(trials[i].Curve) == 0 {
		return false
	}
	own := curve(trials[i].Curve)
	f := fieldOf(trials, i)
	if len(own) < f.grace() {
		return false
	}
	f.meet(trials, i)
	low, age := own.lowestAndAge()
	recent := own.recent().lowest()
	if math.IsInf(recent, 1) {
		// A metric may be NaN for the first steps of every trial.
		return finite(low) || len(f.peers) > 0
	}
	// A tie counts as best, since every trial may start at chance, until one has finished with that value.
	if low <= f.best && low < f.bestFinished || len(f.peers) == 0 {
		return false
	}

	// In a long, noisy curve a short wait for a new low means nothing.
	stalled := own.stalled() && 10*age >= f.longest
	hope := low - own.jitter()
	if stalled {
		hope = recent - own.jitter()
	}
	if !f.anyFinished {
		// These may be the first few of thousands of noisy steps. The fewer they are, the less of the noise they show.
		n := float64(len(own))
		hope -= 4 * n / (n - 2) * f.jitter(own)
	}
	if rising := hope > low; !rising && len(own) < probeLength(i, f.grace()) {
		return false
	}
	return !f.withinReach(own, hope, stalled)
}

// probeLength is the number of steps for which trial i runs however it compares.
func probeLength(i, grace int) int {
	for n := i + 1; n%probeFactor == 0; n /= probeFactor {
		grace *= probeFactor
	}
	return grace
}

// withinReach reports whether a trial that now stands at hope might end as the best.
func (f *field) withinReach(own curve, hope float64, stalled bool) bool {
	leaders := f.leaders()
	goal := leaders[0].end
	if hope < f.front || !stalled && hope-own.forecast(f.horizon) < goal {
		return true
	}
	for _, leader := range leaders {
		gain := leader.now - leader.end
		if stalled {
			// Only a gain that came out of the blue, as when a learning rate drops, can help a flat curve.
			gain = max(0, gain-leader.curve.until(len(own)).forecast(f.horizon))
		}
		if hope-luck*gain < goal {
			return true
		}
	}
	return false
}
