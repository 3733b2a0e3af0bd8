//go:build linux || darwin

package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const scorer = `def run(scale: float = 1):
    score = float(open("model/score").read())
    print("scoring", end="")
    return {"loss": score * scale, "acc": score}
`

// ranking returns the first two words of each line that follows the scorer's own.
func ranking(t *testing.T, got outcome) (rows []string) {
	t.Helper()
	table, found := strings.CutPrefix(got.stdout, "scoring\n")
	require.True(t, found, got.stdout)
	for line := range strings.Lines(table) {
		rows = append(rows, strings.Join(strings.Fields(line)[:2], " "))
	}
	return rows
}

func TestStdoutEndsWithTheVersionsThatThisEvaluationHasScored(t *testing.T) {
	u := newUser(t)
	u.write("eval.py", scorer)
	u.publish("net", "0.5")
	u.publish("net", "0.25")

	first := u.ok("eval", "net@1", "eval.py::run")
	require.Equal(t, []string{"net@1 0.5"}, ranking(t, first))
	require.Regexp(t, `Ranked by loss, lowest first.\nMODEL +loss +RUN`, first.stderr)
	require.Equal(t, []string{"net@2 0.25", "net@1 0.5"}, ranking(t, u.ok("eval", "net", "eval.py::run")))
	require.Equal(t, []string{"net@1 0.5", "net@2 0.25"}, ranking(t, u.ok("eval", "net", "eval.py::run", "--maximize", "acc")))
	require.Equal(t, []string{"net@1 1"}, ranking(t, u.ok("eval", "net@1", "eval.py::run", "--arg", "scale=2")))

	asJSON := u.ok("eval", "net@1", "eval.py::run", "--json")
	require.Contains(t, asJSON.stderr, "scoring")
	rows := decode[[]record](t, asJSON.stdout)
	require.Len(t, rows, 2)
	require.Subset(t, rows[0], record{"model": "net@2", "command": "eval.py::run", "metrics": record{"loss": 0.25, "acc": 0.25}})
	require.Regexp(t, `\nEVALUATION .*\n(.*\n)*\w+ +eval.py::run scale=2 .*acc=0.5 loss=1\n`, u.ok("model", "show", "net@1").stdout)
	u.requireNothingRuns()
}

func TestLikeScoresWithTheCodeOfAnEarlierEvaluation(t *testing.T) {
	u := newUser(t)
	u.write("eval.py", scorer)
	u.publish("net", "0.5")
	u.publish("net", "0.25")
	run := u.id("eval", "net@1", "eval.py::run", "--arg", "scale=2", "--detach")
	u.ok("result", run, "--wait")

	u.write("eval.py", scorer+"# changed\n")
	require.Equal(t, []string{"net@2 0.5"}, ranking(t, u.ok("eval", "net@2", "eval.py::run", "--arg", "scale=2")))
	require.Equal(t, []string{"net@2 0.5", "net@1 1"}, ranking(t, u.ok("eval", "net@2", "--like", run)))

	u.ok("run", "--name", "training", "true")
	require.Contains(t, u.exits(exitOwnFailure, "eval", "net", "--like", "run-mate").stderr, "a teammate's scores")
	require.Contains(t, u.exits(2, "eval", "net", "--like", "training").stderr, "--like takes an evaluation")
}

func TestAnEvaluationExitsAsItsProgramAndKeepsNoFailure(t *testing.T) {
	u := newUser(t)
	u.publish("net", "0.5")
	require.Equal(t, "0.5", u.exits(7, "eval", "net", "--", "sh", "-c", "cat model/score; exit 7").stdout)
	require.NotContains(t, u.ok("model", "show", "net").stdout, "EVALUATION")

	unknown := u.feed("", "eval", "net", "--maximize", "f1", `echo '{"acc": 1}' > "$GPUDEV_RESULT"`)
	require.NotZero(t, unknown.code)
	require.Contains(t, unknown.stderr, "--maximize")
}

func TestAMistakeInAnEvaluationStartsNoRun(t *testing.T) {
	u := newUser(t)
	u.write("eval.py", scorer)
	u.publish("net", "0.5")
	for line, want := range map[string]string{
		"eval eval.py::run":       "name the model first",
		"eval -- python eval.py":  "name the model first",
		"eval net":                "say what to run",
		"eval net python eval.py": "put -- before",
		"eval net eval.py::run --minimize a --maximize b": "rule each other out",
		"eval net eval.py::run --detach --json":           "prints no ranking",
		"eval net@x eval.py::run":                         "net@x",
	} {
		require.Contains(t, u.exits(2, strings.Fields(line)...).stderr, want, line)
	}
	require.Contains(t, u.exits(exitOwnFailure, "eval", "net@2", "eval.py::run").stderr, "net@2")
	require.Contains(t, u.ok("eval", "net", "eval.py::run", "--quote-only").stdout, "on local")
	require.Empty(t, u.records("runs"))
}
