package main

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// envFile is a .env file as far as it has been read. Nothing in it is expanded.
type envFile struct {
	env map[string]string
	own func(name string) (string, bool) // the user's own variables
}

var errNoValue = errors.New("there is no =; write NAME=VALUE, and put a value of several lines in quotes")

func parseEnv(lines []string, own func(string) (string, bool)) (map[string]string, error) {
	file := envFile{map[string]string{}, own}
	for i := 0; i < len(lines); i++ {
		if line := strings.TrimSpace(lines[i]); line == "" || line[0] == '#' {
			continue
		}
		more, err := file.readLine(lines[i], lines[i+1:])
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
		i += more
	}
	return file.env, nil
}

// readLine also returns how many of the following lines it took.
func (f envFile) readLine(line string, following []string) (more int, err error) {
	shell, shellErr := splitShellLine(line, following)
	if len(shell.words) == 0 {
		return f.readAssignment(line, following)
	}
	first, later := shell.words[0], shell.words[1:]
	assigns := slices.ContainsFunc(later, func(w shellWord) bool { return w.assigns })
	assignsOnly := !slices.ContainsFunc(later, func(w shellWord) bool { return !w.assigns })
	namesOnly := !slices.ContainsFunc(later, func(w shellWord) bool { return w.name != first.name && !f.has(w.name) })
	switch {
	case !first.assigns && len(later) > 0 && strings.HasPrefix(later[0].name, "="): // NAME = VALUE, which no shell reads
	case shell.exports && assigns,
		shell.exports && shellErr == nil && namesOnly && (first.quoted || !first.innerQuote),
		first.quoted && assigns && assignsOnly:
		if shellErr != nil {
			return 0, shellErr
		}
		return shell.more, f.setAll(shell.words)
	// A value such as "host=db user=me" is itself a list of pairs.
	case first.assigns && assigns && assignsOnly && shell.spaced && !strings.Contains(first.value, "="):
		return 0, errors.New("this may be one variable or several; put the value in quotes, or export before several")
	}
	return f.readAssignment(line, following)
}

// lookup prefers what the file has set, as a shell's export does.
func (f envFile) lookup(name string) (string, bool) {
	if value, found := f.env[name]; found {
		return value, true
	}
	return f.own(name)
}

func (f envFile) has(name string) bool {
	_, found := f.lookup(name)
	return found
}

func (f envFile) setAll(words []shellWord) error {
	for i, word := range words {
		if !word.assigns {
			var found bool
			if word.value, found = f.lookup(word.name); !found {
				return fmt.Errorf("word %d is not NAME=VALUE, and names no variable that is set; put a value that has spaces in quotes", i+1)
			}
		}
		if err := f.set(word.name, word.value); err != nil {
			return err
		}
	}
	return nil
}

func (f envFile) set(name, value string) error {
	if strings.ContainsRune(value, utf8.RuneError) {
		return errors.New("the value is not UTF-8; save the file as UTF-8")
	}
	f.env[name] = value
	return nil
}

var exportPrefix = regexp.MustCompile(`^export[\s\pZ]+([^=\s\pZ])`)

// readAssignment takes the line for one variable, whose value may have spaces without quotes.
func (f envFile) readAssignment(line string, following []string) (more int, err error) {
	before, rest, found := strings.Cut(line, "=")
	name := trailingComment.ReplaceAllString(before, "")
	found = found && name == before
	name = exportPrefix.ReplaceAllString(strings.TrimSpace(name), "$1")
	if !found {
		value, found := f.own(name)
		if !found {
			return 0, errNoValue
		}
		return 0, f.set(name, value)
	}
	if !variableName.MatchString(name) {
		return 0, errors.New("the text before the = is no name; " + nameRule)
	}
	first, _ := utf8.DecodeRuneInString(strings.TrimSpace(rest))
	if strings.ContainsRune(curlyQuotes, first) {
		return 0, errCurlyQuote
	}
	if first != '"' && first != '\'' {
		return 0, f.set(name, strings.TrimSpace(trailingComment.ReplaceAllString(rest, "")))
	}
	value, rest, more, err := parseQuoted(rest[strings.IndexRune(rest, first):], following)
	if err != nil {
		return 0, err
	}
	if rest = strings.TrimSpace(strings.TrimPrefix(rest, ";")); rest != "" && rest[0] != '#' {
		return 0, errors.New(`text follows the closing quote; is a quote missing, or one inside not written as \"?`)
	}
	return more, f.set(name, value)
}

const curlyQuotes = "“”„‘’"

var errCurlyQuote = errors.New(`the value starts with a curly quote; use " or '`)

var (
	trailingComment = regexp.MustCompile(`[\s\pZ]#.*`)
	escapes         = map[byte]byte{'n': '\n', 'r': '\r', 't': '\t', '"': '"', '\\': '\\', '$': '$'}
)

// parseQuoted reads from an opening quote to the closing one, and returns what follows that on its line.
func parseQuoted(text string, following []string) (_, rest string, more int, _ error) {
	var value strings.Builder
	quote, line := text[0], text[1:]
	for {
		for i := 0; i < len(line); i++ {
			switch c := line[i]; {
			case c == quote:
				return value.String(), line[i+1:], more, nil
			case c == '\\' && quote == '"' && i+1 < len(line) && escapes[line[i+1]] != 0:
				i++
				value.WriteByte(escapes[line[i]])
			default:
				value.WriteByte(c)
			}
		}
		if more == len(following) {
			return "", "", 0, errors.New("the quote is never closed")
		}
		value.WriteByte('\n')
		line, more = following[more], more+1
	}
}
