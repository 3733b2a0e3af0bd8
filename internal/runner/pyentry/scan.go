package pyentry

import (
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

const (
	maxSize   = 4 << 20
	maxTokens = 1_000_000
	// Python's own limit on brackets.
	maxDepth = 200
)

// line is a logical line: it goes on within brackets, and after a backslash.
type line struct {
	indent int
	tokens tokens
}

// scanner splits Python into tokens. After an error it is at the end of its text.
type scanner struct {
	rest  string
	line  int32
	count int
	err   error
}

var newlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// scan's error begins with the line.
func scan(source string) (lines []line, err error) {
	s := scanner{rest: newlines.Replace(source), line: 1}
	for s.rest != "" {
		indent := s.indent()
		if found := s.until('\n', 0); len(found) > 0 {
			lines = append(lines, line{indent, found})
		}
	}
	return lines, s.err
}

// expression returns nil for text that is not one line of Python.
func expression(text string) tokens {
	if lines, err := scan(text); err == nil && len(lines) == 1 {
		return lines[0].tokens
	}
	return nil
}

func (s *scanner) fail(line int32, problem errs.Text) {
	if s.err == nil {
		s.err = errs.Errorf("line %d: %v", line, problem)
	}
	s.rest = ""
}

func (s *scanner) take(n int) (text string) {
	n = min(n, len(s.rest))
	text, s.rest = s.rest[:n], s.rest[n:]
	s.line += int32(strings.Count(text, "\n"))
	return text
}

func (s *scanner) indent() (column int) {
	for _, char := range s.take(len(s.rest) - len(strings.TrimLeft(s.rest, " \t\f"))) {
		switch char {
		case '\t':
			column += 8 - column%8
		case '\f':
			column = 0
		default:
			column++
		}
	}
	return column
}

// until reads tokens up to a closing bracket, or at depth 0 a newline.
func (s *scanner) until(end byte, depth int) (found tokens) {
	start := s.line
	for s.rest != "" {
		switch char := s.rest[0]; {
		case char == end:
			s.take(1)
			return found
		case strings.IndexByte(" \t\f\n", char) >= 0:
			s.take(1)
		case strings.HasPrefix(s.rest, "\\\n"):
			s.take(2)
		case char == '#':
			s.comment()
		default:
			found = append(found, s.token(depth))
		}
	}
	if depth > 0 {
		s.fail(start, errs.Plain("a bracket is never closed"))
	}
	return found
}

func (s *scanner) comment() {
	text, _, _ := strings.Cut(s.rest, "\n")
	s.take(len(text))
}

var longMarks = []string{
	"**=", "//=", ">>=", "<<=", "**", "//", ">>", "<<", "->", ":=", "==", "!=", "<=", ">=",
	"+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "@=",
}

var stringPrefixes = []string{"", "r", "u", "b", "br", "rb", "f", "fr", "rf", "t", "tr", "rt"}

func isDigit(char byte) bool { return '0' <= char && char <= '9' }

func inName(char byte) bool {
	return char == '_' || char >= 0x80 || isDigit(char) || 'a' <= char|0x20 && char|0x20 <= 'z'
}

func (s *scanner) token(depth int) token {
	line, char := s.line, s.rest[0]
	if depth > maxDepth {
		s.fail(line, errs.Sprintf("brackets are more than %d deep", maxDepth))
		return token{}
	}
	if s.count++; s.count > maxTokens {
		s.fail(line, errs.Sprintf("the file has more than %d tokens", maxTokens))
		return token{}
	}
	if i := strings.IndexByte("([{", char); i >= 0 {
		bracket := s.take(1)
		return token{groupToken, line, bracket, s.until(")]}"[i], depth+1)}
	}
	if strings.IndexByte(")]}", char) >= 0 {
		s.fail(line, errs.Sprintf("%q closes nothing", char))
		return token{}
	}
	if isDigit(char) || char == '.' && len(s.rest) > 1 && isDigit(s.rest[1]) {
		return token{kind: numberToken, line: line, text: s.number()}
	}
	n := 0
	for n < len(s.rest) && inName(s.rest[n]) {
		n++
	}
	if n < len(s.rest) && (s.rest[n] == '"' || s.rest[n] == '\'') && slices.Contains(stringPrefixes, strings.ToLower(s.rest[:n])) {
		return s.quoted(strings.ToLower(s.take(n)), depth)
	}
	if n > 0 {
		return token{kind: nameToken, line: line, text: s.take(n)}
	}
	for _, mark := range longMarks {
		if strings.HasPrefix(s.rest, mark) {
			return token{kind: markToken, line: line, text: s.take(len(mark))}
		}
	}
	return token{kind: markToken, line: line, text: s.take(1)}
}

func (s *scanner) number() string {
	n := 1
	for ; n < len(s.rest); n++ {
		char := s.rest[n]
		inExponent := (char == '-' || char == '+') && s.rest[n-1]|0x20 == 'e' && s.rest[1]|0x20 != 'x'
		if !inName(char) && char != '.' && !inExponent {
			break
		}
	}
	return s.take(n)
}

func (s *scanner) quoted(prefix string, depth int) token {
	found := token{kind: opaqueToken, line: s.line}
	quote := s.rest[:1]
	if triple := strings.Repeat(quote, 3); strings.HasPrefix(s.rest, triple) {
		quote = triple
	}
	s.take(len(quote))
	formatted, from := strings.ContainsAny(prefix, "ft"), s.rest
	for !strings.HasPrefix(s.rest, quote) {
		switch {
		case s.rest == "" || s.rest[0] == '\n' && len(quote) == 1:
			s.fail(found.line, errs.Plain("a string is never closed"))
			return found
		case strings.HasPrefix(s.rest, `\{`):
			s.take(1)
		case s.rest[0] == '\\' || strings.HasPrefix(s.rest, "{{"):
			s.take(2)
		case formatted && s.rest[0] == '{':
			s.field(quote, depth+1)
		default:
			s.take(1)
		}
	}
	body, known := from[:len(from)-len(s.rest)], true
	s.take(len(quote))
	if !strings.Contains(prefix, "r") {
		body, known = unescape(body)
	}
	if known && !strings.ContainsAny(prefix, "bt") && (!formatted || !strings.ContainsAny(body, "{}")) {
		found.kind, found.text = stringToken, body
	}
	return found
}

// field skips a {…} of an f-string, which since Python 3.12 may hold the string's own quotes.
func (s *scanner) field(quote string, depth int) {
	if depth > maxDepth {
		s.fail(s.line, errs.Sprintf("brackets are more than %d deep", maxDepth))
	}
	s.take(1)
	for s.rest != "" && s.rest[0] != ':' && s.rest[0] != '}' {
		if s.rest[0] == '#' {
			s.comment()
		} else {
			s.token(depth)
		}
	}
	// The format is text, with fields of its own.
	for s.rest != "" && !strings.HasPrefix(s.rest, quote) {
		if s.rest[0] == '{' {
			s.field(quote, depth+1)
		} else if s.take(1) == "}" {
			return
		}
	}
}
