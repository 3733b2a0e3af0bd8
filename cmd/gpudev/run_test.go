//go:build linux || darwin

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/provider/local"
	"github.com/gpudev-go/gpudev/internal/testkit"
)

const trainer = `import json, os
def run():
    rate, weight = float(os.environ.get("LR", "0.25")), 4.0
    for step in range(3):
        weight -= 2 * rate * weight
        with open(os.environ["GPUDEV_METRICS"], "a") as metrics:
            print(json.dumps({"step": step, "loss": weight * weight}), file=metrics)
    print("trained")
    with open("model.txt", "w") as model:
        model.write(str(weight))
    return {"loss": weight * weight, "note": "a <b>", "eval": {"scores": [7, 8]}}
`

func TestAFunctionRunsAndItsResultIsKept(t *testing.T) {
	testkit.Program(t, "python3")
	u := newUser(t)
	u.write("train.py", trainer)
	ran := u.ok("run", "--provider", "local", "--gpu", "h100", "train.py::run", "--max-spend", "$5", "--name", "first", "--output", "model.txt")
	require.Equal(t, "trained\n", ran.stdout)
	require.Contains(t, ran.stderr, `Result: {"loss":0.25,`)
	require.Contains(t, ran.stderr, "Outputs: gpudev-outputs/")
	require.Equal(t, "0.5", u.read("gpudev-outputs/*_first/model.txt"))
	u.requireNothingRuns()

	run := u.only("runs")
	require.Subset(t, run, record{"name": "first", "status": "succeeded", "command": "train.py::run", "provider": "local", "max_spend_usd": 5.0})
	require.Regexp(t, `(?s)^RUN +NAME +STATUS.*\nrun-\w+ +first +succeeded +local`, u.ok("runs").stdout)
	require.Empty(t, u.records("runs", "--status", "active,failed"))
	require.Equal(t, "trained\n", u.ok("logs", "first").stdout)
	require.Equal(t, "trained\n", u.ok("logs", "-f").stdout)

	require.JSONEq(t, `{"loss": 0.25, "note": "a <b>", "eval": {"scores": [7, 8]}}`, u.ok("result", "first").stdout)
	for key, want := range map[string]string{"loss": "0.25", "note": "a <b>", "eval.scores.1": "8", "step": "2"} {
		require.Equal(t, want+"\n", u.ok("result", "first", key).stdout)
	}
	require.Equal(t, "\"a <b>\"\n", u.ok("result", "first", "note", "--json").stdout)
	require.Contains(t, u.exits(1, "result", "first", "lost").stderr, "it has eval, loss, note, step")
	require.Subset(t, decode[record](t, u.ok("result", "first", "--json").stdout), record{"id": run["id"], "exit_code": 0.0})

	require.Regexp(t, `loss +3 +4 +0.25 +0.25 +4 +█▂▁\n`, u.ok("telemetry", "first").stdout)
	require.Equal(t, record{"name": "step", "values": []any{0.0, 1.0, 2.0}}, u.records("telemetry")[1])
}

