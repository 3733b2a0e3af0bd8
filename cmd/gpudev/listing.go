package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

// row is an item of a listing. Its fields are what --json prints, and so last for good.
type row interface{ cells() []string }

// listing writes a table, or JSON.
type listing struct {
	header string // the columns' titles, separated by tabs
	none   string // said when there are no rows
	asJSON bool
}

func (l *listing) register(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&l.asJSON, "json", false, "print a JSON array")
}

// list shows what was found even if not all could be: listErr says why not.
func list[T any, R row](a *app, l listing, items []T, toRow func(T) R, listErr error) error {
	if len(items) == 0 && listErr != nil {
		return listErr
	}
	rows := make([]R, len(items))
	for i, item := range items {
		rows[i] = toRow(item)
	}
	switch {
	case l.asJSON:
		return errors.Join(writeJSON(a.stdout, rows), listErr)
	case len(rows) == 0:
		a.say("%s", l.none)
		return nil
	}
	return errors.Join(writeTable(a.stdout, l.header, rows), listErr)
}

func writeTable[R row](w io.Writer, header string, rows []R) error {
	table := [][]string{strings.Split(header, "\t")}
	for _, r := range rows {
		cells := r.cells()
		for i, cell := range cells {
			cells[i] = cmp.Or(cell, "-")
		}
		table = append(table, cells)
	}
	return human.Table(w, table)
}

func writeJSON[T any](w io.Writer, value T) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// formatDuration gives the two largest units, in a form that parseDuration reads.
func formatDuration(d time.Duration) string {
	seconds := int64(max(d, 0).Round(time.Second) / time.Second)
	large, small, units := seconds/60, seconds%60, "ms"
	switch {
	case seconds < 60:
		return fmt.Sprintf("%ds", seconds)
	case seconds >= 3600:
		large, small, units = seconds/3600, seconds%3600/60, "hm"
	}
	if small == 0 {
		return fmt.Sprintf("%d%c", large, units[0])
	}
	return fmt.Sprintf("%d%c%d%c", large, units[0], small, units[1])
}

func formatAge(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	age := time.Since(t)
	if age >= 2*day {
		return fmt.Sprintf("%dd ago", age/day)
	}
	return formatDuration(age) + " ago"
}

func formatGPUs(gpu string, count int, spot bool) string {
	if count > 1 {
		gpu = strconv.Itoa(count) + "× " + gpu
	}
	if spot {
		gpu += " (spot)"
	}
	return gpu
}

func formatSpent(spent, limit gpudev.USD) string {
	if limit == 0 {
		return spent.String()
	}
	return spent.String() + " of " + limit.String()
}

// formatCount leaves out a number that the provider does not tell.
func formatCount(n int, unit string) string {
	if n == 0 {
		return ""
	}
	return strconv.Itoa(n) + unit
}
