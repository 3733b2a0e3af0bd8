package search

import (
	"math"
	"slices"
)

// The model's cost is cubic in its size, so it sees at most this many results, and as many trials that await one.
const modelSize = 48

// result is a trial that says something about its point.
type result struct {
	Trial
	point point
}

func hasResult(t Trial) bool { return len(t.Curve) > 0 || t.State == Failed }

// results picks the trials to model. A third are the best, which are worth refining. A third are spread over the whole
// sweep, so that bad regions are not forgotten. The rest are the latest, so that a guess is not made over and over.
func (d domain) results(trials []Trial) []result {
	var chosen []int
	var results []result
	choose := func(i int) bool {
		if !hasResult(trials[i]) || slices.Contains(chosen, i) {
			return false
		}
		p, ok := d.locate(trials[i].Params)
		if ok {
			chosen, results = append(chosen, i), append(results, result{trials[i], p})
		}
		return ok
	}
	const third = modelSize / 3
	for _, i := range d.best(trials, third) {
		choose(i)
	}
	for part := range third {
		for i := part * len(trials) / third; i < (part+1)*len(trials)/third; i++ {
			if choose(i) {
				break
			}
		}
	}
	for i := len(trials) - 1; i >= 0 && len(results) < modelSize; i-- {
		choose(i)
	}
	return results
}

// best returns the indices of about the n best trials in the domain. In a large sweep it reads only some of each curve.
func (d domain) best(trials []Trial, n int) []int {
	const reads = 1 << 16
	readsEach := max(1, reads/max(1, len(trials)))
	var indices []int
	var lows []float64
	for i := len(trials) - 1; i >= 0; i-- {
		c, low, stride := trials[i].Curve, math.Inf(1), 1
		if len(c) > readsEach {
			stride = (len(c) + readsEach - 1) / readsEach
		}
		for j := len(c) - 1; j >= 0; j -= stride {
			if c[j] < low {
				low = c[j]
			}
		}
		if len(lows) == n && low >= lows[n-1] || len(c) == 0 || trials[i].State == Failed {
			continue
		}
		if _, ok := d.locate(trials[i].Params); ok {
			at, _ := slices.BinarySearch(lows, low)
			keep := min(n, len(lows)+1)
			indices, lows = slices.Insert(indices, at, i)[:keep], slices.Insert(lows, at, low)[:keep]
		}
	}
	return indices
}

// awaited returns the points of the latest trials that have no result.
func (d domain) awaited(trials []Trial) []point {
	var points []point
	for _, t := range slices.Backward(trials[max(0, len(trials)-8*modelSize):]) {
		if hasResult(t) || len(points) == modelSize {
			continue
		}
		if p, ok := d.locate(t.Params); ok {
			points = append(points, p)
		}
	}
	return points
}
