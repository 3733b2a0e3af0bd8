package human

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

var (
	formulaStart = regexp.MustCompile(`^(\s*[=+\-@＝＋－＠]|[\t\r\n])`)
	plainNumber  = regexp.MustCompile(`^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$`)
)

// CSVCell spells out what a terminal would obey, as in \x1b, and puts an apostrophe before what a spreadsheet would run.
func CSVCell(cell string) string {
	var text strings.Builder
	if formulaStart.MatchString(cell) && !plainNumber.MatchString(cell) {
		text.WriteByte('\'')
	}
	for cell != "" {
		r, size := utf8.DecodeRuneInString(cell)
		character := cell[:size]
		layout := r == '\n' || r == '\t' || strings.HasPrefix(cell, "\r\n")
		if unicode.IsControl(r) && !layout || !utf8.ValidString(character) {
			character = strings.Trim(strconv.Quote(character), `"`)
		}
		text.WriteString(character)
		cell = cell[size:]
	}
	return text.String()
}
