package runscript

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/runner/pyentry"
)

const (
	refused      = "refused"
	refusedThere = "refused, which only the machine can see"
)

// fillings are a function's parameters, its args and variables, and the values that it gets.
var fillings = []struct{ parameters, args, variables, want string }{
	{"lr=0.5", "", "lr=0.1", "0.1"},
	{"lr=0.5", "lr=junk", "LR=1e-3;SEED=1", "0.001"},
	{"lr=0.5", "lr=1", "", "1.0"},
	{"lr=0.5", "lr=fast", "", refused},
	{"lr=0.5", "lr=", "", refused},
	{"lr=0.5", "lr=1e999", "", refused},
	{"lr=0.5", "lr=1e-999", "", refused},
	{"lr=-RATE * 2", "lr=-inf", "", "-inf"},
	{"lr=RATE", "lr=x", "", refused},
	{"lr=float('1')", "lr=x", "", refusedThere},
	{"lr=0.5", "rate=1", "", refused},
	{"lr", "", "", refused},
	{"*, lr", "", "rate=1", refused},
	{"model_lr, top_k=1", "top-k=2", "model.lr=3", "3, 2"},
	{"n=1, N=2", "N=3", "", "1, 3"},
	{"lr=1, LR=2", "Lr=3", "", refused},
	{"lr=1", "", "Lr=2;LR=3", refused},
	{"lr=1", "", "lr=2;LR=3", "2"},
	{"lr=1", "lr=2;LR=3", "", refused},
	{"a=1, *more, **rest", "b=2;c=x", "c=y;A=3", "3, (), {'b': 2, 'c': 'y'}"},
	{"**rest: int", "b=x", "", refused},
	{"epochs=3", "epochs=0.5", "", "0.5"},
	{"epochs=3", "epochs=1e3", "", "1000"},
	{"epochs: int = 3", "epochs=0.5", "", refused},
	{"epochs: int", "epochs= 1_000 ", "", "1000"},
	{"epochs: int", "epochs=2.50e1", "", "25"},
	{"epochs: int", "epochs=nan", "", refused},
	{"seed: int, x: float", "seed=9007199254740993;x=9007199254740993", "", "9007199254740993, 9007199254740993"},
	{"a, b, c, d, e", "a=007;b=-1.5;c=true;d=nan;e=1e999", "", "'007', -1.5, True, 'nan', '1e999'"},
	{"a, b=None", "a=[1,2];b=[x]", "", "[1, 2], '[x]'"},
	{"a, b=None, c=None", "a=false;b=False;c=no", "", "False, False, 'no'"},
	{"a='x', b: str = 1", "a=1.10;b=2", "", "'1.10', '2'"},
	{"a=False, b: bool = None", "a=Yes;b=0", "", "True, False"},
	{"a=False", "a=on", "", refused},
	{"a: bool", "a=2", "", refused},
	{"a=None, b=None, c: int = None", "a=None;b=2;c=null", "", "None, 2, None"},
	{"a: Optional[int], b: Optional[str]", "a=None;b=none", "", "None, 'none'"},
	{"a: t.Optional[int]", "a=x", "", refused},
	{"a: 'int | None', b: Union[str, int]", "a=4;b=5", "", "4, 5"},
	{"a: 'Optional[\"float\"]'", "a=x", "", refused},
	{"a: 'Missing' = 0.5, b: Any = 0.5", "a=1;b=auto", "", "1.0, 'auto'"},
	{"a: Literal['x', '1'], b: Literal[1, 2]", "a=1;b=2", "", "'1', 2"},
	{"a: Mode", "a=slow", "", refused},
	{"a: 'Literal[1, None]'", "a=3", "", refused},
	{"a: Annotated[int, 'why']", "a=x", "", refused},
	{"a: Color, b: Color, c=Color.RED", "a=RED;b=b;c=blue", "", "<Color.RED: 1>, <Color.BLUE: 'b'>, <Color.BLUE: 'b'>"},
	{"a: Color", "a=green", "", refused},
	{"a: Path, b=Path('x')", "a=1;b=y", "", "PosixPath('1'), PosixPath('y')"},
	{"a: List[float], b=(1,), c: 'set[str]' = None", "a=[1, 2.5];b=8,16;c=['x']", "", "[1.0, 2.5], (8, 16), {'x'}"},
	{"a: List[int]", "a=[1, 0.5]", "", refused},
	{"a=[]", "a=1", "", refused},
	{"a: list", "a=[x, y]", "", refused},
	{"a: List[str]", "a=[1.10]", "", refusedThere},
	{"a: Tuple[int, int]", "a=[1]", "", refusedThere},
	{"a: Dict[int, float], b={}", `a={"1": 2};b={'k': True}`, "", "{1: 2.0}, {'k': True}"},
	{"a: dict", "a=[1]", "", refused},
	{"a: list", "a=[true, null]", "", "[True, None]"},
	{"key=lambda x, y=1: x, n=1", "key=a;n=2", "", "'a', 2"},
}

