//go:build linux || darwin

package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAnEmptyListingIsAnEmptyArray(t *testing.T) {
	u := newUser(t)
	for _, line := range []string{"runs", "runs --status active", "sweeps", "list", "list --all", "reap", "disk list", "model list", "storage ls"} {
		require.Equal(t, outcome{stdout: "[]\n"}, u.ok(strings.Fields(line+" --json")...))
		plain := u.ok(strings.Fields(line)...)
		require.Empty(t, plain.stdout)
		require.NotEmpty(t, plain.stderr)
	}
}

func TestAMistakeIsNamedBeforeAnythingIsReserved(t *testing.T) {
	u := newUser(t)
	u.write("train.py", "")
	for line, want := range map[string]string{
		"lsit":                                 "did you mean list",
		"disk remove x":                        `no command "remove"`,
		"run":                                  "say what to run",
		"run train.py":                         "train.py::FUNCTION, or -- python train.py",
		"run python train.py":                  "put -- before",
		"run python train.py --lr 1":           "put -- before",
		"run other.py::run":                    "there is no other.py",
		"run train.py::run()":                  "write a file and a function",
		"run train.py::run -- 1":               "takes no arguments",
		"run --gpu h10 true":                   `--gpu "h10" is unknown; did you mean "H100"?`,
		"run --gpu-count 0 true":               "--gpu-count",
		"run --max-spend 0 true":               "above 0",
		"run --max-spend $2/hr true":           "goes in --max-hourly-price",
		"run --duration 1:30 true":             "1h30m or 1m30s",
		"run --duration 90 true":               "with its unit",
		"run --output ../x true":               `--output has "../x"`,
		"run --dir nowhere true":               "--dir",
		"run --image a;b true":                 "--image",
		"run --disk a.b true":                  "--disk",
		"run --env-file none true":             "--env-file: open none",
		"run --provider aws true":              "local, hosts, osdc, kubernetes",
		"run --price h100=1 true":              "osdc/h100=4.95",
		"run --provider local --gpu runpod/ :": "GPUDEV_PROVIDER or --provider",
		"sweep true":                           "needs a --grid",
		"sweep --grid A=1,,2 true":             "empty or broken",
		"sweep --grid A=1 --grid A=2 true":     "twice",
		"sweep --grid A=1..3 true":             "--grid A=1,2,3",
		"sweep --grid A=1 2 true":              "--grid A=1,2",
		"sweep --range A=int:1:9 true":         "--trials, --max-spend",
		"sweep --range A=1:9 --trials 2 true":  "int:1:8",
		"sweep --range A=int:1:9 --grid A=1 :": "twice",
		"sweep --grid A=1 --seed 2 true":       "--grid SEED=2",
		"sweep --grid A=1 --retry-failed true": "--name",
		"sweep --grid A=1 --max-failures 0 :":  "never",
		"sweep --grid A=1 --trial-gpus 1/0 :":  "0.25 or 1/3",
		"sweep --grid A=1 -d --logs true":      "rule each other out",
		"sweep --grid A=1 -d --csv true":       "sweeps show",
		"sweep stop d":                         "`gpudev sweeps stop d`",
		"sweep show d --wait":                  "`gpudev sweeps show d`",
		"sweep list":                           "`gpudev sweeps` lists",
		"sweep --grid A=1 --maximise acc :":    "did you mean --maximize?",
		"sweep --grid A=1 --minimise=x :":      "did you mean --minimize?",
		"sweeps rates":                         "sweeps show NAME",
		"run --input data true":                "PATH=SOURCE",
		"run --input a=b --input a=c true":     "twice",
		"run --input a=nowhere true":           "--input",
		"runs --status running":                "active",
		"list --status running":                "active",
		"stop":                                 "gpudev stop RUN",
		"extend dev 2":                         "with its unit",
		"exec dev":                             "say what to run",
		"ssh dev ls":                           "gpudev exec dev -- COMMAND",
		"cp a b":                               "SANDBOX:PATH",
		"cp a dev:b dev:c":                     "one place",
		"version 1":                            "too many",
	} {
		refused := u.exits(2, strings.Fields(line)...)
		require.Contains(t, refused.stderr, want, line)
		require.Empty(t, refused.stdout, line)
	}
	require.Empty(t, u.records("list", "--all"))
}

