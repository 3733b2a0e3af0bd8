package search_test

import (
	"math"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpudev-go/gpudev/search"
)

// bowl is lowest inside mixedSpace, at 0.
func bowl(p params) float64 {
	loss := math.Pow(math.Log10(number(p["LR"]))+3.3, 2)/4 + 4*math.Pow(number(p["DROP"])-0.15, 2) + math.Abs(number(p["LAYERS"])-6)/8
	if p["OPT"] != "sgd" {
		loss += 0.3
	}
	return loss
}

func lowest(trials []search.Trial) float64 {
	low := math.Inf(1)
	for _, trial := range trials {
		low = min(low, slices.Min(trial.Curve))
	}
	return low
}

func TestBayesGetsMuchCloserThanRandom(t *testing.T) {
	var bayes, random float64
	for seed := range uint64(3) {
		bayes += lowest(extend(nil, search.Bayes(mixedSpace(), seed), 40, bowl))
		random += lowest(extend(nil, search.Random(mixedSpace(), seed), 40, bowl))
	}
	assert.Less(t, bayes, random/3)
}

func TestBayesIgnoresTheScaleOfTheMetric(t *testing.T) {
	stretched := func(p params) float64 { return math.Exp(40*bowl(p)) - 1e3 }
	assert.Equal(t,
		valuesOf(extend(nil, search.Bayes(mixedSpace(), 1), 20, bowl), "LR"),
		valuesOf(extend(nil, search.Bayes(mixedSpace(), 1), 20, stretched), "LR"))
}

func TestBayesKeepsAwayFromWhereTrialsGoWrong(t *testing.T) {
	for name, wrong := range map[string]search.Trial{
		"failed":                    {State: search.Failed},
		"failed after a good start": {State: search.Failed, Curve: []float64{-1}},
		"NaN":                       {State: search.Finished, Curve: []float64{math.NaN()}},
	} {
		s := search.Bayes(search.Space{"BATCH": search.Int(1, 1000), "X": search.Uniform(0, 1)}, 1)
		var trials []search.Trial
		late := 0
		for n := range 32 {
			trials = extend(trials, s, 1, func(p params) float64 { return math.Abs(number(p["X"]) - 0.4) })
			if last := &trials[n]; number(last.Params["BATCH"]) > 400 {
				last.Curve, last.State = wrong.Curve, wrong.State
				late += n / 16
			}
		}
		assert.LessOrEqual(t, late, 4, "%s: Random would have about 10 of its last 16 there", name)
	}
}

func TestBayesSpreadsTrialsThatStartTogether(t *testing.T) {
	for seed := range uint64(5) {
		s := search.Bayes(search.Space{"X": search.Uniform(0, 1), "Y": search.Uniform(0, 1)}, seed)
		trials := extend(nil, s, 5, func(p params) float64 { return math.Hypot(number(p["X"])-0.4, number(p["Y"])-0.7) })
		for range 4 {
			p, _ := s.Next(trials)
			for _, running := range trials[5:] {
				assert.Greater(t, math.Hypot(number(p["X"])-number(running.Params["X"]), number(p["Y"])-number(running.Params["Y"])), 0.05)
			}
			trials = append(trials, search.Trial{Params: p})
		}
	}
}

func TestBayesComparesARunningTrialAtItsOwnStep(t *testing.T) {
	// The trials on the right are the better at every step, but have yet to get as low as those on the left.
	var trials []search.Trial
	for n := range 20 {
		x := float64(n) / 19
		trial := search.Trial{Params: params{"X": strconv.FormatFloat(x, 'f', 3, 64)}, Curve: []float64{9 - x, 7 - x}}
		if x < 0.5 {
			trial.Curve, trial.State = append(trial.Curve, 4-x, 2-x), search.Finished
		}
		trials = append(trials, trial)
	}
	p, _ := search.Bayes(search.Space{"X": search.Uniform(0, 1)}, 1).Next(trials)
	assert.Greater(t, number(p["X"]), 0.8)
}

func TestBayesRemembersTheBestOfThousandsOfTrials(t *testing.T) {
	space := search.Space{"X": search.Uniform(0, 1)}
	loss := func(p params) float64 { return math.Abs(number(p["X"]) - 0.3) }
	trials := extend(nil, search.Random(space, 1), 100, loss)
	trials = extend(trials, search.Random(search.Space{"X": search.Uniform(0.6, 1)}, 1), 1000, loss)
	trials = extend(trials, search.Bayes(space, 1), 6, loss)
	assert.Less(t, lowest(trials[1100:]), 0.02)
}