const fillingsHeader = `
import enum, typing as t
from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple, Union
try:
    from typing import Annotated, Literal
except ImportError:
    from typing_extensions import Annotated, Literal
RATE = 0.5
Mode = Literal["fast"]
class Color(enum.Enum):
    RED = 1
    BLUE = "b"
`

// One process serves all rows.
const fillingsDriver = `
def run(rows: list):
    import inspect, sys
    from _gpudev._entry.call import call
    found = []
    for name, args, variables in rows:
        try:
            values = call(sys.modules[__name__], "train.py::" + name, args, variables, lambda: True)
            values = [values[key] for key in inspect.signature(globals()[name]).parameters]
            found.append(repr(values)[1:-1])
        except SystemExit:
            found.append("refused")
    return found
`

func settings(text string) map[string]string {
	found := map[string]string{}
	for setting := range strings.SplitSeq(text, ";") {
		if name, value, ok := strings.Cut(setting, "="); ok {
			found[name] = value
		}
	}
	return found
}

func TestTheClientAndTheWrapperAgreeOnParameters(t *testing.T) {
	t.Parallel()
	source := fillingsHeader
	var rows [][3]any
	for i, row := range fillings {
		source += fmt.Sprintf("def f%d(%s):\n    return dict(locals())\n", i, row.parameters)
		rows = append(rows, [3]any{fmt.Sprint("f", i), settings(row.args), settings(row.variables)})
	}
	text, err := json.Marshal(rows)
	require.NoError(t, err)
	ran := runEntry(t, project{"train.py": source + fillingsDriver}, Config{Args: map[string]string{"rows": string(text)}})
	require.NoError(t, ran.err, ran.output)
	var got []string
	require.NoError(t, json.Unmarshal([]byte(ran.result), &got))

	for i, row := range fillings {
		assert.Equal(t, strings.Replace(row.want, refusedThere, refused, 1), got[i], "the wrapper: %v", row)
		function, err := pyentry.Read([]byte(source), "train.py", fmt.Sprint("f", i))
		require.NoError(t, err)
		if _, err := function.Check(settings(row.args), settings(row.variables)); row.want == refused {
			assert.ErrorIs(t, err, errs.ErrInvalid, "%v", row)
		} else {
			assert.NoError(t, err, "%v", row)
		}
	}
}

const decorators = `
import functools
def bare(function):
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)
    return wrapper
def supplies(function):
    return functools.wraps(function)(lambda **kwargs: function("given", **kwargs))
def seeded(function):
    return functools.wraps(function)(lambda *args, seed=0, **kwargs: [seed, function(*args, **kwargs)])
def closed(function):
    return lambda: function()
def configured(function):
    return functools.wraps(function)(lambda: function("given"))
class Timed:
    def __init__(self, function): self.function = function
    def __call__(self, *args, **kwargs): return self.function(*args, **kwargs)
class Command:
    def __call__(self, *args, **kwargs): return kwargs
def train(tag="x", n=1): return tag * n
def collect(**settings): return sorted(settings)
`

