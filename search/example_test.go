package search_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/gpudev-go/gpudev/search"
)

// A sweep runs this loop for you, with several trials at once.
func Example() {
	sampler := search.Bayes(search.Space{"LAYERS": search.Int(1, 12), "OPT": search.Choice("adam", "sgd")}, 1)
	stopper := search.Adaptive()

	var trials []search.Trial
	for i := range 12 {
		params, ok := sampler.Next(trials)
		if !ok {
			break
		}
		trials = append(trials, search.Trial{Params: params})
		trial := &trials[i]
		for epoch := 1; trial.State == search.Running; epoch++ {
			trial.Curve = append(trial.Curve, train(params, epoch))
			if epoch == 20 {
				trial.State = search.Finished
			} else if stopper.Stop(trials, i) {
				trial.State = search.Stopped
			}
		}
	}

	best := slices.MinFunc(trials, func(a, b search.Trial) int { return cmp.Compare(slices.Min(a.Curve), slices.Min(b.Curve)) })
	fmt.Println(best.Params, best.State)
	// Output: map[LAYERS:8 OPT:adam] finished
}

func train(params map[string]string, epoch int) (loss float64) {
	layers, _ := strconv.ParseFloat(params["LAYERS"], 64)
	if params["OPT"] == "sgd" {
		loss = 0.5
	}
	return loss + math.Abs(layers-8)/4 + 1/float64(epoch)
}

func ExampleRandom() {
	sampler := search.Random(search.Space{"LR": search.LogUniform(1e-5, 1e-1), "BATCH": search.Choice("32", "64")}, 1)
	first, _ := sampler.Next(nil)
	second, _ := sampler.Next([]search.Trial{{Params: first}})
	fmt.Println(first, second)
	// Output: map[BATCH:32 LR:0.002088] map[BATCH:32 LR:0.04605]
}

func ExampleParseRange() {
	fmt.Println(search.ParseRange("int:1:8"))
	_, err := search.ParseRange("log:0:1")
	fmt.Println(err)
	// Output:
	// int:1:8 <nil>
	// invalid request: range "log:0:1": a logarithmic range must start above 0; write log:1e-5:1e-1, uniform:0:1 or int:1:8
}

func ExampleRecipeOf() {
	recipe, _ := search.RecipeOf(search.Bayes(search.Space{"LR": search.LogUniform(1e-4, 1)}, 7))
	stored, _ := json.Marshal(recipe)
	fmt.Println(string(stored))
	// Output: {"method":"bayes","space":{"LR":"log:0.0001:1"},"seed":"7"}
}

// afterWarmUp wraps another stopper.
type afterWarmUp struct {
	steps int
	search.Stopper
}

func (s afterWarmUp) Stop(trials []search.Trial, i int) bool {
	return len(trials[i].Curve) > s.steps && s.Stopper.Stop(trials, i)
}

func ExampleStopper() {
	trials := []search.Trial{
		{Curve: []float64{3, 2, 1.5, 1.2, 1.1, 1}, State: search.Finished},
		{Curve: []float64{9, 9, 9}},
	}
	fmt.Println(search.Adaptive().Stop(trials, 1), afterWarmUp{4, search.Adaptive()}.Stop(trials, 1))
	// Output: true false
}
