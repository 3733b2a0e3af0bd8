package curves

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/search"
)

const threeRuns = `{"params": {"lr": 0.1, "size": 8}, "curve": [9, 8]}
{"params": {"lr": 0.001, "size": 8}, "curve": [7, 6, 5, 6]}
{"params": {"lr": 0.01, "size": 64}, "curve": [4, 3, 1, 2, 2, 2]}
`

func load(t *testing.T, text string) ([]*Task, error) {
	folder := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(folder, "tiny.jsonl"), []byte(text), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(folder, "notes.txt"), []byte("no task"), 0o600))
	return Load(folder)
}

func TestATaskAnswersWithTheNearestRun(t *testing.T) {
	tasks, err := load(t, threeRuns)
	require.NoError(t, err)
	require.Len(t, tasks, 1)
	task := tasks[0]
	assert.Equal(t, "tiny", task.Name)
	assert.Equal(t, search.Space{"lr": search.Int(0, 2), "size": search.Int(0, 1)}, task.Space)
	assert.Equal(t, 1.0, task.Target)
	assert.Equal(t, 4.0, task.MeanSteps)
	assert.Equal(t, task.Runs[1].Curve, task.Curve(map[string]string{"lr": "0", "size": "0"}))
	assert.Equal(t, task.Runs[2].Curve, task.Curve(map[string]string{"lr": "2", "size": "1"}))
}

func TestABrokenTaskIsRefused(t *testing.T) {
	for _, text := range []string{"", "{", `{"params": {"lr": 1}}`, threeRuns + `{"params": {"lr": 1}, "curve": [1]}`} {
		_, err := load(t, text)
		assert.ErrorContains(t, err, "tiny", text)
	}
}

// list proposes its points in order.
type list [][2]string

func (l list) Next(trials []search.Trial) (map[string]string, bool) {
	if len(trials) == len(l) {
		return nil, false
	}
	return map[string]string{"lr": l[len(trials)][0], "size": l[len(trials)][1]}, true
}

type always struct{}

func (always) Stop([]search.Trial, int) bool { return true }

func TestTheCostCountsEveryWorkersSteps(t *testing.T) {
	tasks, err := load(t, threeRuns)
	require.NoError(t, err)
	all := list{{"2", "0"}, {"0", "0"}, {"1", "1"}}
	assert.Equal(t, (2+3+3)/4.0, tasks[0].Cost(all, nil))
	assert.Equal(t, float64(Cap), tasks[0].Cost(all, always{}))
}
