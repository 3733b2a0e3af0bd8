package human

import (
	"io"
	"strings"

	"github.com/rivo/uniseg"
)

// Fit cuts text to a terminal's columns, between two characters as a reader sees them.
func Fit(text string, columns int) string {
	for characters := uniseg.NewGraphemes(text); characters.Next(); {
		columns -= characters.Width()
		if columns < 0 {
			start, _ := characters.Positions()
			return text[:start]
		}
	}
	return text
}

// Shorten is Fit that marks a cut with an ellipsis.
func Shorten(text string, columns int) string {
	if Fit(text, columns) == text {
		return text
	}
	return Fit(text, columns-1) + "…"
}

// Table writes rows of equal length, each cell on one line, in columns that line up on a terminal.
func Table(w io.Writer, rows [][]string) error {
	const gap = 2
	lines := make([]strings.Builder, len(rows))
	for column := range rows[0] {
		cells, width := make([]string, len(rows)), 0
		for i, row := range rows {
			cells[i] = Line(row[column])
			width = max(width, uniseg.StringWidth(cells[i]))
		}
		for i, cell := range cells {
			lines[i].WriteString(cell)
			if column < len(rows[0])-1 {
				lines[i].WriteString(strings.Repeat(" ", width-uniseg.StringWidth(cell)+gap))
			}
		}
	}
	for i := range lines {
		if _, err := io.WriteString(w, lines[i].String()+"\n"); err != nil {
			return err
		}
	}
	return nil
}
