package search

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
)

// Bayes fits a Gaussian process to the ranks of the trials so far, and proposes a point that it expects to be good or
// knows little about. It learns from running and stopped trials too, ranks failed ones last, keeps away from trials that
// have yet to report, and proposes no point that is among the trials. Until three have reported, it is Random.
//
// The metric's scale does not matter. A running trial is compared with others at its own step, and short curves count
// for less when early ranks prove a poor guide. Trials whose parameters are not a point of the space are ignored. Most
// proposals explore; after 16 trials, every third refines the best region. The same trials and seed give the same proposal.
//
// It models at most 48 trials: the best, the latest and a sample of the rest. That bounds its cost, and suits up to
// about ten parameters that matter. It tries the ends of the ranges early, so if the best values lie in the middle of
// many ranges, it needs some dozens of trials to beat Random.
func Bayes(space Space, seed uint64) Sampler {
	return &sampler{domain: newDomain(space), method: methodBayes, seed: seed}
}

const (
	fewestResults = 3
	// candidates is how many points are weighed in each of the three ways of finding them.
	candidates = 32
	// favourites is how many of the best points have their surroundings searched.
	favourites = 4
)

// improve returns a new point that is at least as promising as start.
func (s *sampler) improve(start point, trials []Trial, rng *rand.Rand) point {
	results := s.results(trials)
	if len(results) < fewestResults {
		return start
	}
	model, ok := s.model(results, s.awaited(trials))
	if !ok {
		return start
	}
	boldness := boldnessAfter(len(trials))
	best, lowest := start, math.Inf(1)
	weigh := func(p point) {
		if s.tried.has(p) {
			return
		}
		mean, deviation := model.predict(s.place(p))
		if bound := mean - boldness*deviation; bound < lowest {
			best, lowest = p, bound
		}
	}
	weigh(start)
	top := favouritesOf(results, model)
	for range candidates {
		weigh(s.draw(rng, 0))
		weigh(s.near(rng, top[rng.IntN(len(top))]))
	}
	for range candidates {
		weigh(s.near(rng, best))
	}
	return best
}

// boldnessAfter is how many standard deviations of luck a point is credited with. Most proposals are bold, since a poor
// guess is soon stopped. Once there is a region worth refining, every third one does that.
func boldnessAfter(trials int) float64 {
	if trials >= 16 && trials%3 == 0 {
		return 1
	}
	return 3
}

// model returns a process whose first observations are the results, in their order.
func (d domain) model(results []result, awaited []point) (*gp, bool) {
	g := &gp{}
	for _, r := range d.ranges {
		g.unordered = append(g.unordered, r.kind == kindChoice)
	}
	ranking := newRanking(results)
	scores, doubts := ranking.scores(), ranking.doubts()
	for i, result := range results {
		g.seen = append(g.seen, observation{place: d.place(result.point), score: scores[i], doubt: doubts[i]})
	}
	var places [][]float64
	for _, p := range awaited {
		places = append(places, d.place(p))
	}
	return g, g.fit() && g.expect(places)
}

// favouritesOf goes by the model's means, which discount a score that was mere luck.
func favouritesOf(results []result, model *gp) []point {
	order := make([]int, len(results))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(i, j int) int { return cmp.Compare(model.fitted(i), model.fitted(j)) })
	var points []point
	for _, i := range order[:min(favourites, len(order))] {
		points = append(points, results[i].point)
	}
	return points
}
