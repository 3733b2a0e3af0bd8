package search

import "github.com/gpudev-go/gpudev/internal/base/errs"

// Recipe is a built-in sampler as data, with which another process can carry on a search. Its JSON is exact and stable.
type Recipe struct {
	Method string `json:"method"` // "random" or "bayes"
	Space  Space  `json:"space"`
	Seed   uint64 `json:"seed,string"` // a string, since many readers of JSON round numbers above 2^53
}

const (
	methodRandom = "random"
	methodBayes  = "bayes"
)

// RecipeOf returns the recipe of a sampler that Random or Bayes made, and false for another.
func RecipeOf(s Sampler) (Recipe, bool) {
	builtIn, ok := s.(*sampler)
	if !ok {
		return Recipe{}, false
	}
	return Recipe{Method: builtIn.method, Space: builtIn.space(), Seed: builtIn.seed}, true
}

// Sampler makes the recipe's sampler. An unknown method or an invalid space is an error.
func (r Recipe) Sampler() (Sampler, error) {
	if err := r.Space.Validate(); err != nil {
		return nil, err
	}
	switch r.Method {
	case methodRandom:
		return Random(r.Space, r.Seed), nil
	case methodBayes:
		return Bayes(r.Space, r.Seed), nil
	}
	return nil, errs.Invalid("no search method is called %q", r.Method).Hint("use %q or %q", methodBayes, methodRandom)
}
