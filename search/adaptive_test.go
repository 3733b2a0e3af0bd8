package search_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpudev-go/gpudev/search"
)

func curveOf(steps int, at func(step float64) float64) []float64 {
	curve := make([]float64, steps)
	for i := range curve {
		curve[i] = at(float64(i + 1))
	}
	return curve
}

// fallingTo is an ordinary curve.
func fallingTo(floor float64, steps int) []float64 {
	return curveOf(steps, func(step float64) float64 { return floor + 1/step })
}

func finished(curves ...[]float64) (trials []search.Trial) {
	for _, curve := range curves {
		trials = append(trials, search.Trial{Curve: curve, State: search.Finished})
	}
	return trials
}

// stepsRun says how far a trial gets that starts after the others.
func stepsRun(others []search.Trial, curve []float64) int {
	trials := append(slices.Clone(others), search.Trial{})
	for step := range curve {
		trials[len(others)].Curve = curve[:step+1]
		if search.Adaptive().Stop(trials, len(others)) {
			return step + 1
		}
	}
	return len(curve)
}

func TestAdaptiveIsRecognisedByComparison(t *testing.T) {
	stopper := search.Adaptive()
	assert.True(t, stopper == search.Adaptive())
}

func TestAdaptiveStopsOnlyWhatCannotWin(t *testing.T) {
	nan, others := math.NaN(), finished(fallingTo(1, 30), fallingTo(2, 30))
	overfit := func(floor float64) []float64 {
		return curveOf(30, func(step float64) float64 { return floor + math.Abs(step-4)/10 })
	}
	for name, c := range map[string]struct {
		curve []float64
		steps int
	}{
		"far behind":           {fallingTo(3, 30), 3},
		"ahead":                {fallingTo(0.9, 30), 30},
		"slow, but steady":     {curveOf(30, func(step float64) float64 { return 4 - step/9 }), 30},
		"flat":                 {slices.Repeat([]float64{5}, 30), 3},
		"overfitting":          {overfit(1.3), 7},
		"the best overfitting": {overfit(0.5), 30},
		"NaN throughout":       {slices.Repeat([]float64{nan}, 30), 3},
		"the best, then NaN":   {[]float64{0.5, 0.4, 0.3, nan, nan, nan, nan}, 5},
		"ahead, with one NaN":  {slices.Insert(fallingTo(0.9, 29), 5, nan), 30},
	} {
		assert.Equal(t, c.steps, stepsRun(others, c.curve), name)
	}
	assert.InDelta(t, 13, stepsRun(others, fallingTo(1.03, 30)), 8, "a close second gets a fair run")
}

func TestAdaptiveNeedsSomethingToCompareWith(t *testing.T) {
	for name, others := range map[string][]search.Trial{
		"alone":      nil,
		"unreported": {{}, {State: search.Finished}},
		"failed":     {{Curve: fallingTo(0, 30), State: search.Failed}},
		"infinite":   finished([]float64{math.Inf(-1)}, []float64{math.NaN()}),
	} {
		assert.Equal(t, 30, stepsRun(others, fallingTo(5, 30)), name)
	}
}

func TestAdaptiveWaitsWhileEveryTrialIsAlike(t *testing.T) {
	for _, start := range []float64{0.5, math.NaN()} {
		flat := slices.Repeat([]float64{start}, 20)
		assert.Equal(t, 20, stepsRun([]search.Trial{{Curve: flat}, {Curve: flat}}, flat), start)
	}
}

func TestAdaptiveGivesLongerTrialsMoreTime(t *testing.T) {
	for length, steps := range map[int]int{3: 1, 6: 2, 30: 3, 1000: 20, 100_000: 2000} {
		assert.Equal(t, steps, stepsRun(finished(fallingTo(1, length)), fallingTo(5, length)), length)
	}
	stillRunning := []search.Trial{{Curve: fallingTo(1, 1000)}}
	assert.Equal(t, 20, stepsRun(stillRunning, fallingTo(5, 1000)))
}

func TestAdaptiveLetsSomeTrialsRunOnRegardless(t *testing.T) {
	trials := finished(fallingTo(1, 100))
	var steps []int
	for range 15 {
		curve := fallingTo(5, 100)
		steps = append(steps, stepsRun(trials, curve))
		trials = append(trials, search.Trial{Curve: curve[:steps[len(steps)-1]], State: search.Stopped})
	}
	assert.Equal(t, []int{3, 3, 12, 3, 3, 3, 12, 3, 3, 3, 12, 3, 3, 3, 48}, steps)
}

func TestAdaptiveLearnsThatAFlatCurveMayDropLate(t *testing.T) {
	dropsTo := func(end float64) []float64 {
		return append(slices.Repeat([]float64{3}, 20), slices.Repeat([]float64{end}, 10)...)
	}
	assert.Equal(t, 3, stepsRun(finished(fallingTo(1, 30)), dropsTo(0.4)))
	assert.Equal(t, 30, stepsRun(finished(fallingTo(1, 30), dropsTo(0.5)), dropsTo(0.4)))
}

// noisy is a loss logged at each of 1,000 steps, whose noise dwarfs the gain of any one step.
func noisy(rng *rand.Rand, floor float64) []float64 {
	return curveOf(1000, func(step float64) float64 { return floor + (3-floor)*math.Exp(-step/200) + 0.1*rng.NormFloat64() })
}

func TestAdaptiveTellsNoiseFromABadTrial(t *testing.T) {
	for seed := range uint64(5) {
		rng := rand.New(rand.NewPCG(seed, 0))
		others := finished(noisy(rng, 1))
		assert.Equal(t, 1000, stepsRun(others, noisy(rng, 0.8)), seed)
		assert.Less(t, stepsRun(others, noisy(rng, 2)), 500, seed)
	}
}

func TestAdaptiveSeldomStopsTheFirstTrialsOnNoise(t *testing.T) {
	const sweeps, together = 50, 4
	stopped := 0
	for seed := range uint64(sweeps) {
		rng := rand.New(rand.NewPCG(seed, 0))
		trials := make([]search.Trial, together)
		var curves [together][]float64
		for i := range curves {
			curves[i] = noisy(rng, 1)
		}
		for turn := range 40 * together {
			if i := turn % together; trials[i].State == search.Running {
				trials[i].Curve = curves[i][:turn/together+1]
				if search.Adaptive().Stop(trials, i) {
					trials[i].State, stopped = search.Stopped, stopped+1
				}
			}
		}
	}
	assert.LessOrEqual(t, stopped, sweeps*together/10)
}

func TestAdaptiveToleratesOddTrialsAndLeavesThemAlone(t *testing.T) {
	for seed := range uint64(50) {
		trials := oddTrials(rand.New(rand.NewPCG(seed, 0)), int(seed))
		before := fmt.Sprint(trials)
		for i := -1; i <= len(trials); i++ {
			assert.Equal(t, search.Adaptive().Stop(trials, i), search.Adaptive().Stop(slices.Clone(trials), i))
		}
		assert.Equal(t, before, fmt.Sprint(trials))
	}
}
