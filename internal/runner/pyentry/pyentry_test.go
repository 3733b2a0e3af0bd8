package pyentry

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

func read(source string) (Function, error) { return Read([]byte(source), "train.py", "run") }

func TestANearMissShowsHowToWriteTheEntry(t *testing.T) {
	file, function, err := Split("my dir/train.py::größe")
	require.NoError(t, err)
	assert.Equal(t, []string{"my dir/train.py", "größe"}, []string{file, function})
	for entry, want := range map[string]string{
		"a.py:go": "a.py::go", "a.py::go()": "a.py::go", "a.py::go(lr=1)": "a.py::go", "a:go": "a.py::go", "lab.a:go": "lab/a.py::go", "a.py:::go": "a.py::go",
		"a.py :: go": "a.py::go", "a.py.go": "a.py::go", "a.py::": "a.py::FUNCTION", "a.py": "a.py::FUNCTION", "::go": "train.py::run", "": "train.py::run",
	} {
		_, _, err := Split(entry)
		require.ErrorIs(t, err, errs.ErrInvalid, entry)
		assert.Equal(t, errs.Name("RunSpec.Entry"), errs.TextOf(err).Field())
		assert.Contains(t, errs.TextOf(err).Hint().String(), `"`+want+`"`)
	}
	for command, want := range map[string]string{
		"train.py:run": "train.py::run", "./src/train.py:run()": "./src/train.py::run", "train:run": "train.py::run", "train.py::run": "train.py::run",
		"nvidia-smi": "", "pytest a.py::test": "", "./bin/db:migrate": "", "./train.py.sh": "", ":": "", "A=a.py:b": "", "ls;a.py:b": "",
	} {
		assert.Equal(t, want, Mistyped(command), command)
	}
}

const app = "import gpudev\napp = gpudev.App('x')\n"

func TestTheMachineIsReadHoweverItIsWritten(t *testing.T) {
	want := Machine{GPU: "H100", GPUCount: 4, Image: "cuda-pytorch", Timeout: 2 * time.Hour}
	for _, head := range []string{
		app + `@app.function(gpu="H100:4", image=gpudev.Image.cuda_pytorch(), timeout=2*60*60)`,
		"import os, gpudev as g\nlab: g.App = g.App()\n@other\n@lab.function(\n\tgpu='H1' \"00\" + ':4',  # why)\n\timage=g.Image.cuda_pytorch(),\n\ttimeout=(1 + 1) * 60**2,\n)",
		"from gpudev import (App as A, Image)\nGPU, HOUR = '''H100:4''', 3_600.0; I = \\\n Image.cuda_pytorch()\nos.environ[GPU] = x.HOUR = 1\n" +
			"if __name__ == '__main__':\n GPU = 'T4'\ndef f():\n HOUR = 1\nbig = A().function(gpu=GPU, image=I, timeout=4 * HOUR // 2 - -0)\n@big",
		"try:\n from gpudev import *\n app = App()\nexcept ImportError: app = None\n@app.function(gpu='\\x48100:4', image=f'cuda-pytorch', timeout=72e2)",
	} {
		source := head + "\nasync def run(): pass\n"
		utf16 := "\xff\xfe" + strings.Join(strings.Split(source, ""), "\x00") + "\x00"
		for _, saved := range []string{source, "\ufeff" + strings.ReplaceAll(source, "\n", "\r\n"), utf16} {
			function, err := read(saved)
			require.NoError(t, err, source)
			assert.Equal(t, want, function.Machine, source)
		}
	}
	function, err := read(app + "@app.function(gpu=None, image=gpudev.Image.rocm_pytorch())\ndef run(): pass\nrun = timed(run)")
	require.NoError(t, err)
	assert.Equal(t, Machine{Image: "rocm-pytorch"}, function.Machine)
}

func TestWhatIsCertainlyWrongIsRefused(t *testing.T) {
	declare := func(before, arguments string) string {
		return app + before + "\n@app.function" + arguments + "\ndef run(): pass"
	}
	doubling := "A0 = 1"
	for i := range 100 {
		doubling += fmt.Sprintf("; A%d = A%d + A%[2]d", i+1, i)
	}
	for source, want := range map[string]string{
		"": "it has: none",
		"def walk():\n def run(): pass\nclass A:\n\tdef run(): pass\n'''\ndef run(): pass\n'''\n# def run():\nx.run = f(run=1)": "no function run; it has: walk",
		"if __name__ == \"__main__\":\n    def run(): pass":                                                                     "no function run",
		"\nclass run: pass":                              "train.py, line 2: run is a class",
		declare("", "(cpu=4)"):                           "line 4: @app.function has no argument cpu",
		declare("", "('H100')"):                          "needs its name",
		declare("", "(**options)"):                       "needs its name",
		declare("", ""):                                  "is not called",
		declare("", "(\ngpu=os.environ['GPU'])"):         "line 5: the gpu of @app.function cannot be read",
		declare("", "(gpu=f'H100:{n}')"):                 "cannot be read",
		declare("", "(gpu='a' if x else 'b')"):           "cannot be read",
		declare("from a import G", "(gpu=G)"):            "cannot be read",
		declare("G = 'a'; G = 'b'", "(gpu=G)"):           "cannot be read",
		declare("if x: G = 'a'", "(gpu=G)"):              "cannot be read",
		declare("T = 1; T *= 2", "(timeout=T)"):          "cannot be read",
		declare("T = U; U = T", "(timeout=T)"):           "cannot be read",
		declare(doubling, "(timeout=A100)"):              "cannot be read",
		declare("G='a'\ndef f(): global G", "(gpu=G)"):   "cannot be read",
		declare("", "(gpu='H100:0')"):                    `"H100:4"`,
		declare("", "(gpu=['H100'])"):                    `"H100:4"`,
		declare("", "(timeout='1h')"):                    "number of seconds",
		declare("", "(timeout=1/0)"):                     "number of seconds",
		declare("", "(image=gpudev.Image.rocm_pytorch)"): "is not an image",
		app + "if x:\n @app.function(gpu='a')\n def run(): pass\nelse:\n def run(): pass": "another machine",
		"def run():\n x = 'a\n":            "line 2: a string is never closed",
		"def run(:\n pass":                 "line 1: a bracket is never closed",
		"def run(]":                        "closes nothing",
		strings.Repeat("(", 1<<20):         "200 deep",
		strings.Repeat("f'{", 1<<20):       "200 deep",
		"f'" + strings.Repeat("{:", 1<<20): "200 deep",
		strings.Repeat(",", maxTokens+1):   "tokens",
		strings.Repeat("#", maxSize+1):     "over 4 MiB",
	} {
		_, err := read(source)
		require.ErrorIs(t, err, errs.ErrInvalid, "%.200s", source)
		assert.ErrorContains(t, err, want, "%.200s", source)
	}
}

