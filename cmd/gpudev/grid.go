package main

import (
	"errors"
	"regexp"
	"strings"
)

var gridName = regexp.MustCompile(`^[A-Za-z_][\w.-]*$`)

const gridNameRule = "a name has letters, digits, _, . and -, and starts with a letter or _"

// parseAxes reads the values of --grid.
func parseAxes(entries []string) (map[string][]string, error) {
	axes := map[string][]string{}
	for _, entry := range entries {
		name, text, _ := strings.Cut(entry, "=")
		name = strings.TrimSpace(name)
		values, err := splitValues(text)
		switch {
		case !gridName.MatchString(name):
			return nil, usagef("--grid %.80q is not NAME=A,B,C; %s", entry, gridNameRule)
		case axes[name] != nil:
			return nil, usagef("--grid has %s twice; give all its values at once, as %[1]s=A,B", name)
		case err != nil:
			return nil, usagef(`--grid %.80q has %w; write %s=A,B, with "double quotes" around a value that has a comma, a quote or a lone bracket`, entry, err, name)
		}
		if err := checkMeaning(name, values); err != nil {
			return nil, usagef("--grid %.80q %w", entry, err)
		}
		for _, value := range values {
			axes[name] = append(axes[name], value.text)
		}
	}
	return axes, nil
}

type gridValue struct {
	text   string
	quoted bool
}

var (
	errBrokenValue = errors.New("an empty or broken value")
	errOpenBracket = errors.New("a bracket that is not closed")

	quotedValue = regexp.MustCompile(`^"((?:[^"]|"")+)"`)
)

// splitValues reads CSV, in which brackets also keep a value together. A line's end counts as a comma.
func splitValues(text string) (values []gridValue, err error) {
	for text = strings.TrimSpace(text); ; text = strings.TrimSpace(text[1:]) {
		var value gridValue
		if match := quotedValue.FindStringSubmatch(text); match != nil {
			value = gridValue{strings.ReplaceAll(match[1], `""`, `"`), true}
			text = strings.TrimLeft(text[len(match[0]):], " \t\r")
		} else {
			end, err := bareValueEnd(text)
			if err != nil {
				return nil, err
			}
			value.text, text = strings.TrimSpace(text[:end]), text[end:]
		}
		if value.text == "" || text != "" && text[0] != ',' && text[0] != '\n' {
			return nil, errBrokenValue
		}
		if values = append(values, value); text == "" {
			return values, nil
		}
	}
}

const openers, closers = "([{", ")]}"

// bareValueEnd finds the first comma outside brackets. Within them, quotes are those of JSON.
func bareValueEnd(text string) (int, error) {
	var awaited []byte
	inString := false
	for i := 0; i < len(text); i++ {
		switch c, kind := text[i], strings.IndexByte(openers, text[i]); {
		case inString && c == '\\':
			i++
		case c == '"' && len(awaited) == 0:
			return 0, errBrokenValue
		case c == '"':
			inString = !inString
		case inString:
		case kind >= 0:
			awaited = append(awaited, closers[kind])
		case len(awaited) > 0 && c == awaited[len(awaited)-1]:
			awaited = awaited[:len(awaited)-1]
		case len(awaited) == 0 && (c == ',' || c == '\n'):
			return i, nil
		}
	}
	// Where no comma is in doubt, a lone bracket is only text.
	if len(awaited) > 0 && strings.ContainsAny(text, ",\n") {
		return 0, errOpenBracket
	}
	return len(text), nil
}
