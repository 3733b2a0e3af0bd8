package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2/unstable"
)

const maxTOMLDepth = 8

// tomlEntry is a key with its value, or the opening of a table.
type tomlEntry struct {
	key    []string // from the top of the file
	line   int
	kind   unstable.Kind
	values []tomlValue // one, or an array's
}

// tomlValue keeps a number as it is written, which a decoder would not.
type tomlValue struct {
	text string
	kind unstable.Kind
}

// lineError is a fault on one line of a file.
type lineError struct {
	line int
	error
}

func linef(line int, format string, args ...any) error {
	return lineError{line, fmt.Errorf(format, args...)}
}

func (e lineError) Error() string { return fmt.Sprintf("line %d: %v", e.line, e.error) }

type tomlReader struct {
	parser  unstable.Parser
	lines   []string
	starts  []int // each line's offset
	entries []tomlEntry
}

// parseTOML returns the entries in the file's order. No error of its holds a value.
func parseTOML(lines []string) ([]tomlEntry, error) {
	r := &tomlReader{lines: lines}
	var text []byte
	for _, line := range lines {
		r.starts = append(r.starts, len(text))
		text = append(append(text, line...), '\n')
	}
	r.parser.Reset(text)
	var table []string
	for r.parser.NextExpression() {
		node := r.parser.Expression()
		if node.Kind == unstable.KeyValue {
			if err := r.add(table, node); err != nil {
				return nil, err
			}
			continue
		}
		if err := r.add(nil, node); err != nil {
			return nil, err
		}
		table = r.entries[len(r.entries)-1].key
	}
	if fault, broken := errors.AsType[*unstable.ParserError](r.parser.Error()); broken {
		return nil, r.syntaxError(fault)
	}
	return r.entries, r.parser.Error()
}

func (r *tomlReader) lineAt(offset int) int {
	line, _ := slices.BinarySearch(r.starts, offset+1)
	return line
}

func (r *tomlReader) add(table []string, node *unstable.Node) error {
	entry := tomlEntry{key: slices.Clone(table), kind: unstable.Table}
	for parts := node.Key(); parts.Next(); {
		entry.key = append(entry.key, string(parts.Node().Data))
		entry.line = r.lineAt(int(parts.Node().Raw.Offset))
	}
	switch {
	case len(entry.key) > maxTOMLDepth:
		return linef(entry.line, "keys are nested more than %d deep", maxTOMLDepth)
	case node.Kind == unstable.ArrayTable:
		return linef(entry.line, "write a table's name in single brackets, as [env]")
	case node.Kind == unstable.Table:
		r.entries = append(r.entries, entry)
		return nil
	}

	value := node.Value()
	items := []*unstable.Node{value}
	if value.Kind == unstable.Array || value.Kind == unstable.InlineTable {
		items = nil
		for children := value.Children(); children.Next(); {
			items = append(items, children.Node())
		}
	}
	if value.Kind == unstable.InlineTable {
		r.entries = append(r.entries, entry)
		for _, item := range items {
			if err := r.add(entry.key, item); err != nil {
				return err
			}
		}
		return nil
	}
	for _, item := range items {
		switch text := string(item.Data); {
		case item.Kind == unstable.Array || item.Kind == unstable.InlineTable:
			return linef(entry.line, "a list may hold text, numbers, true and false only")
		case strings.ContainsRune(text, utf8.RuneError):
			return linef(entry.line, "the value is not UTF-8; save the file as UTF-8")
		default:
			entry.values = append(entry.values, tomlValue{text, item.Kind})
		}
	}
	entry.kind = value.Kind
	r.entries = append(r.entries, entry)
	return nil
}

func (r *tomlReader) syntaxError(fault *unstable.ParserError) error {
	// The highlight is a slice of the text, or nil at its end.
	line := r.lineAt(cap(r.parser.Data()) - cap(fault.Highlight))
	for line > 1 && strings.TrimSpace(r.lines[line-1]) == "" {
		line--
	}
	cause := " (" + fault.Message + ")"
	if strings.Contains(cause, "U+") || strings.Contains(cause, "keyword") { // these tell a character of the value
		cause = ""
	}
	hint := `write key = "value", with text in quotes`
	switch text := r.lines[line-1]; {
	case !utf8.ValidString(text):
		hint = "save the file as UTF-8"
	case strings.ContainsAny(text, curlyQuotes):
		hint = `use " in place of curly quotes`
	case strings.ContainsRune(text, '\u00a0'):
		hint = "use a plain space in place of the no-break space"
	case strings.Contains(text, `\`):
		hint = "put text that has a backslash in 'single quotes'"
	}
	return linef(line, "this is not TOML%s; %s", cause, hint)
}
