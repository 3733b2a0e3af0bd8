package search

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
)

// point has the code of each parameter's value, in the order of a domain's names.
type point []int64

// domain is a sampler's own copy of a Space, in a fixed order.
type domain struct {
	names  []string
	ranges []Range
	valid  bool
}

func newDomain(space Space) domain {
	d := domain{names: slices.Sorted(maps.Keys(space)), valid: space.Validate() == nil}
	for _, name := range d.names {
		d.ranges = append(d.ranges, space[name])
	}
	return d
}

func (d domain) space() Space {
	space := make(Space, len(d.names))
	for k, name := range d.names {
		space[name] = d.ranges[k]
	}
	return space
}

// locate returns the point of a trial's parameters, or false if they name none of the domain.
func (d domain) locate(params map[string]string) (point, bool) {
	p := make(point, len(d.names))
	for k, name := range d.names {
		text, ok := params[name]
		if ok {
			p[k], ok = d.ranges[k].parse(text)
		}
		if !ok {
			return nil, false
		}
	}
	return p, true
}

func (d domain) params(p point) map[string]string {
	params := make(map[string]string, len(p))
	for k, name := range d.names {
		params[name] = d.ranges[k].format(p[k])
	}
	return params
}

// draw picks a point uniformly. extra is as for Range.at.
func (d domain) draw(rng *rand.Rand, extra int) point {
	p := make(point, len(d.ranges))
	for k, r := range d.ranges {
		p[k] = r.draw(rng, extra)
	}
	return p
}

// near picks a point that differs from p in one parameter or a few, more often by a little than by a lot.
func (d domain) near(rng *rand.Rand, p point) point {
	p = slices.Clone(p)
	surely, width := rng.IntN(len(p)), 0.4*math.Exp(-3*rng.Float64()*rng.Float64())
	for k, r := range d.ranges {
		if k != surely && rng.IntN(len(p)) != 0 {
			continue
		}
		was := p[k]
		if r.kind != kindChoice {
			p[k] = r.at(r.unit(was)+width*rng.NormFloat64(), 0)
		}
		if p[k] == was {
			p[k] = r.draw(rng, 0)
		}
	}
	return p
}

// place gives a point's position in the unit cube.
func (d domain) place(p point) []float64 {
	place := make([]float64, len(p))
	for k, r := range d.ranges {
		place[k] = r.unit(p[k])
	}
	return place
}

// advance moves p to the next point, as an odometer does, and from the last to the first.
func (d domain) advance(p point) {
	for k, r := range d.ranges {
		if p[k] < r.high {
			p[k]++
			return
		}
		p[k] = r.low
	}
}
