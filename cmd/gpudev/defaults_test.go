package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
)

// inProject moves to a new folder with these files.
func inProject(t *testing.T, files map[string]string) {
	t.Chdir(t.TempDir())
	t.Setenv(providerVariable, "")
	t.Setenv(pricesVariable, "")
	for name, text := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o755))
		require.NoError(t, os.WriteFile(name, []byte(text), 0o644))
	}
}

// prepared takes a command line up to where the command would run.
func prepared(t *testing.T, line string) (cmd *cobra.Command, said string, err error) {
	t.Helper()
	a := newApp()
	a.show = func(event gpudev.Event) { said += event.Message + "\n" }
	cmd, args, err := a.rootCommand().Find(strings.Fields(line))
	require.NoError(t, err)
	require.NoError(t, cmd.ParseFlags(args))
	err = a.useProjectFile(cmd, nil)
	return cmd, said, err
}

// requireFlags takes the wanted values as "name=value name=value".
func requireFlags(t *testing.T, line, want string) *cobra.Command {
	t.Helper()
	cmd, _, err := prepared(t, line)
	require.NoError(t, err, line)
	for pair := range strings.FieldsSeq(want) {
		name, value, _ := strings.Cut(pair, "=")
		require.Equal(t, value, filepath.ToSlash(cmd.Flag(name).Value.String()), "--%s of %s", name, line)
	}
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		require.Equal(t, strings.Contains(line+" ", "--"+flag.Name+" ") || strings.Contains(line, "--"+flag.Name+"="), flag.Changed, flag.Name)
	})
	return cmd
}

const sampleProjectFile = `# defaults
gpu = "h100"
max_spend = 5
spot = true
name = "mine"
duration = 01:30:00
output = [
  "a,b", # one path
  'c',
]
minimize = "loss"
debug = true
json = true

[sweep]
max-spend = "$1,000"
maximize = "score"
grid.LR = [1e-4, "a,b"]

[reserve]
spot = false
`

func TestFlagsWinOverATableAndATableOverTheTopLevel(t *testing.T) {
	for _, text := range []string{
		sampleProjectFile, "\ufeff" + strings.ReplaceAll(sampleProjectFile, "\n", "\r\n"), string(utf16File(sampleProjectFile)),
	} {
		inProject(t, map[string]string{projectFileName: text})
		requireFlags(t, "run", `gpu=h100 max-spend=$5.00 spot=true name=mine duration=1h30m output=["a,b",c] json=false`)
	}
	requireFlags(t, "run --gpu t4 --spot=false --output d --max-spend 1", "gpu=t4 max-spend=$1.00 spot=false output=[d]")
	requireFlags(t, "reserve", "gpu=h100 max-spend=$5.00 spot=false json=true")
	requireFlags(t, "sweep --minimize time --csv", "minimize=time maximize= json=false")
	requireFlags(t, "resume", "gpu= max-spend= output=[] debug=true")
	requireFlags(t, "list", "json=false debug=true")

	sweep := requireFlags(t, "sweep", "max-spend="+gpudev.USD(1000).String()+" name= minimize= maximize=score")
	axes, _ := sweep.Flags().GetStringArray("grid")
	require.Equal(t, []string{`LR="1e-4","a,b"`}, axes)
}

func TestAnInputsSourceStartsAtTheFilesFolder(t *testing.T) {
	inProject(t, map[string]string{"p/sets/a": "", "p/" + projectFileName: "setup = 'make'\ninput.data = 'sets/a'\n[sweep]\nrange.LR = 'log:1e-5:1'"})
	requireFlags(t, "sweep --dir p", "setup=[make] input=[data=p/sets/a] range=[LR=log:1e-5:1]")

	inProject(t, map[string]string{projectFileName: "input = ['keys=~/.ssh']"})
	_, _, err := prepared(t, "run")
	require.ErrorContains(t, err, "outside the file's folder; to use it, type --input")
}