func TestArgumentsStayLiteralAndTheStatusIsPassedOn(t *testing.T) {
	u := newUser(t)
	words := []string{"$HOME", "it's", "a  b", "", "*", "`id`", "--gpu", "x\ny", `\`, "~", "é"}
	require.Equal(t, strings.Join(words, "|")+"|", u.ok(append([]string{"run", "--", "printf", "%s|"}, words...)...).stdout)

	failed := u.exits(7, "run", "-o", "part", "--output-dir", "got", "echo $((1+1)) | tee part; echo oo''ps >&2; exit 7")
	require.Equal(t, "2\n", failed.stdout)
	require.Equal(t, 1, strings.Count(failed.stderr, "oops"))
	require.Equal(t, "2\n", u.read("got/part"))
	require.Contains(t, u.exits(1, "result", u.only("runs", "--status", "failed")["id"].(string)).stderr, "exit status 7")
	require.Equal(t, "[]\n", u.ok("telemetry", "--json").stdout)
	u.requireNothingRuns()
}

func TestVariablesComeFromFlagsAndFiles(t *testing.T) {
	u := newUser(t)
	u.Env = append(u.Env, "MINE=passed on", "OTHER=kept here")
	u.write("vars.env", "\ufeffexport A=\"one $B\" # note\r\nB=file\r\n")
	ran := u.ok("run", "--env", "B=x=1,2", "--env-file", "vars.env", "-e", "MINE", `echo "$A|$B|$MINE|$OTHER"`)
	require.Equal(t, "one $B|x=1,2|passed on|\n", ran.stdout)

	u.write("vars.env", "A=1\nTOKEN=\"hunter2\n")
	refused := u.exits(2, "run", "--env-file", "vars.env", "true").stderr
	require.Contains(t, refused, "vars.env, line 2")
	require.NotContains(t, refused+u.exits(2, "run", "-e", "hunter2", "true").stderr, "hunter2")
}

func TestACloudsAccountKeyIsNotTakenFromAnEnvFile(t *testing.T) {
	u := newUser(t)
	u.write("vars.env", "VAST_API_KEY=hunter2\nRUNPOD_API_KEY=hunter2\nHF_TOKEN=wanted\n")
	ran := u.ok("run", "--no-upload", "--env-file", "vars.env", "--env", "RUNPOD_API_KEY=meant", `echo "$VAST_API_KEY|$RUNPOD_API_KEY|$HF_TOKEN"`)
	require.Equal(t, "|meant|wanted\n", ran.stdout)
	require.Contains(t, ran.stderr, "VAST_API_KEY in vars.env is left out")
	require.NotContains(t, ran.stderr, "RUNPOD_API_KEY")
	require.NotContains(t, ran.stderr, "hunter2")
}

func TestOutputsOfEarlierRunsAreNeitherReplacedNorUploaded(t *testing.T) {
	u := newUser(t)
	u.write("secret", "")
	for _, ignored := range []string{"\ufeffsecret\r\n", "# old line ends\rsecret\r"} {
		u.write(".gitignore", ignored)
		require.Equal(t, "./.gitignore\n", u.ok("run", "-o", "out", "find . -type f; echo > out").stdout)
	}
	require.Contains(t, u.exits(125, "run", "-o", "missing", "true").stderr, "--output")
	folders, _ := filepath.Glob(filepath.Join(u.project, "gpudev-outputs", "2*"))
	require.Len(t, folders, 2)
}

func TestARunUsesADiskAndAnotherFolder(t *testing.T) {
	u := newUser(t)
	u.write("code/data", "kept")
	u.ok("run", "--disk", "work", "--dir", "code", "cp data ~")
	require.Equal(t, "kept", u.ok("run", "--disk", "work", "--require-disk", "--no-upload", "cat data").stdout)
	u.exits(125, "run", "--disk", "other", "--require-disk", "true")
}

func TestASpendLimitIsRehearsedAtAPretendPrice(t *testing.T) {
	u := newUser(t)
	u.Env = append(u.Env, "GPUDEV_PRICES=local=1")
	require.Equal(t, "cpu on local at $1.00/h, for up to 1h30m: at most $1.50\n", u.ok("run", "--quote-only", "--duration", "1.5h", "true").stdout)
	quote := decode[record](t, u.ok("run", "--quote-only", "--json", "--price", "local=$2", "--duration", "90 min", "true").stdout)
	require.Subset(t, quote, record{"provider": "local", "hourly_usd": 2.0, "seconds": 5400.0})
	require.Empty(t, u.records("runs"))
	require.Contains(t, u.exits(125, "run", "--max-hourly-price", "0.50", "true").stderr, "--max-hourly-price")

	require.Contains(t, u.exits(124, "run", "--price", "local=3600", "--max-spend", "10", "sleep 600").stderr, "raise --max-spend")
	require.LessOrEqual(t, u.only("runs", "--status", "stopped")["spent_usd"], 10.0)
	u.requireNothingRuns()
}

func TestResultCollectsADetachedRun(t *testing.T) {
	u := newUser(t)
	wait, open := u.gate()
	id := u.id("run", "--detach", "-o", "out", "--output-dir", "got", "echo early; "+wait+`; echo late > out; echo 42 > "$GPUDEV_RESULT"`)
	require.Equal(t, id, u.only("runs", "--status", "active")["id"])
	eventually(t, "the log", func() bool { return u.ok("logs", id).stdout == "early\n" })
	require.Contains(t, u.exits(1, "result", id).stderr, "--wait")

	open()
	u.awaitStatus("uncollected")
	require.Contains(t, u.ok("runs").stderr, "may still be billed")
	require.Equal(t, "42\n", u.ok("result", id).stdout)
	require.Equal(t, "late\n", u.read("got/out"))
	u.requireNothingRuns()
}

func TestResultPrintsWhatAFailedRunLeft(t *testing.T) {
	u := newUser(t)
	id := u.id("run", "--detach", `echo 42 > "$GPUDEV_RESULT"; exit 3`)
	require.Equal(t, "42\n", u.exits(1, "result", id, "--wait").stdout)
	u.requireNothingRuns()
}

func TestOwnFailuresDoNotPassForTheProgramsOrForMisuse(t *testing.T) {
	u := newUser(t)
	require.Contains(t, u.exits(125, "logs", "-f", "no-such-run").stderr, "no-such-run")
	require.Contains(t, u.exits(125, "run", `head -c 17000000 /dev/zero > "$GPUDEV_RESULT"`).stderr, "16 MiB")
	u.requireNothingRuns()
}

func TestStopFetchesTheOutputs(t *testing.T) {
	u := newUser(t)
	id := u.id("run", "-d", "-o", "out", "echo half > out; echo started; sleep 600")
	eventually(t, "the start", func() bool { return u.ok("logs", id).stdout != "" })
	require.Contains(t, u.ok("stop", id).stderr, "released")
	require.Equal(t, "half\n", u.read("gpudev-outputs/*/out"))
	require.Contains(t, u.ok("stop", id).stderr, "already ended: stopped")
	require.Contains(t, u.exits(1, "stop", "run-none").stderr, "`gpudev runs` lists")
	u.requireNothingRuns()
}

func TestFollowingReplacesAPreemptedMachineWithoutBeingToldWhere(t *testing.T) {
	u := newUser(t)
	id := u.id("run", "-d", "--provider", "local", "--gpu", "h100", "--spot", "--checkpoint", "ckpt", "--output-dir", "got",
		`if [ -e ckpt/step ]; then echo "resumed at $(cat ckpt/step)"; exit 3; fi; echo 5 > ckpt/step; sleep 600`)
	following := u.start("logs", "-f", id)
	eventually(t, "the checkpoint", func() bool { return exists(filepath.Join(u.project, "got/ckpt/step")) })
	require.NoError(t, local.Preempt(u.StateDir(), u.only("list")["id"].(string)))
	following.await("resumed at 5")
	following.exits(3)
	u.requireNothingRuns()
}

func TestAClosedPipeLeavesNoMachine(t *testing.T) {
	u := newUser(t)
	for _, args := range [][]string{{"run", "echo hello; sleep 600"}, {"run", "--detach", "sleep 600"}, {"reserve"}} {
		reader, writer, err := os.Pipe()
		require.NoError(t, err)
		require.NoError(t, reader.Close())
		var stderr strings.Builder
		cmd := u.command(args...)
		cmd.Stdout, cmd.Stderr = writer, &stderr
		require.Equal(t, 141, exitStatus(t, cmd.Run()), stderr.String())
		require.NoError(t, writer.Close())
		require.Contains(t, stderr.String(), "Released")
		u.requireNothingRuns()
	}
}

func TestARunWhoseOutputCannotBeWrittenDoesNotSucceed(t *testing.T) {
	u := newUser(t)
	readOnly, err := os.Open(os.DevNull)
	require.NoError(t, err)
	defer func() { _ = readOnly.Close() }()
	cmd := u.command("run", "echo hello")
	cmd.Stdout = readOnly
	require.Equal(t, 125, exitStatus(t, cmd.Run()))
	require.Equal(t, "hello\n", u.ok("logs").stdout)
}
