package human

import (
	"bufio"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/rivo/uniseg"
)

const ellipsis = "…"

// Fit cuts text to a terminal's columns, between two characters as a reader sees them.
func Fit(text string, columns int) string {
	if isPlain(text) {
		return text[:min(len(text), max(columns, 0))]
	}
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
	return Fit(text, columns-1) + ellipsis
}

// Table writes rows of equal length, each cell on one line, in columns that line up on a terminal.
func Table(w io.Writer, rows [][]string) error {
	const gap = 2
	lines := make([]strings.Builder, len(rows))
	for column := range rows[0] {
		cells, width := make([]string, len(rows)), 0
		for i, row := range rows {
			cells[i] = Line(row[column])
			width = max(width, widthOf(cells[i]))
		}
		for i, cell := range cells {
			lines[i].WriteString(cell)
			if column < len(rows[0])-1 {
				lines[i].WriteString(strings.Repeat(" ", width-widthOf(cell)+gap))
			}
		}
	}
	buffered := bufio.NewWriter(w)
	for i := range lines {
		_, _ = buffered.WriteString(lines[i].String() + "\n") // Flush returns the error
	}
	return buffered.Flush()
}

func widthOf(text string) int {
	if plain := strings.TrimSuffix(text, ellipsis); isPlain(plain) {
		return utf8.RuneCountInString(text)
	}
	return uniseg.StringWidth(text)
}

// isPlain reports whether each byte takes one column, which spares a long table the search for characters.
func isPlain(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
}