func TestParametersAreFilledThroughDecorators(t *testing.T) {
	t.Parallel()
	for source, want := range map[string]outcome{
		"@bare\n@bare\ndef run(tag='x'): return tag":              {result: `"1.10"`},
		"@supplies\ndef run(config, tag: str): return config+tag": {result: `"given1.10"`},
		"@seeded\ndef run(tag='x'): return tag":                   {result: `[1, "1.10"]`},
		"@configured\ndef run(tag): return tag":                   {result: `"given"`},
		"@Timed\n@bare\ndef run(tag='x'): return tag":             {result: `"1.10"`},
		"@functools.lru_cache()\ndef run(tag='x'): return tag":    {result: `"1.10"`},
		"run = bare(bare(train))":                                 {result: `"1.10"`},
		"run = functools.partial(bare(train), n=2)":               {result: `"1.101.10"`},
		"run = collect":                   {result: `["SEED", "TAG"]`},
		"run = Command()":                 {result: `{}`},
		"@closed\ndef run(tag='x'): pass": {output: "tag of train.py::run would keep its default"},
	} {
		ran := runEntry(t, project{"train.py": decorators + source}, Config{Variables: map[string]string{"TAG": "1.10", "SEED": "1"}})
		assert.Equal(t, want.output != "", ran.err != nil, "%s: %s", source, ran.output)
		assert.Contains(t, ran.output, want.output, source)
		assert.Equal(t, want.result, ran.result, source)
	}
}

// clickStandIn serves where Python has no click.
const clickStandIn = `
import sys, types
class Command:
    make_context = None
    def __init__(self, callback): self.callback, self.params = callback, []
    def __call__(self, default_map={}):
        values = {p.name: (p, default_map.get(p.name, p.default)) for p in self.params}
        self.callback(**{name: tuple(map(p.type, v)) if p.multiple else p.type(v) for name, (p, v) in values.items()})
        sys.exit(0)
def option(flag, name, default, type, multiple=False):
    def add(command):
        command.params.append(types.SimpleNamespace(name=name, opts=[flag], default=default, type=type, multiple=multiple, nargs=1))
        return command
    return add
def command(): return Command
`

func TestAClickCommandsOptionsAreItsParameters(t *testing.T) {
	t.Parallel()
	files := project{"train.py": `
import click, sys
@click.option("--learning-rate", "lr", default=0.5, type=float)
@click.option("--code", "code", default=0, type=int)
@click.option("--width", "width", default=[], type=int, multiple=True)
@click.command()
def run(lr, code, width):
    return sys.exit(code) if code else [lr, width]
`}
	var pythonPath []string
	if installed, err := exec.Command(python(t), "-c", "import click; print(click.__path__[0])").Output(); err == nil {
		pythonPath = []string{filepath.Dir(string(installed))}
	} else {
		files["click.py"] = clickStandIn
	}
	ran := runEntry(t, files, Config{Args: settings("lr=9;width=[8, 16]"), Variables: settings("LEARNING_RATE=0.1;SEED=1")}, pythonPath...)
	require.NoError(t, ran.err, ran.output)
	assert.Equal(t, `[0.1, [8, 16]]`, ran.result)
	assert.ErrorContains(t, runEntry(t, files, Config{Args: settings("code=3")}, pythonPath...).err, "exit status 3")
	assert.Contains(t, runEntry(t, files, Config{Args: settings("rate=1")}, pythonPath...).output, "no parameter left for the arg rate")
}

func TestATyperFunctionGetsValuesForItsDefaults(t *testing.T) {
	t.Parallel()
	files := project{"click.py": clickStandIn, "typer/__init__.py": "from .main import *", "typer/main.py": `
import click, inspect
class ParameterInfo:
    def __init__(self, default): self.default = default
Option = ParameterInfo
class Typer:
    def __init__(self, add_completion=True): pass
    def __call__(self, *args, **kwargs): pass
    def command(self): return lambda function: vars(self).setdefault("function", function)
def get_command(app):
    command = click.Command(app.function)
    for name, p in inspect.signature(app.function).parameters.items():
        click.option("--" + name, name, p.default.default, p.annotation)(command)
    return command
`, "train.py": `
import typer
app = typer.Typer()
@app.command()
def run(lr: float = typer.Option(0.5), epochs: int = typer.Option(3)): return [lr, epochs]
`}
	for _, entry := range []string{"train.py::run", "train.py::app"} {
		ran := runEntry(t, files, Config{Entry: entry, Variables: settings("lr=0.1")})
		require.NoError(t, ran.err, ran.output)
		assert.Equal(t, `[0.1, 3]`, ran.result)
	}
}
