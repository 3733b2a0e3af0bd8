//go:build linux || darwin

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestASweepRanksItsTrials(t *testing.T) {
	u := newUser(t)
	const trial = `echo "at $LR"; [ "$LR" != bad ] || exit 4; echo "$LR" > rate; echo "{\"loss\": $LR}" > "$GPUDEV_RESULT"`
	sweep := []string{"sweep", "--grid", "LR=2, bad,1", "--name", "rates", "--parallel", "2", "-o", "rate", "--output-dir", "got", trial}
	quote := u.ok(append(sweep, "--quote-only", "--price", "local=1", "--duration", "2h")...).stdout
	require.Contains(t, quote, "3 trials, 2 at a time: at most $6.00 in all")

	swept := u.exits(1, append(sweep, "--logs")...)
	require.Regexp(t, `^TRIAL +loss .*\nLR=1 +1 .* ok\nLR=2 +2 .* ok\nLR=bad .*exit status 4\n$`, swept.stdout)
	for _, line := range []string{"[LR=2] at 2\n", "active     LR=1\n", "[3/3]", "1 of 3 trials did not succeed"} {
		require.Contains(t, swept.stderr, line)
	}
	require.Equal(t, "2\n", u.read("got/LR=2/rate"))

	resumed := decode[[]record](t, u.exits(1, append(sweep, "--maximize", "loss", "--json")...).stdout)
	require.Equal(t, "LR=2", resumed[0]["name"])
	require.Regexp(t, `^trial,run,LR,loss,.*\nLR=1,`, u.exits(1, append(sweep, "--csv")...).stdout)
	require.Contains(t, u.exits(1, append(sweep, "--output-dir", "elsewhere")...).stderr, "Outputs: got\n")
	require.Len(t, u.records("runs"), 3, "a sweep of the same name runs nothing twice")
	u.requireNothingRuns()
}

const reportLoss = `echo "{\"loss\": $N}" > "$GPUDEV_RESULT"`

func TestAMetricThatNoTrialHasIsAnError(t *testing.T) {
	u := newUser(t)
	const trial = `echo "{\"eval\": {\"acc\": $N}}" > "$GPUDEV_RESULT"`
	require.Regexp(t, `^TRIAL +eval.acc .*\nN=2 .*\nN=1 `, u.ok("sweep", "--grid", "N=1,2", "--maximize", "eval.acc", trial).stdout)
	unranked := u.exits(1, "sweep", "--grid", "N=1", "--maximize", "acc", trial)
	require.Contains(t, unranked.stdout, "N=1")
	require.Regexp(t, `gpudev: .*eval\.acc`, unranked.stderr)
}

func TestASweepWithLongValuesShowsThemAndResumesWithOneMore(t *testing.T) {
	u := newUser(t)
	sweep := func(values string) string {
		return u.ok("sweep", "--name", "wide", "--grid", "DATA="+strings.Repeat("/datasets", 15), "--grid", "N="+values, reportLoss).stdout
	}
	require.Regexp(t, `^TRIAL +DATA +N +loss .*\nrun-\w+ +\S+…\S+ +2 +2 `, sweep("2,3"))
	require.Equal(t, 3, strings.Count(sweep("1,2,3"), " ok\n"))
	require.Len(t, u.records("runs"), 3)
}

func TestSetupAndInputsAreDoneOnceForEachMachine(t *testing.T) {
	u := newUser(t)
	data, log := filepath.Join(t.TempDir(), "data"), filepath.Join(t.TempDir(), "log")
	require.NoError(t, os.WriteFile(data, []byte("7\n"), 0o644))
	prepare := []string{"--input", "in/data=" + data, "--setup", "cp in/data made; echo once >> " + quoteWord(log)}
	require.Equal(t, "7\n", u.ok(append([]string{"run", "cat made"}, prepare...)...).stdout)

	results := u.records(append([]string{"sweep", "--grid", "N=1,2,3", "--reuse", "--parallel", "1", `cp made "$GPUDEV_RESULT"`}, prepare...)...)
	require.Len(t, results, 3)
	require.EqualValues(t, 7, results[2]["value"])
	done, err := os.ReadFile(log)
	require.NoError(t, err)
	require.Equal(t, "once\nonce\n", string(done))
	u.requireNothingRuns()
}

