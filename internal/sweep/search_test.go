package sweep_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/sweep"
	"github.com/gpudev-go/gpudev/internal/testkit/memory"
	"github.com/gpudev-go/gpudev/search"
)

type samplerFunc func([]search.Trial) (map[string]string, bool)

func (f samplerFunc) Next(trials []search.Trial) (map[string]string, bool) { return f(trials) }

type stopperFunc func([]search.Trial, int) bool

func (f stopperFunc) Stop(trials []search.Trial, i int) bool { return f(trials, i) }

// learner reports X+2, X+1 and X, ten seconds apart.
func learner(p *memory.Process) int {
	x, _ := strconv.ParseFloat(p.Env("X"), 64)
	for step := range 3 {
		if !p.Sleep(10 * time.Second) {
			return 143
		}
		p.Append(runscript.Metrics, fmt.Sprintf("{\"step\": %d, \"eval\": {\"loss\": %g}}\n", step, x+2-float64(step)))
	}
	return 0
}

func searching() sweep.Spec {
	return sweep.Spec{Run: runner.Spec{Command: "train"}, Metric: "eval.loss", Sampler: search.Random(search.Space{"X": search.Int(1, 1000)}, 1)}
}

func TestTheSamplerSeesEachEndedTrialBeforeItsNextProposal(t *testing.T) {
	bothWays(t, learner, func(t *testing.T, r memory.Rig, reuse bool) {
		var seen string
		spec := searching()
		spec.Trials, spec.Parallel, spec.Reuse, spec.HighestFirst = []sweep.Trial{{Env: map[string]string{"X": "7"}}}, 1, reuse, true
		spec.Sampler = samplerFunc(func(trials []search.Trial) (map[string]string, bool) {
			seen = fmt.Sprint(trials)
			return map[string]string{"X": "1"}, len(trials) < 3
		})
		results, err := r.Sweeps.Run(t.Context(), spec)
		require.NoError(t, err)
		assert.Equal(t, "[{map[X:7] [-9 -8 -7] finished} {map[X:1] [-3 -2 -1] finished} {map[X:1] [-3 -2 -1] finished}]", seen)
		assert.Equal(t, []string{"trial-1", "X=1", "X=1~2"}, []string{results[0].Name, results[1].Name, results[2].Name})
	})
}

func TestASearchEndsWellWhenItsMoneyIsSpent(t *testing.T) {
	bothWays(t, learner, func(t *testing.T, r memory.Rig, reuse bool) {
		spec := searching()
		spec.MaxSpend, spec.Reuse = money.FromDollars(1.5), reuse
		var last sweep.Info
		spec.OnProgress = func(info sweep.Info) {
			if last = info; info.Running > 0 && info.Succeeded > 0 {
				assert.Less(t, info.TimeLeft, 1500*time.Second)
			}
		}
		results, err := r.Sweeps.Run(t.Context(), spec)
		require.NoError(t, err)
		addsUp(t, r, spec, results)
		assert.Greater(t, r.Cloud.Account().Bill, money.FromDollars(1.2))
		loss := func(r runner.Result) float64 { value, _ := r.Metric("eval.loss"); return value }
		scored := slices.DeleteFunc(results, func(r runner.Result) bool { return len(r.Metrics) == 0 })
		assert.Equal(t, slices.MinFunc(scored, func(x, y runner.Result) int { return int(loss(x) - loss(y)) }).Name, last.Best)
		assert.Equal(t, r.Cloud.Account().Bill, last.Spent)
		assert.Equal(t, sweep.Ended, last.Status)
	})
}

func TestAResumedSearchProposesWhatAnUnbrokenOneWould(t *testing.T) {
	names := func(interruptAfter time.Duration) (names []string) {
		memory.Test(t, learner, func(t *testing.T, r memory.Rig) {
			spec := searching()
			spec.Name, spec.Reuse, spec.Parallel, spec.MaxTrials = "again", true, 1, 14
			spec.Sampler = search.Bayes(search.Space{"X": search.Uniform(0, 10)}, 3)
			r.Kill(t.Context(), 0, interruptAfter, func(ctx context.Context) { _, _ = r.Sweeps.Run(ctx, spec) })
			results, err := r.Sweeps.Run(t.Context(), spec)
			require.NoError(t, err)
			for _, result := range results {
				names = append(names, result.Name)
			}
		})
		return names
	}
	assert.Equal(t, names(time.Hour), names(375*time.Second))
}

