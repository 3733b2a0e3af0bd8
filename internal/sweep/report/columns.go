package report

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/gpudev-go/gpudev/internal/runner"
)

// column has a cell for each result.
type column struct {
	name  string
	cells []string
}

func columnOf(name string, results []runner.Result, cell func(runner.Result) string) column {
	c := column{name, make([]string, len(results))}
	for i, result := range results {
		c.cells[i] = cell(result)
	}
	return c
}

// rowsOf returns the header, and a row for each result.
func rowsOf(columns []column) [][]string {
	rows := make([][]string, len(columns[0].cells)+1)
	for _, c := range columns {
		rows[0] = append(rows[0], c.name)
		for i, cell := range c.cells {
			rows[i+1] = append(rows[i+1], cell)
		}
	}
	return rows
}

func variableNames(results []runner.Result) []string {
	all := map[string]string{}
	for _, result := range results {
		maps.Copy(all, result.Params)
	}
	return slices.Sorted(maps.Keys(all))
}

// metricColumns returns the named metrics, or all of them if none is named.
func metricColumns(results []runner.Result, names []string, digits int, absent string) []column {
	values, all := make([]map[string]runner.Numeral, len(results)), map[string]runner.Numeral{}
	for i, result := range results {
		if len(names) == 0 {
			values[i] = result.FinalNumerals()
			maps.Copy(all, values[i])
			continue
		}
		values[i] = map[string]runner.Numeral{}
		for _, name := range names {
			values[i][name], _ = result.Numeral(name)
		}
	}
	if len(names) == 0 {
		names = slices.Sorted(maps.Keys(all))
	}
	columns := make([]column, len(names))
	for j, name := range names {
		columns[j] = column{name, make([]string, len(results))}
		for i := range results {
			columns[j].cells[i] = absent
			if n := values[i][name]; n != "" {
				columns[j].cells[i] = formatNumber(n, digits)
			}
		}
	}
	return columns
}

// formatNumber leaves an integer whole, since it may be a seed or an id.
func formatNumber(n runner.Numeral, digits int) string {
	if value := n.Float(); math.IsNaN(value) || strings.ContainsAny(string(n), ".eE") {
		return strconv.FormatFloat(value, 'g', digits, 64)
	}
	return string(n)
}

// knowsWait is false of results that an older release stored, or a program made up.
func knowsWait(results []runner.Result) bool {
	return slices.ContainsFunc(results, func(r runner.Result) bool { return r.Waited > 0 })
}

// group is columns of one kind. prefix goes before a name that another column has.
type group struct {
	prefix  string
	columns []column
}

// nameApart renames columns until each has a name of its own. The first to have a name keeps it.
func nameApart(groups ...group) {
	owners := map[string]*column{"": nil}
	for _, g := range groups {
		for i, c := range g.columns {
			if _, taken := owners[c.name]; !taken {
				owners[c.name] = &g.columns[i]
			}
		}
	}
	for _, g := range groups {
		for i := range g.columns {
			for c := &g.columns[i]; owners[c.name] != c; {
				c.name = g.prefix + c.name
				if owners[c.name] == nil {
					owners[c.name] = c
				}
			}
		}
	}
}
