package search

import (
	"encoding/binary"
	"maps"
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

// stream returns the random numbers for the proposal that follows n trials.
func stream(seed uint64, n int) *rand.Rand {
	var key [32]byte
	binary.LittleEndian.PutUint64(key[:], seed)
	binary.LittleEndian.PutUint64(key[8:], uint64(n))
	return rand.New(rand.NewChaCha8(key))
}