func TestWhatCannotBeKnownIsTolerated(t *testing.T) {
	for _, source := range []string{
		"from lab import run", "from lab import (a, go as run)", "from lab import *", "def run(x): pass\nfrom lab import *", "run = make()", "a, (b, *run) = make()",
		"@hydra.main()\ndef run(config): pass", "if x:\n def run(a): pass\nelse:\n def run(b): pass", "def run(x): pass\nrun = partial(run, 1)",
		"for run in x: pass", "with x as run: pass", "(run := f)", "def f():\n global run", "globals().update(x)", "def __getattr__(name): pass",
	} {
		function, err := read(source)
		require.NoError(t, err, source)
		unused, err := function.Check(map[string]string{"any": "1"}, map[string]string{"other": "1"})
		assert.NoError(t, err, source)
		assert.Empty(t, unused)
	}
	function, err := read("import modal\napp = modal.App()\n@app.function(gpu='H100', cpu=f())\ndef run(x): pass")
	require.NoError(t, err)
	assert.Zero(t, function.Machine)
	assert.Contains(t, function.Notice, "train.py, line 3")
}

func TestStringsHideNothingAndEndWhereTheyShould(t *testing.T) {
	for _, text := range []string{
		`f"{x["a"]} {y!r:>{w}} {{ {z:'^9} {n:#x}"`, `rf'\{x}\''`, `r"\"("`, `f"\N{LEFT PARENTHESIS}"`, `b'\x00)'`, "'a\\\n('", `"""" ( \""""`,
		"f'''{x # }'\n}'''", `f'{f"{'('}"}'`, `1if'('else 2`, `f"{(lambda: 1)()} {a!=b} {c=}"`,
	} {
		function, err := read("x = " + text + "\ndef run(lr): pass")
		require.NoError(t, err, text)
		_, err = function.Check(nil, nil)
		assert.ErrorContains(t, err, "train.py::run needs a value for its parameter lr", text)
	}
}

// runscript tests the conversions, against the wrapper's.
func TestCheckNamesTheFieldAndTheVariablesThatNothingReads(t *testing.T) {
	function, err := read("def run(a): pass\ndef run[T](lr: float, /, *, n=1):\n return os.environ['SEED'], os.environ['model_width'], RATES")
	require.NoError(t, err)
	unused, err := function.Check(nil, map[string]string{"LR": "1", "SEED": "1", "model.width": "1", "RATE": "1", "DEPTH": "1"})
	require.NoError(t, err)
	assert.Equal(t, []string{"DEPTH", "RATE"}, unused)

	_, err = function.Check(nil, map[string]string{"LR": "fast"})
	assert.ErrorContains(t, err, `Trial.Env sets LR to "fast", but the parameter lr of train.py::run takes a number`)
	_, err = function.Check(map[string]string{"rate": "1"}, nil)
	assert.ErrorContains(t, err, "it has: lr, n")
	assert.Equal(t, errs.Name("RunSpec.Args"), errs.TextOf(err).Field())
}

func TestAFieldOrAConstantDoesNotReadTheVariableOfItsName(t *testing.T) {
	function, err := read("EPOCHS = 3\n@dataclass\nclass Config:\n lr: float = 0.5\ndef run(config=Config()):\n os.system('prepare $SEED')\n return {'lr': config.lr}")
	require.NoError(t, err)
	unused, err := function.Check(nil, map[string]string{"lr": "1", "EPOCHS": "1", "SEED": "1"})
	require.NoError(t, err)
	assert.Equal(t, []string{"EPOCHS", "lr"}, unused)
}

func FuzzRead(f *testing.F) {
	f.Add(app+"class C(enum.Enum):\n A = 1\n@app.function(gpu='a:1', timeout=-2**3)\ndef run(a: 'list[C]' = f'{x}', **k): pass", "[1]")
	f.Fuzz(func(_ *testing.T, source, text string) {
		function, _ := read(source)
		_, _ = function.Check(map[string]string{"a": text}, map[string]string{text: text})
	})
}
