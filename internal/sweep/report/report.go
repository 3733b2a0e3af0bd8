// Package report ranks results, and writes them as a table, CSV or JSON.
package report

import (
	"cmp"
	"math"
	"slices"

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

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
