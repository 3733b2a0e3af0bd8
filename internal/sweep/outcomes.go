package sweep

import (
	"slices"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
)

// Outcomes is Get and Results at once, for a caller that asks often. The results need not have values or metrics.
func (w Sweeps) Outcomes(name string) (Info, []runner.Result, error) {
	s, err := w.read(runstore.Key(name), true)
	if err != nil {
		return Info{}, nil, notFound(name, err)
	}
	info, soFar := s.storedInfo(), map[string]money.Micros{}
	for _, t := range s.trials {
		if t.run != nil {
			t.result, t.cut = t.run.Outcome(), false
			soFar[t.result.ID] = t.result.Spent
			t.run, t.unbilled = nil, t.unbilled+max(t.stored.Costs[t.result.ID]-t.result.Spent, 0)
		}
	}
	s.queue = slices.DeleteFunc(slices.Clone(s.trials), func(t *trial) bool { return t.result.ID != "" })
	results, _ := s.results(nil, nil)
	for i, result := range results {
		results[i].Spent = max(result.Spent, soFar[result.ID]) // a shared machine is charged only as trials come and go
	}
	return info, results, nil
}
