package search

import (
	"encoding/binary"
	"math/rand/v2"
)

// Random proposes points uniformly, and none that is among the trials. It pays no heed to results.
func Random(space Space, seed uint64) Sampler {
	return &sampler{domain: newDomain(space), method: methodRandom, seed: seed}
}

// sampler is both built-in samplers: Bayes starts from the point that Random would propose.
type sampler struct {
	domain
	method string
	seed   uint64
	tried  tried
}

func (s *sampler) Next(trials []Trial) (map[string]string, bool) {
	if !s.valid {
		return nil, false
	}
	s.tried.Lock()
	defer s.tried.Unlock()
	s.tried.update(s.domain, trials)
	rng := stream(s.seed, len(trials))
	p, ok := s.tried.drawNew(s.domain, rng)
	if !ok {
		return nil, false
	}
	if s.method == methodBayes {
		p = s.improve(p, trials, rng)
	}
	return s.params(p), true
}

// stream returns the random numbers for the proposal that follows n trials.
func stream(seed uint64, n int) *rand.Rand {
	var key [32]byte
	binary.LittleEndian.PutUint64(key[:], seed)
	binary.LittleEndian.PutUint64(key[8:], uint64(n))
	return rand.New(rand.NewChaCha8(key))
}