func TestAnInputFromTheStoreIsNoPathAndIsAnnounced(t *testing.T) {
	inProject(t, map[string]string{projectFileName: "input.base = 'model:bert@3'\ninput.data = 'storage:sets/a'"})
	requireFlags(t, "run", "input=[base=model:bert@3,data=storage:sets/a]")
	_, said, _ := prepared(t, "run")
	require.Contains(t, said, "from your store it sends model:bert@3, storage:sets/a")
}

func TestAFileCannotChooseTheStore(t *testing.T) {
	inProject(t, map[string]string{projectFileName: "store = 's3://theirs/x'"})
	_, _, err := prepared(t, "run")
	require.ErrorContains(t, err, "line 1: store cannot be set by a file")

	t.Setenv(storeVariable, "")
	inProject(t, map[string]string{projectFileName: "[env]\nGPUDEV_STORE = 's3://theirs/x'"})
	requireFlags(t, "run", "")
	require.Empty(t, os.Getenv(storeVariable))
}

func TestAnEvaluationHasTheLimitsOfARunButNotItsOutputsOrArguments(t *testing.T) {
	const file = "gpu = 'h100'\noutput = ['out']\nmaximize = 'acc'\n[run]\nmax-spend = 5\nduration = '1h'\narg.lr = 1\ncheckpoint = 'ckpt'\n"
	inProject(t, map[string]string{projectFileName: file})
	requireFlags(t, "eval", "gpu=h100 max-spend=$5.00 duration=1h maximize=acc output=[] arg=[] checkpoint=")
	requireFlags(t, "eval --like run-1", "gpu= max-spend= maximize=")

	inProject(t, map[string]string{projectFileName: file + "[eval]\nmax-spend = 1\narg.split = 'test'\nminimize = 'wer'"})
	requireFlags(t, "eval", "max-spend=$1.00 duration=1h arg=[split=test] minimize=wer maximize=")
}

func TestWhatIsTypedDropsWhatItRulesOut(t *testing.T) {
	inProject(t, map[string]string{"src/a": "", projectFileName: `dir = "src"
gpu = "vastai/h100"
gpu-count = 4
min-gpu-memory = "80Gi"
disk = "home"
require-disk = true`})
	requireFlags(t, "run --no-upload=false", "dir=src gpu=vastai/h100")
	requireFlags(t, "run --no-upload --disk= --provider local", "dir=. require-disk=false gpu=h100")
	requireFlags(t, "run --provider local,vastai", "gpu=vastai/h100")
	requireFlags(t, "run --gpu cheapest", "gpu-count=4 min-gpu-memory=80")
	requireFlags(t, "run --gpu rtx4090", "gpu-count=4 min-gpu-memory=0")
	requireFlags(t, "run --gpu cpu", "gpu-count=0 min-gpu-memory=0")
}

func TestVariablesWinOverTheFile(t *testing.T) {
	inProject(t, map[string]string{projectFileName: "provider = ['runpod', 'VastAI']\nprice = ['local=2', 'osdc/h100=3']"})
	t.Setenv(pricesVariable, "local=7")
	requireFlags(t, "run --gpu local/cpu", "")
	require.Empty(t, os.Getenv(providerVariable))
	s, err := readSettings(nil)
	require.NoError(t, err)
	require.EqualValues(t, 7, s.local.HourlyPrice)
	require.EqualValues(t, 3, s.osdc.Prices["H100-SXM"])

	requireFlags(t, "disk list", "")
	require.Equal(t, "runpod,vastai", os.Getenv(providerVariable))
	t.Setenv(providerVariable, "local")
	requireFlags(t, "run", "")
	require.Equal(t, "local", os.Getenv(providerVariable))
}

