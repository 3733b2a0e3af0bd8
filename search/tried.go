package search

import (
	"encoding/binary"
	"math/rand/v2"
	"reflect"
	"slices"
	"sync"
	"unsafe"
)

// tried is the set of points among a sweep's trials. It is kept from call to call, since reading every trial's
// parameters for every proposal would make a large sweep take quadratic time.
type tried struct {
	sync.Mutex
	read   []unsafe.Pointer // the Params of each trial so far, held so that no other map can get its address
	points map[string]struct{}
}

// A set of fewer trials is cheap to make again, which also notices Params that were changed in place.
const worthKeeping = 256

// update makes the set that of these trials. The caller holds the lock for as long as it uses the set.
func (t *tried) update(d domain, trials []Trial) {
	if len(t.read) < worthKeeping || !t.isPrefixOf(trials) {
		t.read, t.points = nil, make(map[string]struct{}, len(trials))
	}
	for _, trial := range trials[len(t.read):] {
		t.read = append(t.read, identity(trial.Params))
		if p, ok := d.locate(trial.Params); ok {
			t.points[string(appendKey(nil, p))] = struct{}{}
		}
	}
}

func (t *tried) isPrefixOf(trials []Trial) bool {
	if len(t.read) > len(trials) {
		return false
	}
	for i, params := range t.read {
		if params != identity(trials[i].Params) {
			return false
		}
	}
	return true
}

// identity is only ever compared.
func identity(params map[string]string) unsafe.Pointer {
	return reflect.ValueOf(params).UnsafePointer()
}

func (t *tried) has(p point) bool {
	var buffer [128]byte
	_, ok := t.points[string(appendKey(buffer[:0], p))]
	return ok
}

// drawNew picks a point that is not in the set, or returns false if there is none.
func (t *tried) drawNew(d domain, rng *rand.Rand) (point, bool) {
	// Floats get another digit whenever the shorter ones prove crowded.
	const drawsPerDigit, draws = 8, 128
	var p point
	for n := range draws {
		if p = d.draw(rng, n/drawsPerDigit); !t.has(p) {
			return p, true
		}
	}
	// The space is nearly used up, and so hardly larger than the set.
	start := slices.Clone(p)
	for d.advance(p); !slices.Equal(p, start); d.advance(p) {
		if !t.has(p) {
			return p, true
		}
	}
	return nil, false
}

func appendKey(key []byte, p point) []byte {
	for _, code := range p {
		key = binary.AppendVarint(key, code)
	}
	return key
}
