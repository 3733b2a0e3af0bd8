package search

import (
	"cmp"
	"math"
	"math/bits"
)

// record is a result in the form that comparisons need.
type record struct {
	lows    []float64 // the lowest value by each step; none for a failed trial
	running bool
	known   int // the last step at which its lowest value is known
}

func (r *record) lowestBy(step int) float64 {
	if len(r.lows) == 0 {
		return math.Inf(1)
	}
	return r.lows[min(step, len(r.lows))-1]
}

// ranking compares trials by order alone, so that neither the metric's scale nor a diverged trial can skew the model.
type ranking struct {
	records []record
	longest int
}

func newRanking(results []result) ranking {
	r := ranking{records: make([]record, len(results))}
	for _, result := range results {
		r.longest = max(r.longest, len(result.Curve))
	}
	for i, result := range results {
		record := &r.records[i]
		record.running, record.known = result.State == Running, len(result.Curve)
		if result.State == Failed || settled(result.Trial) {
			record.known = r.longest
		}
		if result.State == Failed {
			continue
		}
		record.lows = make([]float64, len(result.Curve))
		low := math.Inf(1)
		for step, x := range result.Curve {
			if x < low {
				low = x
			}
			record.lows[step] = low
		}
	}
	return r
}

// compare gives a running trial its due, by looking at the other only as far as it has got itself.
func (r ranking) compare(a, b *record) int {
	step := r.longest
	if a.running && len(a.lows) < len(b.lows) {
		step = len(a.lows)
	} else if b.running && len(b.lows) < len(a.lows) {
		step = len(b.lows)
	}
	return cmp.Compare(a.lowestBy(step), b.lowestBy(step))
}

// scores counts each trial's defeats less its wins, which have a mean of 0, and scales them to a variance of 1.
func (r ranking) scores() []float64 {
	n := float64(len(r.records))
	scores := make([]float64, len(r.records))
	variance := 0.0
	for i := range r.records {
		for j := range r.records {
			scores[i] += float64(r.compare(&r.records[i], &r.records[j]))
		}
		variance += scores[i] * scores[i] / n
	}
	for i := range scores {
		scores[i] /= math.Sqrt(max(variance, 1e-9))
	}
	return scores
}

// doubts gives the variance of each score that comes of its trial being unfinished.
// Where early ranks have proved a poor guide, a short trial then counts for little.
func (r ranking) doubts() []float64 {
	correlations := make([]float64, bits.Len(uint(r.longest)))
	for power := range correlations {
		correlations[power] = r.correlation(1 << power)
	}
	doubts := make([]float64, len(r.records))
	for i, record := range r.records {
		if record.known < r.longest {
			c := correlations[bits.Len(uint(record.known))-1]
			doubts[i] = (1 - c*c) / (2 * c * c)
		}
	}
	return doubts
}

// correlation measures how well the order of trials at a step foretold their order at least twice as far on.
func (r ranking) correlation(step int) float64 {
	// Until pairs show otherwise, expect nine in ten to keep their order.
	kept, pairs := 2.7, 3.0
	for i := range r.records {
		for j := range i {
			a, b := &r.records[i], &r.records[j]
			later := min(a.known, b.known)
			if later < 2*step || a.lows == nil || b.lows == nil {
				continue
			}
			switch cmp.Compare(a.lowestBy(step), b.lowestBy(step)) * cmp.Compare(a.lowestBy(later), b.lowestBy(later)) {
			case 1:
				kept, pairs = kept+1, pairs+1
			case -1:
				pairs++
			}
		}
	}
	// The sine turns Kendall's tau into an ordinary correlation.
	return max(0.1, math.Sin(math.Pi/2*(2*kept/pairs-1)))
}