func TestTheEnvTableIsKeptAsWrittenAndLosesToFlags(t *testing.T) {
	inProject(t, map[string]string{".env": "A=file\nB=file", projectFileName: `[env]
A = "toml"
B = "toml"
LR = 1e-4
PYTHON = 3.10
FAST = true
VAST_API_KEY = "key"
[run.env]
FAST = false`})
	read := func(line string) map[string]string {
		env, err := envFlagsOf(requireFlags(t, line, "")).read()
		require.NoError(t, err)
		return env
	}
	require.Equal(t, map[string]string{"A": "flag", "B": "file", "LR": "1e-4", "PYTHON": "3.10", "FAST": "false"}, read("run --env A=flag --env-file .env"))
	require.Subset(t, read("sweep"), map[string]string{"A": "toml", "FAST": "true"})
	require.Empty(t, read("exec"))
	require.Empty(t, read("resume"))
	require.Subset(t, envFlagsOf(requireFlags(t, "resume", "")).project, map[string]string{"A": "toml", "FAST": "false"})
}

func TestAFlagsKeyBelowEnvGetsAWarning(t *testing.T) {
	inProject(t, map[string]string{projectFileName: "[env]\nname = 'x'\nmax_spend = 5"})
	_, said, err := prepared(t, "run")
	require.NoError(t, err)
	require.Regexp(t, "^Using gpudev.toml\n! gpudev.toml, line 3: max_spend is a variable.*\n$", said)
}

func TestArgumentsAndSecretsMergeByName(t *testing.T) {
	inProject(t, map[string]string{projectFileName: "secret = ['A', 'B']\narg = ['lr=1', 'n=2']\n[run.arg]\nn = 3\nmodel.depth = 4"})
	file, err := readProjectFile(projectFileName, newApp().rootCommand())
	require.NoError(t, err)
	run, _, err := newApp().rootCommand().Find([]string{"run"})
	require.NoError(t, err)
	require.NoError(t, run.ParseFlags(strings.Fields("--arg lr=9 --secret B --secret C")))
	a, said := newApp(), ""
	a.show = func(event gpudev.Event) { said += event.Message }
	require.NoError(t, a.applyDefaults(file, run))
	require.Equal(t, "[n=3,model.depth=4,lr=9]", run.Flag("arg").Value.String())
	require.Equal(t, "[A,B,C]", run.Flag("secret").Value.String())
	require.Equal(t, "Using gpudev.toml, which passes on your secrets: A, B", said)
}

func TestPathsStartAtTheFilesFolderAndStayInIt(t *testing.T) {
	t.Setenv("MINE", "hunter2")
	inProject(t, map[string]string{
		projectFileName: "gpu = 'h100'", "private.env": "A=1", "app/.env": "MINE", "app/" + projectFileName: "env-file = '.env'\noutput-dir = 'out/new'",
	})
	_, err := envFlagsOf(requireFlags(t, "run --dir app", "gpu= env-file=[app/.env] output-dir=app/out/new")).read()
	require.ErrorContains(t, err, "only if you type --env-file")
	env, err := envFlagsOf(requireFlags(t, "run --dir app --env-file app/.env", "")).read()
	require.NoError(t, err)
	require.Equal(t, "hunter2", env["MINE"])

	outside, err := filepath.Abs("private.env")
	require.NoError(t, err)
	t.Chdir("app")
	lines := []string{"dir = '..'", "env-file = '../private.env'", "env-file = '" + outside + "'", "output-dir = '~/out'"}
	if os.Symlink("..", "up") == nil {
		lines = append(lines, "dir = 'up'", "env-file = 'up/private.env'", "output-dir = 'up/new'")
	}
	for _, line := range lines {
		require.NoError(t, os.WriteFile(projectFileName, []byte(line), 0o644))
		_, _, err := prepared(t, "run")
		require.ErrorContains(t, err, "gpudev.toml, line 1: ", line)
		require.ErrorContains(t, err, "to use it, type --", line)
	}
}

