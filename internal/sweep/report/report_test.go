package report_test

import (
	"encoding/csv"
	"encoding/json"
	"errors"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/sweep/report"
)

var betweenCells = regexp.MustCompile(`  +`)

func table(t *testing.T, results []runner.Result, metrics ...string) (rows [][]string) {
	var out strings.Builder
	require.NoError(t, report.WriteTable(&out, results, metrics))
	for line := range strings.Lines(out.String()) {
		rows = append(rows, betweenCells.Split(strings.TrimSpace(line), -1))
	}
	return rows
}

// record reads the CSV of one result by its columns' names.
func record(t *testing.T, result runner.Result) map[string]string {
	var out strings.Builder
	require.NoError(t, report.WriteCSV(&out, []runner.Result{result}, nil))
	rows, err := csv.NewReader(strings.NewReader(out.String())).ReadAll()
	require.NoError(t, err)
	cells := map[string]string{}
	for i, name := range rows[0] {
		require.NotContains(t, cells, name)
		cells[name] = rows[1][i]
	}
	return cells
}

func TestANestedMetricRanksAndHasAColumn(t *testing.T) {
	results := []runner.Result{
		{Name: "a", Value: json.RawMessage(`{"eval":{"loss":3,"scores":[7]}}`)},
		{Name: "b", Metrics: []json.RawMessage{json.RawMessage(`{"eval":{"loss":1}}`)}},
		{Name: "none", Value: json.RawMessage(`null`)},
	}
	assert.Equal(t, []int{1, 0, 2}, report.Rank(results, "eval.loss", false))
	assert.Equal(t, []string{"TRIAL", "eval.loss", "TIME"}, table(t, results)[0][:3])
	assert.Equal(t, []string{"a", "7"}, table(t, results, "eval.scores.0")[1][:2])
}

func TestTheTableShowsTheVariablesThatNamesDoNot(t *testing.T) {
	spelt := runner.Result{Name: "B=1,LR=0.1", Params: map[string]string{"B": "1", "LR": "0.1"}}
	assert.Equal(t, []string{"TRIAL", "TIME"}, table(t, []runner.Result{spelt})[0][:2])

	rows := table(t, []runner.Result{spelt, {Name: "trial-2", Params: map[string]string{"LR": ""}}})
	assert.Equal(t, []string{"TRIAL", "B", "LR", "TIME"}, rows[0][:4])
	assert.Equal(t, []string{"B=1,LR=0.1", "1", "0.1"}, rows[1][:3])
	assert.Equal(t, []string{"trial-2", "-", `""`}, rows[2][:3])
}

func TestLongValuesAreShortenedAndStillDiffer(t *testing.T) {
	long := strings.Repeat("/é-data", 10)
	values := []string{
		long + "/train", long + "/test", "/a" + long, "/b" + long, "/c" + long + "/one" + long, "/c" + long + "/two" + long,
		long + "1" + long + "1" + long, long + "1" + long + "2" + long, long + "2" + long + "2" + long, "a\tb", "a b",
	}
	var results []runner.Result
	for _, value := range values {
		results = append(results, runner.Result{Name: "t", Params: map[string]string{"DATA": value}})
	}
	rows, shown := table(t, results)[1:], map[string]bool{}
	for _, row := range rows {
		assert.LessOrEqual(t, len([]rune(row[1])), 32)
		shown[row[1]] = true
	}
	assert.Len(t, shown, len(values))
	assert.Contains(t, rows[0][1], "/train")
	assert.Contains(t, rows[4][1], "/one")
}

func TestEachCSVColumnHasANameOfItsOwn(t *testing.T) {
	assert.Subset(t, record(t, runner.Result{
		Name: "first", Err: errors.New("boom"), Took: time.Second, Stopped: true,
		Params: map[string]string{"trial": "p", "lr": "0.1"},
		Value:  json.RawMessage(`{"error":0.07,"seconds":1234,"metrics":{"error":5},"lr":0.2,"stopped":3,"":4,"=a":6,"'=a":7}`),
	}), map[string]string{
		"trial": "first", "error": "boom", "seconds": "1.000", "params.trial": "p", "lr": "0.1", "metrics.lr": "0.2", "metrics.": "4",
		"metrics.error": "5", "metrics.metrics.error": "0.07", "metrics.seconds": "1234", "stopped": "3", "run.stopped": "true",
	})
}

func TestIntegersKeepTheirDigits(t *testing.T) {
	result := runner.Result{Name: "t", Value: json.RawMessage(`{"loss":0.123456789,"nan":null,"seed":18446744073709551615}`)}
	assert.Subset(t, record(t, result), map[string]string{"loss": "0.123456789", "nan": "NaN", "seed": "18446744073709551615"})
	assert.Equal(t, []string{"t", "0.123457", "NaN", "18446744073709551615"}, table(t, []runner.Result{result})[1][:4])
}

func TestCSVSpellsOutTerminalEscapes(t *testing.T) {
	assert.Subset(t, record(t, runner.Result{
		Params: map[string]string{"A": "\x1b]0;title\a\u009b\x9b\rb", "B": "two\n\tlines é", "C": "\r=1"}, Value: json.RawMessage(`{"\u001b[2J":1}`),
	}), map[string]string{"A": `\x1b]0;title\a\u009b\x9b\rb`, "B": "two\n\tlines é", "C": `'\r=1`, `\x1b[2J`: "1"})
}

func TestTheWaitIsApartFromTheWork(t *testing.T) {
	result := runner.Result{Name: "t", Took: 53 * time.Second, Waited: 48 * time.Second, Stopped: true, ExitCode: -1, Thinned: true}
	rows := table(t, []runner.Result{result, {Name: "going", ExitCode: -1}})
	assert.Equal(t, []string{"TRIAL", "TIME", "WAIT", "SPENT", "ATTEMPTS", "RESULT"}, rows[0])
	assert.Equal(t, []string{"t", "5.0s", "48.0s", "$0.00", "0", "stopped"}, rows[1])
	assert.Equal(t, "running", rows[2][5])
	assert.Subset(t, record(t, result), map[string]string{"seconds": "53.000", "waited_seconds": "48.000", "stopped": "true", "error": ""})

	var out strings.Builder
	require.NoError(t, report.WriteJSON(&out, []runner.Result{result}))
	assert.JSONEq(t, `[{"id":"","name":"t","exit_code":-1,"spent_usd":0,"seconds":53,"attempts":0,
		"waited_seconds":48,"stopped":true,"metrics_thinned":true}]`, out.String())
}
