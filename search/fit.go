package search

import (
	"math"

	"gonum.org/v1/gonum/lapack/lapack64"
)

// setting is the logarithm of one of a gp's weights or variances, with a normal prior.
type setting struct {
	value         float64
	prior, spread float64
	step, slope   float64 // of the last move
}

func newSetting(typical, spread float64) setting {
	return setting{value: math.Log(typical), prior: math.Log(typical), spread: spread, step: 0.7}
}

// climb moves by the sign of the slope alone, and halves its step on a turn. That cannot diverge, and needs no scale.
func (s *setting) climb(likelihoodSlope float64) {
	slope := likelihoodSlope - (s.value-s.prior)/(s.spread*s.spread)
	if slope*s.slope < 0 {
		s.step /= 2
	}
	s.value, s.slope = s.value+math.Copysign(s.step, slope), slope
}

// fit moves the weights and variances towards their most probable values, and solves the process.
// A few rounds are enough: a few dozen ranks do not pin them down any closer.
func (g *gp) fit() bool {
	const rounds = 6
	dimensions := len(g.unordered)
	settings := make([]setting, dimensions, dimensions+2)
	for k := range settings {
		// Distances grow with the number of parameters. The prior is wide, since most parameters matter little.
		settings[k] = newSetting(4/float64(dimensions), 2.5)
	}
	settings = append(settings, newSetting(1, 0.5), newSetting(0.03, 1.5))
	g.weights = make([]float64, dimensions)
	pairs := make([]pair, 0, len(g.seen)*len(g.seen)/2)
	for round := 0; ; round++ {
		for k := range g.weights {
			g.weights[k] = math.Exp(settings[k].value)
		}
		g.signal, g.noise = math.Exp(settings[dimensions].value), math.Exp(settings[dimensions+1].value)
		pairs, ok := g.solve(pairs)
		if !ok || round == rounds {
			return ok
		}
		for k, slope := range g.likelihoodSlopes(pairs) {
			settings[k].climb(slope)
		}
	}
}

// likelihoodSlopes returns the derivatives of the log likelihood by the logarithms of the weights, the signal and
// the noise. It overwrites the factor.
func (g *gp) likelihoodSlopes(pairs []pair) []float64 {
	inverse, _ := lapack64.Potri(g.factor) // a Cholesky factor is never singular
	slopes := make([]float64, len(g.weights), len(g.weights)+2)
	var signal, noise float64
	for i, a := range g.seen {
		for j, b := range g.seen[:i] {
			pull := g.alpha[i]*g.alpha[j] - inverse.Data[j*inverse.Stride+i]
			signal += pull * pairs[j].covariance
			for k, weight := range g.weights {
				slopes[k] += pull * pairs[j].slope * weight * g.gap(k, a.place, b.place)
			}
		}
		pairs = pairs[i:]
		pull := (g.alpha[i]*g.alpha[i] - inverse.Data[i*inverse.Stride+i]) / 2
		signal, noise = signal+pull*g.signal, noise+pull*g.noise
	}
	return append(slopes, signal, noise)
}
