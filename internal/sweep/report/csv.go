package report

import (
	"encoding/csv"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/runner"
)

// WriteCSV writes a header and a row for each result. A variable or a metric that is named like an
// earlier or a fixed column gets "params." or "metrics." before its name.
func WriteCSV(w io.Writer, results []runner.Result, metricNames []string) error {
	of := func(name string, cell func(runner.Result) string) column { return columnOf(name, results, cell) }
	first := []column{
		of("trial", func(r runner.Result) string { return r.Name }),
		of("run", func(r runner.Result) string { return r.ID }),
	}
	var variables []column
	for _, name := range variableNames(results) {
		variables = append(variables, of(name, func(r runner.Result) string { return r.Params[name] }))
	}
	metrics := metricColumns(results, metricNames, -1, "")
	last := []column{
		of("exit_code", func(r runner.Result) string { return strconv.Itoa(r.ExitCode) }),
		of("attempts", func(r runner.Result) string { return strconv.Itoa(r.Attempts) }),
		of("seconds", func(r runner.Result) string { return seconds(r.Took) }),
		of("spent_usd", func(r runner.Result) string { return strconv.FormatFloat(r.Spent.Dollars(), 'f', -1, 64) }),
		of("error", func(r runner.Result) string { return errorText(r.Err) }),
	}
	// These come last, and yield their names, so that no reader of the other columns notices them.
	var added []column
	if knowsWait(results) || slices.ContainsFunc(results, func(r runner.Result) bool { return r.Stopped }) {
		added = []column{
			of("waited_seconds", func(r runner.Result) string { return seconds(r.Waited) }),
			of("stopped", func(r runner.Result) string { return strconv.FormatBool(r.Stopped) }),
		}
	}
	for _, columns := range [][]column{first, variables, metrics, last} {
		for i, c := range columns {
			columns[i].name = human.CSVCell(c.name)
			for j, cell := range c.cells {
				c.cells[j] = human.CSVCell(cell)
			}
		}
	}
	nameApart(group{"run.", first}, group{"run.", last}, group{"params.", variables}, group{"metrics.", metrics}, group{"run.", added})
	return csv.NewWriter(w).WriteAll(rowsOf(slices.Concat(first, variables, metrics, last, added)))
}

func seconds(d time.Duration) string { return strconv.FormatFloat(d.Seconds(), 'f', 3, 64) }