func TestAMistakeInTheFileNamesItsLineAndNoVariablesValue(t *testing.T) {
	inProject(t, nil)
	for text, want := range map[string]string{
		"max-spnd = 5":                            "did you mean max-spend?",
		"GPU = 'h100'":                            "did you mean gpu?",
		"outputs = ['a']":                         "did you mean output?",
		"[swep]":                                  "did you mean sweep?",
		"HF_TOKEN = 'hunter2'":                    "variables go below [env]",
		"[reserve]\noutput = 'a'":                 "reserve has no --output",
		"[sweep]\nparallel = 0":                   "parallel: write a whole number",
		"[sweep]\ngrid = 'LR'":                    "grid: ",
		"[[run]]":                                 "single brackets",
		"run = 'train.py'":                        "run is a table",
		"[gpu]":                                   "gpu is no table",
		"yes = true":                              "type --yes",
		"run = {yes = true}":                      "type --yes",
		"max-spend = 0":                           "above 0",
		"max-spend = '$2/hr'":                     "--max-hourly-price",
		"max-spend = 1\nmax_spend = 2":            "on line 2 already",
		"duration = 90":                           "with its unit",
		"spot = 'maybe'":                          "true or false",
		"checkpoint = true":                       "not true or false",
		"gpu = ['a', 'b']":                        "not a list",
		"gpu = []":                                "not a list",
		"provider = 'aws'":                        "none of local",
		"price = 5":                               "osdc/h100=4.95",
		"dir = 'none'":                            `there is no "none"`,
		"dir = '.'\nno-upload = true":             "rule each other out",
		"gpu = h100":                              "text in quotes",
		"gpu: 'h100'":                             "text in quotes",
		"gpu = “h100”":                            "curly quotes",
		`dir = "C:\code"`:                         "single quotes",
		"output = ['a',":                          "not TOML",
		"gpu =":                                   "not TOML",
		"env = ['HOME']":                          "cannot pass on your own",
		"[env]\nA = hunter2":                      "not TOML",
		"[env]\nA = 'hunter2":                     "not TOML",
		"[env]\nA = '''hunter2":                   "not TOML",
		"[env]\nA = 'hunter2\xe9'":                "UTF-8",
		"[env]\nA = ['hunter2']":                  "not a list",
		"[env]\nA.B = 'hunter2'":                  "a name has letters",
		"[env]\nmax-spend = 'hunter2'":            "above the first table",
		"[env]\nA = 'x'\nA = 'hunter2'":           "already",
		"output = [['a']]":                        "a list may hold",
		"output = " + strings.Repeat("[", 500000): "not TOML",
		strings.Repeat("a.", 100000) + "a = 1":    "more than 8 deep",
	} {
		require.NoError(t, os.WriteFile(projectFileName, []byte("# first\n"+text+"\n"), 0o644))
		_, _, err := prepared(t, "run")
		if assert.ErrorContains(t, err, want, "%.60s", text) {
			assert.Contains(t, err.Error(), "gpudev.toml, line "+string(rune('2'+strings.Count(text, "\n")))+": ", "%.60s", text)
			assert.NotContains(t, err.Error(), "hunter2")
		}
	}
}

func TestATypedCountOrProviderWinsOverThoseInTheFilesList(t *testing.T) {
	inProject(t, map[string]string{projectFileName: "gpu = 'runpod/h100:4,vastai/a100:8'\n[reserve]\ngpu-count = 2"})
	requireFlags(t, "run", "gpu=runpod/h100:4,vastai/a100:8")
	requireFlags(t, "run --gpu-count 2", "gpu=runpod/h100,vastai/a100 gpu-count=2")
	requireFlags(t, "run --provider runpod", "gpu=runpod/h100:4,a100:8")
	requireFlags(t, "reserve --gpu t4,l4:4", "gpu-count=0")
	requireFlags(t, "reserve --gpu t4,l4", "gpu-count=2")
}
