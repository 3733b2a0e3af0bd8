package report

import (
	"cmp"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/runner"
)

// WriteTable writes a row for each result, for people to read. The columns are the variables, unless
// the trials' names spell them out, and the named metrics, or all of them if none is named.
func WriteTable(w io.Writer, results []runner.Result, metricNames []string) error {
	of := func(name string, cell func(runner.Result) string) column { return columnOf(name, results, cell) }
	first := []column{of("TRIAL", label)}
	variables, metrics := variableColumns(results), metricColumns(results, metricNames, 6, "-")
	last := []column{of("TIME", func(r runner.Result) string { return human.Duration(r.Took - r.Waited) })}
	if knowsWait(results) {
		last = append(last, of("WAIT", func(r runner.Result) string { return human.Duration(r.Waited) }))
	}
	last = append(last,
		of("SPENT", func(r runner.Result) string { return r.Spent.String() }),
		of("ATTEMPTS", func(r runner.Result) string { return strconv.Itoa(r.Attempts) }),
		of("RESULT", outcome),
	)
	nameApart(group{"run.", first}, group{"run.", last}, group{"params.", variables}, group{"metrics.", metrics})
	rows := rowsOf(slices.Concat(first, variables, metrics, last))
	for _, row := range rows {
		for i, cell := range row {
			row[i] = printable(cell)
		}
	}
	return human.Table(w, rows)
}

// label is what a trial can be looked up by. A long name gives way to the columns of its variables.
func label(r runner.Result) string {
	const longest = 60
	if len(r.Name) > longest && hidesVariables(r) {
		return cmp.Or(r.ID, "-")
	}
	return cmp.Or(r.Name, r.ID)
}

func printable(text string) string { return human.Line(strings.ToValidUTF8(text, "?")) }

func outcome(r runner.Result) string {
	const errorWidth = 100
	switch {
	case r.Err != nil:
		return human.Shorten(printable(r.Err.Error()), errorWidth)
	case r.Stopped:
		return "stopped"
	case r.ExitCode < 0:
		return "running"
	}
	return "ok"
}

func variableColumns(results []runner.Result) (columns []column) {
	if !slices.ContainsFunc(results, hidesVariables) {
		return nil
	}
	for _, name := range variableNames(results) {
		values := map[string]bool{}
		for _, result := range results {
			if value, found := result.Params[name]; found {
				values[value] = true
			}
		}
		short := abbreviate(slices.Sorted(maps.Keys(values)))
		columns = append(columns, columnOf(name, results, func(r runner.Result) string {
			if value, found := r.Params[name]; found {
				return short[value]
			}
			return "-"
		}))
	}
	return columns
}

func hidesVariables(r runner.Result) bool {
	for name, value := range r.Params {
		if !strings.Contains(","+r.Name+",", ","+name+"="+value+",") {
			return true
		}
	}
	return false
}
