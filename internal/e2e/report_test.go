package e2e

import (
	"encoding/csv"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
)

func rankedResults() []gpudev.RunResult {
	return []gpudev.RunResult{
		{Name: "diverged", Value: json.RawMessage(`{"loss":null}`)},
		{Name: "crashed", Value: json.RawMessage(`{"loss":0}`), ExitCode: 1, Err: errors.New("exit 1\n\x1b[31mboom")},
		{Name: "=cmd()", Params: map[string]string{"A": "-1e-3", "B": "@x,\"y\""}, Value: json.RawMessage(`{"loss":-2,"note":"x"}`), Spent: 1.045},
		{Name: "silent"},
		{Name: "logged", Metrics: []json.RawMessage{json.RawMessage(`{"loss":-9}`), json.RawMessage(`{"loss":3}`), json.RawMessage(`{"acc":1}`)}},
	}
}

func TestRankPutsFailuresAndMissingMetricsLast(t *testing.T) {
	names := func(order gpudev.Order) (names []string) {
		for _, result := range gpudev.Rank(rankedResults(), "loss", order) {
			names = append(names, result.Name)
		}
		return names
	}
	assert.Equal(t, []string{"=cmd()", "logged", "diverged", "silent", "crashed"}, names(gpudev.LowestFirst))
	assert.Equal(t, []string{"logged", "=cmd()", "diverged", "silent", "crashed"}, names(gpudev.HighestFirst))
}

func TestCSVCellsStayTextAndNumbersStayNumbers(t *testing.T) {
	var out strings.Builder
	require.NoError(t, gpudev.WriteCSV(&out, rankedResults()))
	rows, err := csv.NewReader(strings.NewReader(out.String())).ReadAll()
	require.NoError(t, err)
	assert.Equal(t, []string{"trial", "run", "A", "B", "acc", "loss", "exit_code", "attempts", "seconds", "spent_usd", "error"}, rows[0])
	assert.Equal(t, []string{"'=cmd()", "", "-1e-3", "'@x,\"y\"", "", "-2", "0", "0", "0.000", "1.045", ""}, rows[3])
}

func TestTableHasOneLineAResult(t *testing.T) {
	var out strings.Builder
	require.NoError(t, gpudev.WriteTable(&out, rankedResults(), "loss"))
	assert.Equal(t, 6, strings.Count(out.String(), "\n"))
	assert.NotContains(t, out.String(), "\x1b")
	assert.Regexp(t, `=cmd\(\) +-1e-3 +\S+ +-2 +0\.0s +\$1\.05 +0 +ok`, out.String())
}

func TestJSONIsAlwaysAnArray(t *testing.T) {
	var out strings.Builder
	require.NoError(t, gpudev.WriteJSON(&out, nil))
	assert.Equal(t, "[]\n", out.String())
	out.Reset()
	require.NoError(t, gpudev.WriteJSON(&out, rankedResults()[:1]))
	assert.JSONEq(t, `[{"id":"","name":"diverged","exit_code":0,"value":{"loss":null},"spent_usd":0,"seconds":0,"attempts":0}]`, out.String())
}