func TestAStepThatIsReplayedAfterARestartReplacesTheFirst(t *testing.T) {
	program := func(p *memory.Process) int {
		first := p.Env("GPUDEV_ATTEMPT") == "1"
		for _, step := range map[bool][]int{true: {1, 2, 3}, false: {2, 3, 4}}[first] {
			p.Append(runscript.Metrics, fmt.Sprintf("{\"step\": %d, \"loss\": %d%s}\n", step, step, p.Env("GPUDEV_ATTEMPT")))
			p.Sleep(2 * time.Second)
		}
		if first {
			p.Preempt()
		}
		p.Append(runscript.Result, `{"loss": NaN}`)
		return 0
	}
	bothWays(t, program, func(t *testing.T, r memory.Rig, reuse bool) {
		var curve []float64
		spec := sweep.Spec{Run: runner.Spec{Command: "train", Checkpoint: "ckpt"}, Trials: make([]sweep.Trial, 1), Parallel: 1, Reuse: reuse}
		spec.Sampler = samplerFunc(func(trials []search.Trial) (map[string]string, bool) { curve = trials[0].Curve; return nil, false })
		_, err := r.Sweeps.Run(t.Context(), spec)
		require.NoError(t, err)
		assert.Equal(t, "[11 22 32 42 NaN]", fmt.Sprint(curve))
	})
}

func TestLongCurvesAreHalvedAlike(t *testing.T) {
	program := func(p *memory.Process) int {
		reports, _ := strconv.Atoi(p.Env("S"))
		for i := range reports {
			p.Append(runscript.Metrics, fmt.Sprintf("{\"loss\": %d}\n", -i))
		}
		return 0
	}
	memory.Test(t, program, func(t *testing.T, r memory.Rig) {
		var seen []search.Trial
		spec := lasting(8, 4000)
		spec.Parallel, spec.Sampler = 1, samplerFunc(func(trials []search.Trial) (map[string]string, bool) { seen = trials; return nil, false })
		_, err := r.Sweeps.Run(t.Context(), spec)
		require.NoError(t, err)
		assert.Equal(t, []float64{-3, -7}, seen[0].Curve)
		assert.Equal(t, seen[0].Curve, seen[1].Curve[:2])
		assert.Len(t, seen[1].Curve, 1000)
	})
}

func TestTheStopperIsAskedAfterEachReportAndFreesTheMachineAtOnce(t *testing.T) {
	memory.Test(t, learner, func(t *testing.T, r memory.Rig) {
		var asked []string
		spec, start := searching(), time.Now()
		spec.MaxTrials, spec.Parallel, spec.Reuse = 2, 1, true
		spec.Stopper = stopperFunc(func(trials []search.Trial, i int) bool {
			asked = append(asked, fmt.Sprint(i, len(trials[i].Curve)))
			return len(trials[i].Curve) > 1-i
		})
		results, err := r.Sweeps.Run(t.Context(), spec)
		require.NoError(t, err)
		assert.Equal(t, []string{"0 1", "0 2", "1 1"}, asked)
		assert.True(t, results[0].Stopped && results[1].Stopped)
		assert.LessOrEqual(t, time.Since(start), memory.BootTime+32*time.Second)
	})
}

func TestAMetricThatNoTrialHasEndsASearchWithTheNamesThatThereAre(t *testing.T) {
	memory.Test(t, learner, func(t *testing.T, r memory.Rig) {
		spec := searching()
		spec.Metric, spec.Parallel, spec.Reuse = "", 1, true
		results, err := r.Sweeps.Run(t.Context(), spec)
		assert.ErrorIs(t, err, errs.ErrInvalid)
		assert.ErrorContains(t, err, "they reported eval.loss, step")
		assert.Len(t, results, 2)
	})
}

func TestABadSpaceOrProposalCostsNothing(t *testing.T) {
	memory.Test(t, learner, func(t *testing.T, r memory.Rig) {
		for _, sampler := range []search.Sampler{
			search.Bayes(search.Space{"X": search.LogUniform(0, math.E)}, 1),
			search.Random(search.Space{"no name": search.Int(0, 1)}, 1),
			samplerFunc(func([]search.Trial) (map[string]string, bool) { return nil, false }),
		} {
			spec := searching()
			spec.Sampler = sampler
			results, err := r.Sweeps.Run(t.Context(), spec)
			assert.ErrorIs(t, err, errs.ErrInvalid)
			assert.Nil(t, results)
		}
		assert.Zero(t, r.Cloud.Account().Reserved)
	})
}

func TestFailuresEndASweepAsMaxFailuresSays(t *testing.T) {
	exitsWithS := func(p *memory.Process) int { code, _ := strconv.Atoi(p.Env("S")); return code }
	for _, c := range []struct{ first, most, started int }{{1, 0, 5}, {0, 0, 8}, {1, -1, 8}, {0, 2, 3}} {
		bothWays(t, exitsWithS, func(t *testing.T, r memory.Rig, reuse bool) {
			spec := lasting(c.first, 1, 1, 1, 1, 1, 1, 1)
			spec.Parallel, spec.MaxFailures, spec.Reuse = 1, c.most, reuse
			results, _ := r.Sweeps.Run(t.Context(), spec)
			assert.Len(t, slices.DeleteFunc(results, func(r runner.Result) bool { return r.ID == "" }), c.started, c)
		})
	}
}
