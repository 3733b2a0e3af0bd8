package search

// Bayes proposes the point that the trials so far make most promising, and none that is among them.
func Bayes(space Space, seed uint64) Sampler {
	return &bayes{random{domain: newDomain(space), seed: seed}}
}

type bayes struct{ random }
