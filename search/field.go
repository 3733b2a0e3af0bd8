package search

import (
	"cmp"
	"iter"
	"math"
	"slices"
)

// A trial is judged by its neighbours alone, so that the cost does not grow with the sweep.
// Those before it always include one that had 64 times the grace.
const neighboursBefore, neighboursAfter = 64, 32

// field is what a trial's neighbours show, as seen from the step that it has reached.
type field struct {
	longest     int     // the most steps of any of them, or of the trial
	anyFinished bool    // and so the length of a trial is known
	horizon     float64 // the step at which the trial is likely to end

	peers        []peer
	best         float64 // the lowest value of any neighbour
	bestFinished float64 // and of any that has finished
	front        float64 // the lowest value of any peer by this step
}

// peer is a neighbour whose value at the step is known.
type peer struct {
	curve curve
	now   float64 // its lowest value by the step
	end   float64 // its lowest value in all, forecast if it is short of the horizon
}

// neighbours leaves out failed trials, whose values nobody can use.
func neighbours(trials []Trial, i int) iter.Seq[Trial] {
	return func(yield func(Trial) bool) {
		for j := max(0, i-neighboursBefore); j < min(len(trials), i+1+neighboursAfter); j++ {
			if t := trials[j]; j != i && len(t.Curve) > 0 && t.State != Failed && !yield(t) {
				return
			}
		}
	}
}

// fieldOf reads only the lengths of the curves. meet reads their values.
func fieldOf(trials []Trial, i int) field {
	step := len(trials[i].Curve)
	f := field{longest: step}
	finished := make([]int, 0, neighboursBefore+neighboursAfter)
	for t := range neighbours(trials, i) {
		f.longest = max(f.longest, len(t.Curve))
		// A lone final value says nothing of how long a curve gets.
		if t.State == Finished && len(t.Curve) > 1 {
			finished = append(finished, len(t.Curve))
		}
	}
	f.horizon = float64(max(f.longest, 8*step))
	f.anyFinished = len(finished) > 0
	if f.anyFinished {
		slices.Sort(finished)
		f.horizon = max(float64(finished[len(finished)/2]), 1.5*float64(step))
	}
	return f
}

// grace is the number of steps before any trial is judged: three, which show a bend, or 2% of a long trial.
// Trials known to be very short get a third of their length.
func (f *field) grace() int {
	if f.anyFinished && f.longest < 9 {
		return (f.longest + 2) / 3
	}
	return max(3, (f.longest+49)/50)
}

func (f *field) meet(trials []Trial, i int) {
	step := len(trials[i].Curve)
	f.best, f.bestFinished, f.front = math.Inf(1), math.Inf(1), math.Inf(1)
	f.peers = make([]peer, 0, 16)
	for t := range neighbours(trials, i) {
		p := peer{curve: t.Curve}
		p.now = p.curve.until(step).lowest()
		p.end = min(p.now, p.curve[min(step, len(p.curve)):].lowest())
		if !finite(p.end) {
			continue
		}
		f.best = min(f.best, p.end)
		if t.State == Finished {
			f.bestFinished = min(f.bestFinished, p.end)
		}
		final := settled(t)
		if len(p.curve) < step && !final || !finite(p.now) {
			continue
		}
		if !final {
			p.end -= p.curve.forecast(f.horizon)
		}
		f.peers, f.front = append(f.peers, p), min(f.front, p.now)
	}
}

// leaders returns the two peers that end lowest, the better first, or one if there are only two.
func (f *field) leaders() []peer {
	slices.SortStableFunc(f.peers, func(a, b peer) int { return cmp.Compare(a.end, b.end) })
	return f.peers[:min(2, (len(f.peers)+1)/2)]
}

// jitter is the mean over the trial and its peers, at the trial's step.
func (f *field) jitter(own curve) float64 {
	sum := own.jitter()
	for _, p := range f.peers {
		sum += p.curve.until(len(own)).jitter()
	}
	return sum / float64(1+len(f.peers))
}
