package search_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/search"
)

type params = map[string]string

type newSampler func(search.Space, uint64) search.Sampler

func eachSampler(t *testing.T, test func(*testing.T, newSampler)) {
	t.Run("Random", func(t *testing.T) { test(t, search.Random) })
	t.Run("Bayes", func(t *testing.T) { test(t, search.Bayes) })
}

func mixedSpace() search.Space {
	return search.Space{
		"LR": search.LogUniform(1e-5, 0.1), "DROP": search.Uniform(0, 0.5),
		"LAYERS": search.Int(1, 8), "OPT": search.Choice("adam", "sgd", "lion"),
	}
}

func number(text string) float64 {
	x, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return float64(len(text))
	}
	return x
}

// anyLoss is some function of the parameters of any space.
func anyLoss(p params) float64 {
	loss := 0.0
	for _, name := range slices.Sorted(maps.Keys(p)) {
		loss += math.Sin(number(p[name]))
	}
	return loss
}

// extend runs up to n more trials, one at a time, each with a final value only.
func extend(trials []search.Trial, s search.Sampler, n int, loss func(params) float64) []search.Trial {
	for range n {
		p, ok := s.Next(trials)
		if !ok {
			break
		}
		trials = append(trials, search.Trial{Params: p, Curve: []float64{loss(p)}, State: search.Finished})
	}
	return trials
}

func valuesOf(trials []search.Trial, name string) (values []string) {
	for _, trial := range trials {
		values = append(values, trial.Params[name])
	}
	return values
}

func distinct(trials []search.Trial) int {
	seen := map[string]bool{}
	for _, trial := range trials {
		seen[fmt.Sprint(trial.Params)] = true
	}
	return len(seen)
}

// oddTrials has every state, with curves and parameters of every shape.
func oddTrials(rng *rand.Rand, n int) []search.Trial {
	numbers := []float64{math.NaN(), math.Inf(1), math.Inf(-1), math.MaxFloat64, -math.MaxFloat64, 0, 1, 2, 3, 4, 5, 6}
	random := search.Random(mixedSpace(), rng.Uint64())
	var trials []search.Trial
	for range n {
		trial := search.Trial{State: search.State(rng.IntN(4))}
		trial.Params, _ = random.Next(trials)
		switch rng.IntN(10) {
		case 0:
			trial.Params = nil
		case 1:
			delete(trial.Params, "LR")
		case 2:
			trial.Params["DROP"] = []string{"NaN", "7", "", "none"}[rng.IntN(4)]
		}
		for range rng.IntN(4) * rng.IntN(6) {
			trial.Curve = append(trial.Curve, numbers[rng.IntN(len(numbers))])
		}
		trials = append(trials, trial)
	}
	return trials
}

func TestValuesLookTypedAndStayInTheirRanges(t *testing.T) {
	eachSampler(t, func(t *testing.T, sampler newSampler) {
		for _, c := range []struct {
			search.Range
			low, high float64
			pattern   string
		}{
			{search.Uniform(0, 1), 0, 1, `^(0|1|0\.0*\d{1,4}|\d\.\d{1,3}e-0[56])$`},
			{search.Uniform(-1, 0), -1, 0, `^(0|-1|-0\.0*\d{1,4})$`},
			{search.Uniform(1e6, 9e6), 1e6, 9e6, `^\d{4}000$`},
			{search.Uniform(0.99999, 1), 0.99999, 1, `^(1|0\.99999\d{0,3})$`},
			{search.Uniform(0.123456, 0.987654), 0.123456, 0.987654, `^0\.(\d{1,4}|123456|987654)$`},
			{search.Uniform(-math.MaxFloat64, math.MaxFloat64), -math.MaxFloat64, math.MaxFloat64, `^-?\d`},
			{search.LogUniform(1e-7, 0.1), 1e-7, 0.1, `^(\d(\.\d{1,3})?e-0[567]|0\.0*\d{1,4})$`},
			{search.LogUniform(5e-324, math.MaxFloat64), 5e-324, math.MaxFloat64, `^\d`},
			{search.Int(-3, 40), -3, 40, `^-?\d+$`},
			{search.Int(math.MinInt, math.MaxInt), math.MinInt, math.MaxInt, `^-?\d+$`},
			{search.Int(math.MaxInt-30, math.MaxInt), math.MaxInt - 30, math.MaxInt, `^\d+$`},
		} {
			trials := extend(nil, sampler(search.Space{"X": c.Range}, 1), 20, anyLoss)
			assert.Equal(t, 20, distinct(trials), c.Range)
			for _, value := range valuesOf(trials, "X") {
				assert.Regexp(t, c.pattern, value, c.Range)
				assert.True(t, c.low <= number(value) && number(value) <= c.high, "%s in %s", value, c.Range)
			}
		}
	})
}

func TestAFiniteSpaceRunsOutAfterEveryPoint(t *testing.T) {
	eachSampler(t, func(t *testing.T, sampler newSampler) {
		for size, space := range map[int]search.Space{
			1:  {"A": search.Uniform(2, 2), "B": search.LogUniform(3, 3), "C": search.Choice(""), "D": search.Int(0, 0)},
			2:  {"A": search.Uniform(1, math.Nextafter(1, 2))},
			24: {"A": search.Int(-1, 2), "B": search.Choice("x", "y", "z"), "C": search.Int(7, 8)},
		} {
			trials := extend(nil, sampler(space, 1), size+1, anyLoss)
			assert.Len(t, trials, size)
			assert.Equal(t, size, distinct(trials))
		}
	})
}

