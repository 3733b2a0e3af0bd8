package sweep_test

import (
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/sweep"
	"github.com/gpudev-go/gpudev/internal/testkit/memory"
)

func TestAGridThatGrowsRepeatsNoTrialAndReusesNoName(t *testing.T) {
	long := strings.Repeat("x", 200)
	var mu sync.Mutex
	ran := map[string]string{}
	program := func(p *memory.Process) int {
		mu.Lock()
		defer mu.Unlock()
		name := strings.ToLower(p.Env("GPUDEV_TRIAL"))
		assert.NotContains(t, ran, name)
		ran[name] = p.Env("M")
		return 0
	}
	memory.Test(t, program, func(t *testing.T, r memory.Rig) {
		grown := []string{"a:b", "adam", long + "0", "a/b", "Adam", long + "2", long + "1", "1", "1", "1"}
		for _, values := range [][]string{{"a/b", "Adam", long + "1", long + "2", "1", "1"}, grown, grown, {long + "2", "adam"}} {
			results, err := r.Sweeps.Run(t.Context(), sweep.Spec{Name: "grown", Run: runner.Spec{Command: "train"}, Trials: sweep.Grid(map[string][]string{"M": values})})
			require.NoError(t, err)
			for i, result := range results {
				assert.Equal(t, values[i], result.Params["M"])
				assert.Equal(t, values[i], ran[strings.ToLower(result.Name)])
			}
		}
		assert.Len(t, ran, len(grown))
	})
}
