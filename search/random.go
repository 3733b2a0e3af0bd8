package search

// Random proposes points uniformly, and none that is among the trials. It pays no heed to results.
func Random(space Space, seed uint64) Sampler {
	return &random{domain: newDomain(space), seed: seed}
}

type random struct {
	domain
	seed  uint64
	tried tried
}

func (s *random) Next(trials []Trial) (map[string]string, bool) {
	if !s.valid {
		return nil, false
	}
	s.tried.Lock()
	defer s.tried.Unlock()
	s.tried.update(s.domain, trials)
	p, ok := s.tried.drawNew(s.domain, stream(s.seed, len(trials)))
	if !ok {
		return nil, false
	}
	return s.params(p), true
}
