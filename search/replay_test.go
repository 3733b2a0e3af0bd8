package search_test

import (
	"math"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit/curves"
	"github.com/gpudev-go/gpudev/search"
)

// synthetic makes a task over a grid of three parameters. Two set a penalty, and shape says what the rate does.
func synthetic(t *testing.T, shape func(rate, penalty, step float64) float64) *curves.Task {
	rng := rand.New(rand.NewPCG(1, 0))
	var runs []curves.Run
	for n := range 6 * 6 * 6 {
		rate, width, decay := float64(n%6)/5, float64(n/6%6)/5, float64(n/36)/5
		penalty := (width-0.75)*(width-0.75) + (decay-0.35)*(decay-0.35)/2
		runs = append(runs, curves.Run{
			Params: map[string]float64{"rate": rate, "width": width, "decay": decay},
			Curve:  curveOf(40, func(step float64) float64 { return shape(rate, penalty, step) + 0.002*rng.NormFloat64() }),
		})
	}
	task, err := curves.New("synthetic", runs)
	require.NoError(t, err)
	return task
}

func meanCost(task *curves.Task, sampler newSampler, stopper search.Stopper, seeds uint64) float64 {
	sum := 0.0
	for seed := range seeds {
		sum += task.Cost(sampler(task.Space, seed), stopper)
	}
	return sum / float64(seeds)
}

func TestSearchingSavesMostOfTheCostOfAnOrdinaryTask(t *testing.T) {
	task := synthetic(t, func(rate, penalty, step float64) float64 { return penalty + (rate-0.6)*(rate-0.6) + 1/step })
	assert.Less(t, meanCost(task, search.Bayes, search.Adaptive(), 5), meanCost(task, search.Random, nil, 50)/2)
}

func TestSearchingStillPaysWhenTheBestTrialsStartSlowest(t *testing.T) {
	task := synthetic(t, func(rate, penalty, step float64) float64 {
		floor := penalty + rate/2
		return floor + (3-floor)*math.Exp(-step*(0.1+0.6*rate))
	})
	assert.Less(t, meanCost(task, search.Bayes, search.Adaptive(), 5), meanCost(task, search.Random, nil, 50)*2/3)
}

// BenchmarkCurves reports the mean cost of reaching the best 2% of each recorded task, in full trials.
func BenchmarkCurves(b *testing.B) {
	const seeds = 50
	for _, task := range curves.Recorded(b) {
		b.Run(task.Name, func(b *testing.B) {
			for b.Loop() {
				b.ReportMetric(meanCost(task, search.Bayes, search.Adaptive(), seeds), "bayes+adaptive")
				b.ReportMetric(meanCost(task, search.Random, nil, seeds), "random")
			}
		})
	}
}

func tenParameters() search.Space {
	space := mixedSpace()
	for k := range 6 {
		space["X"+strconv.Itoa(k)] = search.Uniform(0, 1)
	}
	return space
}

// history has n finished trials of tenParameters.
func history(n, steps int) []search.Trial {
	trials := extend(nil, search.Random(tenParameters(), 1), n, bowl)
	for i := range trials {
		trials[i].Curve = fallingTo(trials[i].Curve[0], steps)
	}
	return trials
}

func eachHistory(b *testing.B, run func(*testing.B, []search.Trial)) {
	for _, n := range []int{1000, 10_000} {
		for _, steps := range []int{30, 1000} {
			b.Run("trials="+strconv.Itoa(n)+"/steps="+strconv.Itoa(steps), func(b *testing.B) { run(b, history(n, steps)) })
		}
	}
}

func BenchmarkProposal(b *testing.B) {
	eachHistory(b, func(b *testing.B, trials []search.Trial) {
		sampler := search.Bayes(tenParameters(), 1)
		sampler.Next(trials[:len(trials)-1])
		for b.Loop() {
			sampler.Next(trials)
		}
	})
}

// BenchmarkResumedProposal includes reading every trial's parameters, as a new process must do once.
func BenchmarkResumedProposal(b *testing.B) {
	eachHistory(b, func(b *testing.B, trials []search.Trial) {
		for b.Loop() {
			search.Bayes(tenParameters(), 1).Next(trials)
		}
	})
}

func BenchmarkStop(b *testing.B) {
	eachHistory(b, func(b *testing.B, trials []search.Trial) {
		trials = append(trials, search.Trial{Curve: fallingTo(1, len(trials[0].Curve)/2)})
		for b.Loop() {
			search.Adaptive().Stop(trials, len(trials)-1)
		}
	})
}

// BenchmarkWholeSearch makes every proposal and every decision of 10,000 trials of up to 30 steps.
func BenchmarkWholeSearch(b *testing.B) {
	run := func(sampler newSampler) func(*testing.B) {
		return func(b *testing.B) {
			for b.Loop() {
				s := sampler(mixedSpace(), 1)
				var trials []search.Trial
				for i := range 10_000 {
					p, _ := s.Next(trials)
					trials = append(trials, search.Trial{Params: p})
					trial, curve := &trials[i], fallingTo(bowl(p), 30)
					for trial.State == search.Running {
						trial.Curve = curve[:len(trial.Curve)+1]
						if len(trial.Curve) == len(curve) {
							trial.State = search.Finished
						} else if search.Adaptive().Stop(trials, i) {
							trial.State = search.Stopped
						}
					}
				}
			}
		}
	}
	b.Run("random", run(search.Random))
	b.Run("bayes", run(search.Bayes))
}
