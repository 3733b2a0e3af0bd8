package search

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas64"
	"gonum.org/v1/gonum/lapack/lapack64"
)

// observation is a score at a place in the unit cube.
type observation struct {
	place []float64
	score float64
	doubt float64 // its variance, beyond the noise that all scores have
}

// gp is a Gaussian process with a Matérn 5/2 kernel, over scores of mean 0 and variance 1.
type gp struct {
	unordered []bool // by parameter: any two of its values are equally far apart
	seen      []observation

	weights       []float64 // by parameter: the inverse square of its length scale
	signal, noise float64   // variances

	factor  blas64.Triangular // Cholesky's, of the covariance of what was seen
	alpha   []float64         // the scores, divided by that covariance
	scratch []float64
}

// gap is the squared distance between two places along parameter k.
func (g *gp) gap(k int, a, b []float64) float64 {
	d := a[k] - b[k]
	if g.unordered[k] && d != 0 {
		return 1
	}
	return d * d
}

// kernel returns the covariance of two places, and its derivative by their weighted squared distance.
func (g *gp) kernel(a, b []float64) (covariance, slope float64) {
	sum := 0.0
	for k, weight := range g.weights {
		sum += weight * g.gap(k, a, b)
	}
	r := math.Sqrt(5 * sum)
	decay := g.signal * math.Exp(-r)
	return (1 + r + r*r/3) * decay, -5.0 / 6 * (1 + r) * decay
}

// pair is what kernel returns.
type pair struct{ covariance, slope float64 }

// solve readies the process for predict. It appends the kernel of each observation with each before it to pairs.
func (g *gp) solve(pairs []pair) ([]pair, bool) {
	n := len(g.seen)
	matrix := blas64.Symmetric{N: n, Stride: n, Uplo: blas.Upper, Data: slices.Grow(g.factor.Data[:0], n*n)[:n*n]}
	g.alpha = g.alpha[:0]
	for i, a := range g.seen {
		for j, b := range g.seen[:i] {
			covariance, slope := g.kernel(a.place, b.place)
			matrix.Data[j*n+i], pairs = covariance, append(pairs, pair{covariance, slope})
		}
		matrix.Data[i*n+i], g.alpha = g.signal+g.noise+a.doubt, append(g.alpha, a.score)
	}
	factor, ok := lapack64.Potrf(matrix)
	if ok {
		g.factor = factor
		blas64.Trsv(blas.Trans, factor, vector(g.alpha))
		blas64.Trsv(blas.NoTrans, factor, vector(g.alpha))
	}
	return pairs, ok
}

// predict returns the mean and the standard deviation of the score at a place.
func (g *gp) predict(place []float64) (mean, deviation float64) {
	g.scratch = g.scratch[:0]
	for i, o := range g.seen {
		covariance, _ := g.kernel(place, o.place)
		mean, g.scratch = mean+covariance*g.alpha[i], append(g.scratch, covariance)
	}
	v := vector(g.scratch)
	blas64.Trsv(blas.Trans, g.factor, v)
	return mean, math.Sqrt(max(0, g.signal-blas64.Dot(v, v)))
}

// fitted is the mean that predict would return at observation i.
func (g *gp) fitted(i int) float64 {
	return g.seen[i].score - (g.noise+g.seen[i].doubt)*g.alpha[i]
}

// expect takes the predicted scores at these places as seen. That leaves the means as they are,
// and removes the uncertainty that would draw another trial there.
func (g *gp) expect(places [][]float64) bool {
	if len(places) == 0 {
		return true
	}
	expected := make([]observation, len(places))
	for i, place := range places {
		mean, _ := g.predict(place)
		expected[i] = observation{place: place, score: mean}
	}
	g.seen = append(g.seen, expected...)
	_, ok := g.solve(make([]pair, 0, len(g.seen)*len(g.seen)/2))
	return ok
}

func vector(data []float64) blas64.Vector { return blas64.Vector{N: len(data), Inc: 1, Data: data} }