func TestHelpGoesToStdout(t *testing.T) {
	u := newUser(t)
	require.Contains(t, u.ok().stdout, "Sandboxes:")
	require.Contains(t, u.ok("run", "--help").stdout, "--max-spend dollars")
	require.Contains(t, u.ok("help", "disk").stdout, "clone")
	require.Contains(t, u.ok("completion", "bash").stdout, "__complete")
	require.NoDirExists(t, u.StateDir())
}

func TestAUsersWordsArePrintedUnchanged(t *testing.T) {
	u := newUser(t)
	// Not through feed, which takes any such word for the library's.
	output, _ := u.command("run", "--name", "MaxSpend-test", "--output", "{Spec.GPU}/Spec.Disk", "--", "true").CombinedOutput()
	require.Contains(t, string(output), "(MaxSpend-test) failed")
	require.Contains(t, string(output), `"{Spec.GPU}/Spec.Disk", which --output names`)
	require.NotContains(t, string(output), "--max-spend")

	output, _ = u.command("run", "--env-file", "MaxSpend.env", "true").CombinedOutput()
	require.Contains(t, string(output), "open MaxSpend.env:")
}

func TestValuesAreTakenAsPeopleTypeThem(t *testing.T) {
	u := newUser(t)
	const line = "reserve --quote-only --json --price local=$.25/hr --max-spend .5 --max-hourly-price $2/hr --duration 01:30:00 --ready-timeout 1h30"
	require.Subset(t, decode[record](t, u.ok(strings.Fields(line)...).stdout), record{"hourly_usd": 0.25, "seconds": 5400.0})
	require.Contains(t, u.exits(2, "reserve", "--gpu", "t4", "--min-gpu-memory", "80Gi").stderr, "--min-gpu-memory is 80")
}

func TestATrialsLimitIsNamedByTheFlagThatSetIt(t *testing.T) {
	u := newUser(t)
	const sweep = "sweep --grid A=1 --price local=3600 --yes "
	require.Contains(t, u.exits(2, strings.Fields(sweep+"--trial-max-spend 1 --max-spend 100 true")...).stderr, ": --trial-max-spend of $1.00")
	require.Contains(t, u.exits(2, strings.Fields(sweep+"--max-spend 1 true")...).stderr, ": --max-spend of $1.00")
}

func TestARunTakesItsDefaultsFromTheProjectFile(t *testing.T) {
	u := newUser(t)
	u.write(projectFileName, "provider = 'local'\nname = 'mine'\noutput = 'out'\noutput-dir = 'got'\n[env]\nLR = 1e-4\n")
	require.Regexp(t, "^Using gpudev.toml\n", u.ok("run", "echo $LR > out").stderr)
	require.Equal(t, "1e-4\n", u.read("got/out"))
	require.Equal(t, "mine", u.only("runs")["name"])
	require.Contains(t, u.ok("whoami").stdout, "by gpudev.toml")

	u.write(projectFileName, "\ngpu = 'h10'\n")
	require.Contains(t, u.exits(2, "run", "true").stderr, `--gpu (gpudev.toml, line 2) "h10" is unknown`)
}

func TestABrokenProjectFileKeepsNoMachineFromEnding(t *testing.T) {
	u := newUser(t)
	id := u.id("reserve")
	u.write(projectFileName, "gpu = h100\n")
	require.Contains(t, u.exits(2, "reserve").stderr, "gpudev.toml, line 1: ")
	require.Empty(t, u.ok("version").stderr)
	require.Contains(t, u.exits(1, "stop", "nobody").stderr, "not found")
	for _, line := range []string{"list", "reap", "cancel " + id} {
		require.Contains(t, u.ok(strings.Fields(line)...).stderr, "Going on without gpudev.toml, line 1: ")
	}
	u.requireNothingRuns()
}
