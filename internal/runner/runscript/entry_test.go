package runscript

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit"
)

const awkwardResult = `
class Index:
    def __str__(self): return "3"
class Array:
    def tolist(self): return [1, {(2,): 3}]
class OnDevice:
    def tolist(self): raise RuntimeError
    def __str__(self): return "on device"
class Mute:
    def __str__(self): raise KeyError
class Endless:
    def tolist(self): return Endless()

async def run():
    cycle, shared, deep = {"a": 1}, [1], []
    cycle["self"] = cycle
    for _ in range(100000):
        deep = [deep]
    return {
        "loss": 0.5, "keys": {(1, 2): 1, Index(): 2, None: 3, 4: 4}, "cycle": cycle, "shared": [shared, shared],
        "array": Array(), "device": OnDevice(), "mute": Mute(), "endless": Endless(), "deep": deep,
        "huge": 16 ** 5000, "surrogate": "a\ud800",
    }
`

func TestOnlyWhatJSONCannotTakeBecomesAString(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "train.py"), []byte(awkwardResult), 0o600))
	cmd := exec.Command(testkit.Program(t, "python3"), "-c", entryProgram, "train.py::run")
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GPUDEV_RESULT=result")
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	text, err := os.ReadFile(filepath.Join(dir, "result"))
	require.NoError(t, err)
	var result map[string]json.RawMessage
	require.NoError(t, json.Unmarshal(text, &result))

	for key, want := range map[string]string{
		"loss":      `0.5`,
		"keys":      `{"(1, 2)": 1, "3": 2, "null": 3, "4": 4}`,
		"cycle":     `{"a": 1, "self": "<circular reference>"}`,
		"shared":    `[[1], [1]]`,
		"array":     `[1, {"(2,)": 3}]`,
		"device":    `"on device"`,
		"surrogate": `"a\ud800"`,
	} {
		assert.Equal(t, want, string(result[key]), key)
	}
	assert.Regexp(t, `^"<train.Mute object`, string(result["mute"]))
	assert.Regexp(t, `^"<train.Endless object`, string(result["endless"]))
	assert.Regexp(t, `^\[{99}"`, string(result["deep"]))
	assert.Regexp(t, `^("0x10+"|\d+)$`, string(result["huge"]), "older Pythons print it")
}
