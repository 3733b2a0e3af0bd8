// Package report ranks results, and writes them as a table, CSV or JSON.
package report

import (
	"cmp"
	"encoding/csv"
	"encoding/json"
	"io"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/runner"
)

// Rank returns the indexes of results, best first. Failed runs come last, and in each group those without the metric.
func Rank(results []runner.Result, metric string, highestFirst bool) []int {
	tiers, values, order := make([]int, len(results)), make([]float64, len(results)), make([]int, len(results))
	for i, result := range results {
		order[i] = i
		switch value, found := result.Metric(metric); {
		case !found || math.IsNaN(value):
			tiers[i] = 1
		case highestFirst:
			values[i] = -value
		default:
			values[i] = value
		}
		if result.Err != nil {
			tiers[i] += 2
		}
	}
	slices.SortStableFunc(order, func(x, y int) int { return cmp.Or(cmp.Compare(tiers[x], tiers[y]), cmp.Compare(values[x], values[y])) })
	return order
}

// WriteTable writes a row for each result, for people to read. The columns are
// the named metrics, or all of them if none is named.
func WriteTable(w io.Writer, results []runner.Result, metrics []string) error {
	const errorWidth = 100
	metrics, values := metricColumns(results, metrics)
	var rows [][]string
	writeRow := func(cells ...[]string) {
		row := slices.Concat(cells...)
		for i := range row {
			row[i] = strings.ToValidUTF8(row[i], "?")
		}
		rows = append(rows, row)
	}
	writeRow([]string{"TRIAL"}, metrics, []string{"TIME", "SPENT", "ATTEMPTS", "RESULT"})
	for i, r := range results {
		outcome := "ok"
		if r.Err != nil {
			outcome = human.Shorten(human.Line(r.Err.Error()), errorWidth)
		}
		writeRow([]string{cmp.Or(r.Name, r.ID)}, metricCells(metrics, values[i], 6, "-"),
			[]string{human.Duration(r.Took), r.Spent.String(), strconv.Itoa(r.Attempts), outcome})
	}
	return human.Table(w, rows)
}

// WriteCSV puts an apostrophe before text that a spreadsheet would take for a formula.
func WriteCSV(w io.Writer, results []runner.Result, metrics []string) error {
	metrics, values := metricColumns(results, metrics)
	paramSet := map[string]string{}
	for _, r := range results {
		maps.Copy(paramSet, r.Params)
	}
	params := slices.Sorted(maps.Keys(paramSet))

	rows := [][]string{slices.Concat([]string{"trial", "run"}, params, metrics, []string{"exit_code", "attempts", "seconds", "spent_usd", "error"})}
	for i, r := range results {
		row := []string{r.Name, r.ID}
		for _, name := range params {
			row = append(row, r.Params[name])
		}
		rows = append(rows, slices.Concat(row, metricCells(metrics, values[i], -1, ""), []string{
			strconv.Itoa(r.ExitCode), strconv.Itoa(r.Attempts), strconv.FormatFloat(r.Took.Seconds(), 'f', 3, 64),
			strconv.FormatFloat(r.Spent.Dollars(), 'f', -1, 64), errorText(r.Err),
		}))
	}
	for _, row := range rows {
		for i, cell := range row {
			if formulaStart.MatchString(cell) && !plainNumber.MatchString(cell) {
				row[i] = "'" + cell
			}
		}
	}
	return csv.NewWriter(w).WriteAll(rows)
}

var (
	formulaStart = regexp.MustCompile(`^(\s*[=+\-@＝＋－＠]|[\t\r\n])`)
	plainNumber  = regexp.MustCompile(`^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$`)
)

// WriteJSON writes an array of objects.
func WriteJSON(w io.Writer, results []runner.Result) error {
	type row struct {
		ID        string            `json:"id"`
		Name      string            `json:"name"`
		Params    map[string]string `json:"params,omitempty"`
		ExitCode  int               `json:"exit_code"`
		Error     string            `json:"error,omitempty"`
		Value     json.RawMessage   `json:"value,omitempty"`
		Metrics   []json.RawMessage `json:"metrics,omitempty"`
		OutputDir string            `json:"output_dir,omitempty"`
		Disk      string            `json:"disk,omitempty"`
		Spent     float64           `json:"spent_usd"`
		Seconds   float64           `json:"seconds"`
		Attempts  int               `json:"attempts"`
		Snapshot  string            `json:"snapshot,omitempty"`
		Commit    string            `json:"commit,omitempty"`
		Dirty     *bool             `json:"dirty,omitempty"`
	}
	rows := make([]row, len(results))
	for i, r := range results {
		rows[i] = row{
			r.ID, r.Name, r.Params, r.ExitCode, errorText(r.Err), r.Value, r.Metrics, r.OutputDir, r.Disk, r.Spent.Dollars(), r.Took.Seconds(), r.Attempts,
			r.Code.Snapshot, r.Code.Commit, nil,
		}
		if r.Code.Commit != "" || r.Code.Dirty {
			rows[i].Dirty = &r.Code.Dirty
		}
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(rows)
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// metricColumns returns the names to show, and each result's values.
func metricColumns(results []runner.Result, names []string) ([]string, []map[string]float64) {
	values := make([]map[string]float64, len(results))
	all := map[string]float64{}
	for i, result := range results {
		values[i] = result.FinalMetrics()
		maps.Copy(all, values[i])
	}
	if len(names) == 0 {
		names = slices.Sorted(maps.Keys(all))
	}
	return names, values
}

func metricCells(names []string, values map[string]float64, digits int, absent string) []string {
	cells := make([]string, len(names))
	for i, name := range names {
		if value, found := values[name]; found {
			cells[i] = strconv.FormatFloat(value, 'g', digits, 64)
		} else {
			cells[i] = absent
		}
	}
	return cells
}
