package runscript

import (
	"cmp"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit"
)

// project is files' contents by their paths.
type project map[string]string

func (p project) write(t *testing.T, dir string) {
	for name, content := range p {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o755))
	}
}

// interpreter looks past a version manager's shim, which takes longer than most of these tests.
var interpreter = sync.OnceValues(func() ([]byte, error) {
	return exec.Command("python3", "-c", "import sys; sys.stdout.write(sys.executable)").Output()
})

func python(t *testing.T) string {
	testkit.Program(t, "python3")
	path, err := interpreter()
	require.NoError(t, err)
	return string(path)
}

type outcome struct {
	output, result, metrics string
	err                     error
}

// runEntry starts the launcher as command.sh does, with no server. The entry is train.py::run unless set.
func runEntry(t *testing.T, files project, config Config, pythonPath ...string) outcome {
	run, work := t.TempDir(), filepath.Join(t.TempDir(), "run-1")
	config.Entry = cmp.Or(config.Entry, "train.py::run")
	shipped, launcher := pythonFiles(config)
	project(shipped).write(t, run)
	files.write(t, work)
	// Without site-packages, whose .pth files may import anything.
	cmd := exec.CommandContext(t.Context(), python(t), "-S", filepath.Join(run, launcher))
	cmd.Dir, cmd.Env = work, []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + run, "LANG=C.UTF-8", "GPUDEV_RESULT=" + run + "/result", "GPUDEV_METRICS=" + run + "/metrics",
		"PYTHONPATH=" + strings.Join(append(pythonPath, run+"/library"), ":"),
	}
	output, err := cmd.CombinedOutput()
	result, _ := os.ReadFile(run + "/result")
	metrics, _ := os.ReadFile(run + "/metrics")
	return outcome{string(output), string(result), string(metrics), err}
}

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
	t.Parallel()
	ran := runEntry(t, project{"train.py": awkwardResult}, Config{})
	require.NoError(t, ran.err, ran.output)
	var result map[string]json.RawMessage
	require.NoError(t, json.Unmarshal([]byte(ran.result), &result))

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

const relauncher = `
import os, subprocess, sys
def run(lr=0.5):
    if "RANK" in os.environ:
        print(lr)
        return "a copy's"
    main = sys.modules["__main__"]
    os.chdir("/")
    programs = [["-m", main.__spec__.name] if main.__spec__ else [os.path.abspath(sys.argv[0])], [main.__file__]]
    said = [subprocess.check_output([sys.executable] + program + sys.argv[1:], env={**os.environ, "RANK": "1"}) for program in programs]
    assert not os.path.exists(os.environ["GPUDEV_RESULT"])
    return [float(text) for text in said]
`

const spawner = `
import multiprocessing, pickle
class Point:
    x = 3
def square(point):
    return point.x ** 2
def run():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.map(square, [pickle.loads(pickle.dumps(Point()))])
`

// shadows are modules of the project that have the names of those that the wrapper uses.
func shadows(files project) project {
	for _, name := range strings.Fields("token json inspect ast typing asyncio dis tokenize logging") {
		files[name+".py"] = "OWN = True"
	}
	return files
}

const shadowed = `
import gpudev, token
async def run(lr: "list[float]" = None):
    import json, inspect, asyncio, typing
    gpudev.log(lr=lr)
    yield [token.OWN, json.OWN, inspect.OWN, asyncio.OWN, typing.OWN, lr]
`

