package gpudev

import (
	"cmp"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/gpudev-go/gpudev/internal/base/human"
)

// Order says which end of a metric is best.
type Order int

// The orders for [Rank].
const (
	LowestFirst Order = iota
	HighestFirst
)

// Rank returns a copy of results, best first by [RunResult.Metric]. Failed runs
// come after all that succeeded, and in each group those without the metric, or
// with NaN, come last. Ties keep their order.
func Rank(results []RunResult, metric string, order Order) []RunResult {
	type keyed struct {
		RunResult
		tier  int
		value float64
	}
	rows := make([]keyed, len(results))
	for i, result := range results {
		value, found := result.Metric(metric)
		if order == HighestFirst {
			value = -value
		}
		rows[i] = keyed{RunResult: result, value: value}
		if !found || math.IsNaN(value) {
			rows[i].tier, rows[i].value = 1, 0
		}
		if result.Err != nil {
			rows[i].tier += 2
		}
	}
	slices.SortStableFunc(rows, func(x, y keyed) int { return cmp.Or(cmp.Compare(x.tier, y.tier), cmp.Compare(x.value, y.value)) })
	ranked := make([]RunResult, len(rows))
	for i, row := range rows {
		ranked[i] = row.RunResult
	}
	return ranked
}

// WriteTable writes a row for each result, for people to read. The columns are
// the named metrics, or all of them if none is named.
func WriteTable(w io.Writer, results []RunResult, metrics ...string) error {
	const errorWidth = 100
	metrics, values := metricColumns(results, metrics)
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	writeRow := func(cells ...[]string) {
		row := slices.Concat(cells...)
		for i := range row {
			row[i] = human.Line(strings.ToValidUTF8(row[i], "?"))
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	writeRow([]string{"TRIAL"}, metrics, []string{"TIME", "SPENT", "ATTEMPTS", "RESULT"})
	for i, r := range results {
		outcome := "ok"
		if r.Err != nil {
			outcome = fmt.Sprintf("%.*s", errorWidth, r.Err.Error())
		}
		writeRow([]string{cmp.Or(r.Name, r.ID)}, metricCells(metrics, values[i], 6, "-"),
			[]string{human.Duration(r.Took), r.Spent.String(), strconv.Itoa(r.Attempts), outcome})
	}
	return table.Flush()
}

// WriteCSV writes a header and a row for each result, with its Params and the
// metrics as in [WriteTable]. Text that a spreadsheet would take for a formula
// gets an apostrophe before it; numbers stay numbers.
func WriteCSV(w io.Writer, results []RunResult, metrics ...string) error {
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
			strconv.FormatFloat(float64(r.Spent), 'f', -1, 64), errorText(r.Err),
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

// WriteJSON writes the results as an array of objects, with the keys id, name,
// params, exit_code, error, value, metrics, output_dir, disk, spent_usd, seconds and attempts.
func WriteJSON(w io.Writer, results []RunResult) error {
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
		Spent     USD               `json:"spent_usd"`
		Seconds   float64           `json:"seconds"`
		Attempts  int               `json:"attempts"`
	}
	rows := make([]row, len(results))
	for i, r := range results {
		rows[i] = row{r.ID, r.Name, r.Params, r.ExitCode, errorText(r.Err), r.Value, r.Metrics, r.OutputDir, r.Disk, r.Spent, r.Took.Seconds(), r.Attempts}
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
func metricColumns(results []RunResult, names []string) ([]string, []map[string]float64) {
	values := make([]map[string]float64, len(results))
	all := map[string]float64{}
	for i, result := range results {
		values[i] = result.finalMetrics()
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