func TestTheLastPointOfALargeSpaceIsFound(t *testing.T) {
	var trials []search.Trial
	for n := range 3000 {
		if n != 1234 {
			trials = append(trials, search.Trial{Params: params{"A": strconv.Itoa(n)}, Curve: []float64{float64(n)}})
		}
	}
	eachSampler(t, func(t *testing.T, sampler newSampler) {
		all := extend(slices.Clip(trials), sampler(search.Space{"A": search.Int(0, 2999)}, 1), 2, anyLoss)
		assert.Equal(t, []string{"1234"}, valuesOf(all[len(trials):], "A"))
	})
}

func TestACrowdedRangeGetsMoreDigits(t *testing.T) {
	trials := extend(nil, search.Random(search.Space{"A": search.Uniform(0.99, 1)}, 1), 500, anyLoss)
	assert.Equal(t, 500, distinct(trials))
	for _, value := range valuesOf(trials, "A") {
		assert.LessOrEqual(t, len(value), len("0.9912345"))
	}
}

func TestAPointGivenByHandIsNotRepeatedHoweverItIsSpelt(t *testing.T) {
	eachSampler(t, func(t *testing.T, sampler newSampler) {
		byHand := []search.Trial{
			{Params: params{"N": "1.0", "LR": "1e-3", "NOTE": "baseline"}},
			{Params: params{"N": "02", "LR": "0.0010"}, State: search.Failed},
			{Params: params{"N": "3"}},
			{Params: params{"N": "3.5", "LR": "0.001"}},
			{Params: params{"N": "9", "LR": "0.001"}},
		}
		trials := extend(byHand, sampler(search.Space{"N": search.Int(1, 3), "LR": search.LogUniform(0.001, 0.001)}, 1), 5, anyLoss)
		assert.Equal(t, []string{"3"}, valuesOf(trials[len(byHand):], "N"))
	})
}

func TestAnInvalidSpaceProposesNothing(t *testing.T) {
	eachSampler(t, func(t *testing.T, sampler newSampler) {
		assert.Empty(t, extend(nil, sampler(nil, 1), 1, anyLoss))
		for _, c := range invalidRanges {
			assert.Empty(t, extend(nil, sampler(search.Space{"A": c.Range}, 1), 1, anyLoss), c.why)
		}
	})
}

func TestASamplerRebuiltFromItsRecipeCarriesOn(t *testing.T) {
	eachSampler(t, func(t *testing.T, sampler newSampler) {
		space := mixedSpace()
		space["ODD"], space["WIDE"] = search.Uniform(-1.0/3, math.Pi*1e20), search.Int(math.MinInt, math.MaxInt)
		space["TEXT"] = search.Choice("a,b", "", "int:1:2", "<é>")
		first := sampler(space, 1<<53+1)
		recipe, ok := search.RecipeOf(first)
		require.True(t, ok)
		data, err := json.Marshal(recipe)
		require.NoError(t, err)
		var read search.Recipe
		require.NoError(t, json.Unmarshal(data, &read))
		require.Equal(t, recipe, read)
		second, err := read.Sampler()
		require.NoError(t, err)

		trials := extend(nil, first, 20, anyLoss)
		assert.Equal(t, trials, extend(slices.Clone(trials[:10]), second, 10, anyLoss))
		assert.NotEqual(t, trials[:1], extend(nil, sampler(space, 1<<53), 1, anyLoss))
	})
}

func TestASamplerKeepsItsOwnCopyOfTheSpace(t *testing.T) {
	eachSampler(t, func(t *testing.T, sampler newSampler) {
		choices := []string{"kept"}
		space := search.Space{"A": search.Choice(choices...)}
		s := sampler(space, 1)
		choices[0], space["A"] = "changed", search.Int(1, 2)
		assert.Equal(t, []string{"kept"}, valuesOf(extend(nil, s, 2, anyLoss), "A"))
	})
}

func TestASharedSamplerAnswersAsANewOneWould(t *testing.T) {
	space := search.Space{"A": search.Int(1, 400)}
	one, other := extend(nil, search.Random(space, 1), 399, anyLoss), extend(nil, search.Random(space, 2), 399, anyLoss)
	eachSampler(t, func(t *testing.T, sampler newSampler) {
		shared := sampler(space, 3)
		check := func(trials []search.Trial) {
			want, _ := sampler(space, 3).Next(trials)
			got, _ := shared.Next(trials)
			assert.Equal(t, want, got)
		}
		var group sync.WaitGroup
		for _, trials := range [][]search.Trial{one[:390], one, other, other[:300], one[:5], one} {
			check(trials)
			group.Go(func() { check(trials) })
		}
		group.Wait()
	})
}

func TestOddTrialsAreToleratedAndLeftAlone(t *testing.T) {
	eachSampler(t, func(t *testing.T, sampler newSampler) {
		for seed := range uint64(30) {
			trials := oddTrials(rand.New(rand.NewPCG(seed, 0)), 3*int(seed))
			before := fmt.Sprint(trials)
			p, ok := sampler(mixedSpace(), seed).Next(trials)
			require.True(t, ok)
			assert.Len(t, p, 4)
			assert.InDelta(t, 0.25, number(p["DROP"]), 0.25)
			assert.Equal(t, before, fmt.Sprint(trials))
		}
	})
}

func TestRandomIsEvenOnEachScale(t *testing.T) {
	low := map[string]float64{}
	for _, trial := range extend(nil, search.Random(mixedSpace(), 1), 1000, anyLoss) {
		for name, middle := range map[string]float64{"LR": 1e-3, "DROP": 0.25, "LAYERS": 4.5} {
			if number(trial.Params[name]) < middle {
				low[name]++
			}
		}
	}
	assert.InDeltaMapValues(t, map[string]float64{"LR": 500, "DROP": 500, "LAYERS": 500}, low, 50)
}
