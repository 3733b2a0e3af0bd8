package main

import (
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// shellWords is a line of an env file as a shell splits it, less the word export.
type shellWords struct {
	words   []shellWord
	exports bool
	spaced  bool // a space stands between two of the words
	more    int  // how many of the following lines it took
}

type shellWord struct {
	name, value string // the name is all of a word that assigns nothing
	assigns     bool
	quoted      bool // the value starts with a quote
	innerQuote  bool // a quote opens later in it
}

var (
	betweenWords = regexp.MustCompile(`^(?:[\s\pZ\v\x85;]|&&)*`) // all that ends a word
	exportWord   = regexp.MustCompile(`^export[\s\pZ]`)
	assignedName = regexp.MustCompile(`^([A-Za-z_][A-Za-z0-9_]*)=`)
)

// splitShellLine returns the words so far beside an error.
func splitShellLine(line string, following []string) (s shellWords, err error) {
	for startsCommand := true; ; {
		gap := betweenWords.FindString(line)
		line = line[len(gap):]
		startsCommand = startsCommand || strings.ContainsAny(gap, ";&")
		switch {
		case line == "" || line[0] == '#':
			return s, nil
		case s.exports && line == `\` && s.more < len(following):
			line = following[s.more]
			s.more++
		case startsCommand && exportWord.MatchString(line):
			s.exports, startsCommand, line = true, false, line[len("export"):]
		default:
			startsCommand = false
			s.spaced = s.spaced || len(s.words) > 0 && strings.ContainsFunc(gap, unicode.IsSpace)
			if line, err = s.readWord(line, following); err != nil {
				return s, err
			}
		}
	}
}

func (s *shellWords) readWord(line string, following []string) (rest string, err error) {
	s.words = append(s.words, shellWord{})
	word := &s.words[len(s.words)-1]
	if parts := assignedName.FindStringSubmatch(line); parts != nil {
		word.name, word.assigns, line = parts[1], true, line[len(parts[0]):]
	}
	var text strings.Builder
	for start := true; line != ""; start = false {
		c, size := utf8.DecodeRuneInString(line)
		if unicode.IsSpace(c) || c == ';' || strings.HasPrefix(line, "&& ") {
			break
		}
		switch {
		case start && strings.ContainsRune(curlyQuotes, c):
			return "", errCurlyQuote
		case c == '"' || c == '\'':
			word.quoted, word.innerQuote = word.quoted || start && word.assigns, word.innerQuote || !start
			// An apostrophe in plain text must not take the lines below.
			var below []string
			if word.quoted && (s.exports || s.words[0].quoted) {
				below = following[s.more:]
			}
			quoted, after, more, err := parseQuoted(line, below)
			if err != nil {
				return "", err
			}
			text.WriteString(quoted)
			line = after
			s.more += more
		// Any other backslash stays, as in a Windows path.
		case c == '\\' && len(line) > 1 && strings.ContainsAny(line[1:2], ` ;'"`):
			text.WriteByte(line[1])
			line = line[2:]
		default:
			text.WriteString(line[:size])
			line = line[size:]
		}
	}
	if word.assigns {
		word.value = text.String()
	} else {
		word.name = text.String()
	}
	return line, nil
}