func TestASearchSamplesRangesAndChoices(t *testing.T) {
	u := newUser(t)
	search := func(flags ...string) (names []string) {
		line := []string{"sweep", "--range", "N=int:1:1000", "--grid", "OPT=adam,sgd", "--reuse", "--parallel", "1", reportLoss}
		for _, result := range u.records(append(line, flags...)...) {
			require.Regexp(t, `^N=\d+,OPT=(adam|sgd)$`, result["name"])
			names = append(names, fmt.Sprint(result["name"]))
		}
		return names
	}
	first := search("--trials", "2", "--name", "s")
	require.Len(t, first, 2)
	require.Equal(t, first, search("--trials", "2"))
	require.NotEqual(t, first, search("--trials", "2", "--seed", "9"))
	more := search("--trials", "3", "--name", "s")
	require.Len(t, more, 3)
	require.Subset(t, more, first)
	require.Len(t, u.records("runs"), 7)
}

func TestATrialThatIsStoppedEarlyIsNoFailure(t *testing.T) {
	u := newUser(t)
	// The last trial ends only if it is stopped.
	const trial = `for i in $(seq 30); do echo "{\"loss\": $((N * 100 - i))}" >> "$GPUDEV_METRICS"; done
while [ "$N" = 99 ]; do echo '{"loss": 9900}' >> "$GPUDEV_METRICS"; sleep 0.1; done`
	swept := u.ok("sweep", "--grid", "N=1,2,3,4,5,6,7,8,99", "--reuse", "--parallel", "1", "--stop-early", "--duration", "90s", trial)
	require.Regexp(t, `\nN=99 .* stopped\n$`, swept.stdout)
	require.Contains(t, swept.stderr, "Best so far: loss 70, by N=1")
	require.Contains(t, u.ok("result", "N=99").stderr, "stopped early")
	u.requireNothingRuns()
}

func TestFailuresEndASweepAndCanBeRetried(t *testing.T) {
	u := newUser(t)
	mended := filepath.Join(t.TempDir(), "mended")
	sweep := []string{"sweep", "--name", "s", "--grid", "N=1,2,3", "--parallel", "1", fmt.Sprintf("[ $N = 1 ] || [ -e %s ]", quoteWord(mended))}
	require.Contains(t, u.exits(1, append(sweep, "--max-failures", "1")...).stderr, "--max-failures")
	require.Len(t, u.records("runs"), 2)
	require.NoError(t, os.WriteFile(mended, nil, 0o644))
	require.Equal(t, 3, strings.Count(u.ok(append(sweep, "--retry-failed")...).stdout, " ok\n"))
}

func TestADetachedSweepIsListedShownAndAwaited(t *testing.T) {
	u := newUser(t).withAttendants()
	wait, open := u.gate()
	name := u.id("sweep", "--detach", "--grid", "N=1,2,3", "--parallel", "1", "--maximize", "loss", "[ $N = 1 ] || "+wait+"; "+reportLoss)
	require.Regexp(t, `^sweep-\w+$`, name)
	eventually(t, "the first trial to end", func() bool { return u.only("sweeps")["succeeded"] == 1.0 })
	require.Subset(t, u.only("sweeps"), record{"name": name, "status": "active", "planned": 3.0, "best": "N=1", "best_value": 1.0, "maximize": true})
	require.Regexp(t, `^TRIAL .*\nN=1 +1 .* ok\n`, u.ok("sweeps", "show", name).stdout)

	open()
	require.Equal(t, "N=3", u.records("sweeps", "show", name, "--wait")[0]["name"])
	require.Regexp(t, `^trial,run,N,loss,.*\nN=3,`, u.ok("sweeps", "show", name, "--csv").stdout)
	require.Regexp(t, name+` +ended .* 3/3 .* loss 3 +N=3\n`, u.ok("sweeps").stdout)
	u.requireNothingRuns()
}

func TestASweepIsStoppedByItsName(t *testing.T) {
	u := newUser(t).withAttendants()
	require.Equal(t, "long", u.id("sweep", "-d", "--name", "long", "--grid", "N=1,2", "--reuse", "--parallel", "1", "sleep 600"))
	u.awaitStatus("active")
	require.Contains(t, u.ok("sweeps", "stop", "long").stderr, resumeLong)
	require.Contains(t, u.ok("sweeps", "show", "long").stderr, resumeLong)
	require.Subset(t, u.only("sweeps"), record{"status": "stopped", "running": 0.0})
	u.requireNothingRuns()
	require.Contains(t, u.exits(1, "sweeps", "show", "short").stderr, "short")

	for verb, want := range map[string]string{
		"stop": "`gpudev sweeps stop long`", "logs": "`gpudev logs TRIAL`", "telemetry": "`gpudev telemetry TRIAL`",
		"result": "`gpudev sweeps show long`", "resume": "with --name long", "rerun": "another --name",
	} {
		refused := u.feed("", verb, "long")
		require.NotZero(t, refused.code, verb)
		require.Contains(t, refused.stderr, `"long" is the name of a sweep`, verb)
		require.Contains(t, refused.stderr, want, verb)
	}
}