func TestAnEntryBehavesAsUnderPlainPython(t *testing.T) {
	t.Parallel()
	const relative = "from .model import WIDTH\ndef run(): return [WIDTH, __name__]"
	for name, test := range map[string]struct {
		files      project
		config     Config
		pythonPath []string
		result     string
	}{
		"a relative import": {
			project{"src/lab/__init__.py": "", "src/lab/model.py": "from lab.sizes import *", "src/lab/sizes.py": "WIDTH = 64", "src/lab/train.py": relative},
			Config{Entry: "src/lab/train.py::run"}, nil, `[64, "lab.train"]`,
		},
		"a package with no __init__.py": {
			project{"a/b/model.py": "from ..sizes import *", "a/sizes.py": "WIDTH = 64", "a/b/train.py": relative}, Config{Entry: "./a/b/train.py::run"}, nil, `[64, "a.b.train"]`,
		},
		"the working folder as the package": {project{"__init__.py": "", "model.py": "WIDTH = 64", "train.py": relative}, Config{}, nil, `[64, "run-1.train"]`},
		"a package that imports the entry, and has a random.py": {
			project{"lab/__init__.py": "from .train import run", "lab/random.py": "", "lab/train.py": "import lab, random\nlab.n = getattr(lab, 'n', 0) + 1\ndef run(): return [lab.n, random.choice([2])]"},
			Config{Entry: "lab/train.py::run"}, nil, `[1, 2]`,
		},
		"neighbours in a package": {
			project{"lab/__init__.py": "", "lab/random.py": "N = 1", "lab/train.py": "import random, top\ndef run(): return random.N + top.N", "top.py": "N = 2"},
			Config{Entry: "lab/train.py::run"}, nil, `3`,
		},
		"a neighbour named as its package": {
			project{"net/__init__.py": "", "net/net.py": "N = 1", "net/train.py": "from net import N\ndef run(): return N"}, Config{Entry: "net/train.py::run"}, nil, `1`,
		},
		"a launcher":                 {project{"train.py": relauncher}, Config{Variables: map[string]string{"LR": "0.1"}}, nil, `[0.1, 0.1]`},
		"spawn in a package":         {project{"lab/__init__.py": "", "lab/my-train.py": spawner}, Config{Entry: "lab/my-train.py::run"}, nil, `[9]`},
		"spawn from a dotted name":   {project{"train.v2.py": spawner}, Config{Entry: "train.v2.py::run"}, nil, `[9]`},
		"a file named as a built-in": {project{"time.py": "import time\ndef run(): return time.gmtime(0)[0]"}, Config{Entry: "time.py::run"}, nil, `1970`},
		"a pickle saved by python train.py": {
			project{"train.py": "import pickle\nclass Net: n = 5\ndef run(): return pickle.loads(b'c__main__\\nNet\\n.').n"}, Config{}, nil, `5`,
		},
		"a folder found by sys.argv[0]": {
			project{"src/n.txt": "4", "src/train.py": "import os, sys\nHERE = os.path.dirname(sys.argv[0])\ndef run(): return open(HERE + '/n.txt').read()"},
			Config{Entry: "src/train.py::run"}, nil, `"4"`,
		},
		"argparse, and a main block": {
			project{"train.py": "import argparse\ndef run(n=1):\n p = argparse.ArgumentParser(); p.parse_args(); return [p.prog, n]\nif __name__ == '__main__': 1 / 0"},
			Config{Args: map[string]string{"n": "2"}}, nil, `["train.py", 2]`,
		},
		"UTF-16":                 {project{"train.py": "\xff\xfe" + strings.Join(strings.Split("def run(): return 1\r\n", ""), "\x00") + "\x00"}, Config{}, nil, `1`},
		"shadows":                {shadows(project{"train.py": shadowed}), Config{Args: map[string]string{"lr": "[1]"}}, nil, `[true, true, true, true, true, [1.0]]`},
		"shadows on PYTHONPATH":  {shadows(project{"src/train.py": shadowed}), Config{Entry: "src/train.py::run"}, []string{"."}, `[true, true, true, true, true, null]`},
		"the user's own gpudev":  {project{"gpudev.py": "N = 7", "train.py": "import gpudev\ndef run(): yield {'n': gpudev.N}"}, Config{}, nil, `{"n": 7}`},
		"an installed gpudev":    {project{"site/gpudev.py": "N = 7", "train.py": "import sys\nsys.path.append('site')\nfrom gpudev import N\ndef run(): return N"}, Config{}, nil, `7`},
		"a folder called gpudev": {project{"gpudev/util.py": "N = 7", "train.py": "from gpudev import App, util\napp = App()\n@app.function()\ndef run(): return util.N"}, Config{}, nil, `7`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ran := runEntry(t, test.files, test.config, test.pythonPath...)
			require.NoError(t, ran.err, ran.output)
			assert.Equal(t, test.result, ran.result)
		})
	}
}

func TestABodyIsRunToItsEndOrRefused(t *testing.T) {
	t.Parallel()
	for source, want := range map[string]outcome{
		"def run():\n yield {'loss': 2}\n yield 'x'\n yield {'loss': 1}":       {result: `{"loss": 1}`, metrics: "{\"loss\": 2}\n{\"loss\": 1}\n"},
		"def run():\n yield {'loss': 2}\n return 0":                            {result: `0`, metrics: "{\"loss\": 2}\n"},
		"async def steps():\n yield {'n': 1}\nasync def run(): return steps()": {result: `{"n": 1}`, metrics: "{\"n\": 1}\n"},
		"class run:\n def __call__(self): pass":                                {output: "is a class"},
		"import contextlib\n@contextlib.contextmanager\ndef run(): yield":      {output: "nothing would run"},
		"def run():\n async def work(): pass\n return work":                    {output: "nothing would run"},
		"def run(): return map(print, [1])":                                    {output: "nothing would run"},
		"import sys\ndef run(): pass\nsys.exit()":                              {output: "was never called"},
		"def walk(): pass": {output: "has no function run; it has: walk"},
	} {
		ran := runEntry(t, project{"train.py": source}, Config{})
		assert.Equal(t, want.output != "", ran.err != nil, source)
		assert.Contains(t, ran.output, want.output, source)
		assert.Equal(t, want.result, ran.result, source)
		assert.Equal(t, want.metrics, ran.metrics, source)
	}
}

func TestATracebackBeginsInTheUsersCode(t *testing.T) {
	t.Parallel()
	for _, source := range []string{"def run(): 1 / 0", "1 / 0", "def run() pass"} {
		ran := runEntry(t, project{"train.py": source}, Config{})
		require.EqualError(t, ran.err, "exit status 1")
		assert.Equal(t, 1, strings.Count(ran.output, `File "`), ran.output)
		assert.Contains(t, ran.output, `run-1/train.py", line 1`)
	}
}

func TestLogKeepsLinesWholeAcrossProcesses(t *testing.T) {
	t.Parallel()
	ran := runEntry(t, project{"train.py": `
import gpudev, os
class Tensor:
    def tolist(self): return float("nan")
def run():
    for _ in range(4):
        if os.fork() == 0:
            for step in range(50):
                gpudev.log({"eval/loss": Tensor()}, note="é\n" * 5000)
            os._exit(0)
    for _ in range(4):
        os.wait()
    del os.environ["GPUDEV_METRICS"]
    gpudev.log(loss=0.3, step=4)
`}, Config{})
	require.NoError(t, ran.err, ran.output)
	assert.Equal(t, `{"loss": 0.3, "step": 4}`+"\n", ran.output)
	assert.True(t, ran.metrics == strings.Repeat(`{"eval/loss": NaN, "note": "`+strings.Repeat(`é\n`, 5000)+"\"}\n", 200))
}
