package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpudev-go/gpudev"
)

func trialNames(trials []gpudev.Trial) (names []string) {
	for _, trial := range trials {
		names = append(names, trial.Name)
	}
	return names
}

func TestGridHasEveryCombinationInAFixedOrder(t *testing.T) {
	trials := gpudev.Grid(map[string][]string{"LR": {"0.1", "0.01"}, "BATCH": {"32", "64"}})
	assert.Equal(t, []string{"BATCH=32,LR=0.1", "BATCH=32,LR=0.01", "BATCH=64,LR=0.1", "BATCH=64,LR=0.01"}, trialNames(trials))
	assert.Equal(t, map[string]string{"BATCH": "64", "LR": "0.1"}, trials[2].Env)
}

func TestGridNamesAreDistinctFolderNames(t *testing.T) {
	long := strings.Repeat("é", 200)
	trials := gpudev.Grid(map[string][]string{"M": {"org/model", "org:model", "..", long, long + "x"}})
	names := trialNames(trials)
	assert.Equal(t, []string{"M=org_model", "M=org_model~2", "M=._"}, names[:3])
	assert.NotEqual(t, names[3], names[4])
	assert.Equal(t, "org/model", trials[0].Env["M"])
}

func TestAnEmptyOrHugeGridIsNil(t *testing.T) {
	wide := make([]string, 100_000)
	assert.Nil(t, gpudev.Grid(nil))
	assert.Nil(t, gpudev.Grid(map[string][]string{"A": wide, "B": wide, "C": wide, "D": wide}))
}