const resumeLong = "To resume it, run its `gpudev sweep` command again, with --name long."

func TestASweepThatIsCutShortSaysWhatToDo(t *testing.T) {
	u := newUser(t)
	sweep := []string{"sweep", "--name", "long", "--grid", "N=1,2", "--parallel", "1", "sleep 600"}
	s := u.start(sweep...)
	s.await("active")
	require.NoError(t, s.cmd.Process.Signal(os.Interrupt))
	s.await(resumeLong)
	s.exits(130)

	s = u.start(sweep...)
	s.await("active")
	require.NoError(t, s.cmd.Process.Kill())
	s.exits(-1)
	require.Contains(t, u.ok("sweeps", "show", "long").stderr, "may still be billing: `gpudev sweeps stop long` ends them")
	require.Contains(t, u.exits(1, "sweeps", "show", "long", "--wait").stderr, "or use `gpudev sweeps stop`")
	u.ok("sweeps", "stop", "long")
	u.requireNothingRuns()
}

func TestASearchThatNothingWouldEndIsRefused(t *testing.T) {
	u := newUser(t)
	search := []string{"sweep", "--range", "N=int:1:9", "--max-spend", "5", "false"}
	require.Contains(t, u.exits(2, search...).stderr, "give --trials, or a price")
	search = append(search, "--quote-only")
	require.Contains(t, u.exits(2, search...).stderr, "give --trials, or a price")
	require.Contains(t, u.ok(append(search, "--price", "local=1")...).stdout, "until the limit is spent")
	require.Contains(t, u.ok(append(search, "--trials", "3")...).stdout, "Up to 3 trials")
}

func TestAResumedSweepKeepsItsFolderOfOutputs(t *testing.T) {
	u := newUser(t)
	sweep := func(values string) []string {
		u.ok("sweep", "--name", "s", "--grid", "N="+values, "-o", "n", "echo $N > n")
		folders, err := filepath.Glob(filepath.Join(u.project, outputsFolder, "*_s*"))
		require.NoError(t, err)
		return folders
	}
	first := sweep("1")
	require.Len(t, first, 1)
	require.Equal(t, first, sweep("1,2"))
	require.FileExists(t, filepath.Join(first[0], "N=2", "n"))

	require.NoError(t, os.RemoveAll(filepath.Join(u.project, outputsFolder)))
	require.Len(t, sweep("1,2,3"), 1)
	require.FileExists(t, filepath.Join(u.project, outputsFolder, ".gitignore"))
}

func TestSetupLinesRunInOrderUntilOneFails(t *testing.T) {
	u := newUser(t)
	u.write(projectFileName, `setup = ["A='it is' # a comment", 'echo "$A" > made']`)
	require.Equal(t, "it is\n", u.ok("run", "cat made").stdout)
	for _, failing := range []string{"(exit 3)", "set -e; (exit 3); echo on"} {
		failed := u.feed("", "run", "--setup", "echo first", "--setup", failing, "--setup", "echo third", "echo program")
		require.NotZero(t, failed.code)
		require.Equal(t, "first\n", failed.stdout)
		require.Contains(t, failed.stderr, "3")
	}
}

func TestASweepPointsOutWordsThatStayLiteral(t *testing.T) {
	u := newUser(t)
	require.Contains(t, u.ok("sweep", "--grid", "lr=0.1,0.01", "--quote-only", "--", "echo", "--lr", "$lr").stderr, `one word: 'echo --lr "$lr"'`)
	for words, want := range map[string]string{
		"a --lr=${lr} out/{lr}x": `a "--lr=$lr" "out/${lr}x"`,
		"a {model.n} $model_n":   `a "$model_n" "$model_n"`,
		`a $HOME/"$lr"`:          `a "\$HOME/\"${lr}\""`,
		"a -c $lr":               `a -c "$lr"`,
		"a $lrs {n} lr":          "",
		"bash -lc $lr":           "",
		"$lr":                    "",
	} {
		require.Equal(t, want, expandingLine(strings.Fields(words), []string{"lr", "model.n"}), words)
	}
}
