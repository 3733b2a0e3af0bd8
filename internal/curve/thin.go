package curve

import (
	"math"
	"slices"
	"sort"
)

// Thin returns what to draw of a curve between two values of X, either of which may be infinite or NaN for no bound.
//
// Its X never goes back: steps that a later attempt has repeated are that attempt's. Each of the buckets, which are
// of equal width, keeps its lowest point, its highest and its first gap. The ends are kept too, and the nearest
// point beyond each bound, so that the line reaches the edge. That makes at most 3*buckets+4 points.
func Thin(c Curve, from, to float64, buckets int) Curve {
	c, buckets = standing(c), max(buckets, 1)
	first := sort.Search(len(c.X), func(i int) bool { return !(c.X[i] < from) })
	end := max(first, sort.Search(len(c.X), func(i int) bool { return c.X[i] > to }))
	before, after := max(first-1, 0), min(end+1, len(c.X))
	if (end-first-1)/2 < buckets {
		return c.part(before, after)
	}

	thin := Curve{Axis: c.Axis}
	thin.addAll(c.part(before, first+1))
	inner, left, right := c.part(first+1, end-1), c.X[first], c.X[end-1]
	for bucket := 1; len(inner.X) > 0; bucket++ {
		size := len(inner.X)
		if share := float64(bucket) / float64(buckets); bucket < buckets {
			size, _ = slices.BinarySearch(inner.X, left*(1-share)+right*share)
		}
		thin.addExtremes(inner.part(0, size))
		inner = inner.part(size, len(inner.X))
	}
	thin.addAll(c.part(end-1, after))
	return thin
}

// standing leaves out the points whose steps a later attempt has gone back before.
func standing(c Curve) Curve {
	parts := c.rising()
	if len(parts) <= 1 {
		return c
	}
	kept := Curve{X: make([]float64, 0, len(c.X)), Y: make([]float64, 0, len(c.X)), Axis: c.Axis}
	for _, part := range parts {
		size, _ := slices.BinarySearch(kept.X, part.X[0])
		kept.X, kept.Y = kept.X[:size], kept.Y[:size]
		kept.addAll(part)
	}
	return kept
}

// stretch is how many points become at most three when a run has too many.
const stretch = 16

// shrunk returns a curve with a fraction of the points, and the same extremes and ends.
func shrunk(c Curve) Curve {
	small := Curve{Axis: c.Axis}
	for _, part := range c.rising() {
		last := len(part.X) - 1
		small.addAll(part.part(0, min(last, 1)))
		for i := 1; i < last; i += stretch {
			small.addExtremes(part.part(i, min(i+stretch, last)))
		}
		small.addAll(part.part(last, last+1))
	}
	return small
}

func (c *Curve) addAll(more Curve) { c.X, c.Y = append(c.X, more.X...), append(c.Y, more.Y...) }

// addExtremes adds the lowest point of a part, its highest and its first gap, in their order.
func (c *Curve) addExtremes(part Curve) {
	lowest, highest, gap := -1, -1, -1
	low, high := math.Inf(1), math.Inf(-1)
	for i, y := range part.Y {
		if y < low {
			lowest, low = i, y
		}
		if y > high {
			highest, high = i, y
		}
		if gap < 0 && math.IsNaN(y) {
			gap = i
		}
	}
	chosen := []int{lowest, highest, gap}
	slices.Sort(chosen)
	for _, i := range slices.Compact(chosen) {
		if i >= 0 {
			c.add(part.X[i], part.Y[i])
		}
	}
}
