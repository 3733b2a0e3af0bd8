package ignore

import (
	"strings"
	"unicode"
)

func isDoubleStar(segment string) bool {
	return len(segment) > 1 && strings.Trim(segment, "*") == ""
}

func hasWildcard(segment string) bool {
	for i := 0; i < len(segment); i++ {
		switch segment[i] {
		case '\\':
			i++
		case '*', '?', '[':
			return true
		}
	}
	return false
}

// splitSegments cuts at each slash, escaped or not, that is outside a [set].
func splitSegments(glob string) []string {
	var segments []string
	start := 0
	for i := 0; i < len(glob); i++ {
		switch {
		case glob[i] == '/':
			segments, start = append(segments, glob[start:i]), i+1
		case strings.HasPrefix(glob[i:], `\/`):
			segments, start = append(segments, glob[start:i]), i+2
			i++
		case glob[i] == '\\':
			i++
		case glob[i] == '[':
			width, _ := matchSet(glob[i:], 0)
			if width == 0 {
				return append(segments, glob[start:]) // it matches nothing
			}
			i += width - 1
		}
	}
	return append(segments, glob[start:])
}

// matchPath and matchName go back to the last star alone, so no pattern takes exponential time.
func matchPath(segments, names []string) bool {
	s, n, star, resume := 0, 0, -1, 0
	for n < len(names) {
		switch {
		case s < len(segments) && isDoubleStar(segments[s]):
			s++
			star, resume = s, n
		case s < len(segments) && matchName(segments[s], names[n]):
			s, n = s+1, n+1
		case star >= 0:
			resume++
			s, n = star, resume
		default:
			return false
		}
	}
	return s == len(segments)
}

// matchName works on bytes, as git does.
func matchName(glob, name string) bool {
	g, n, star, resume := 0, 0, -1, 0
	for n < len(name) {
		if g < len(glob) && glob[g] == '*' {
			g++
			star, resume = g, n
		} else if width := matchByte(glob[g:], name[n]); width > 0 {
			g, n = g+width, n+1
		} else if star >= 0 {
			resume++
			g, n = star, resume
		} else {
			return false
		}
	}
	return strings.Trim(glob[g:], "*") == ""
}

// matchByte returns the width of glob's first element if that matches c, and else 0.
func matchByte(glob string, c byte) int {
	switch {
	case glob == "":
		return 0
	case glob[0] == '[':
		if width, matches := matchSet(glob, c); matches {
			return width
		}
	case glob[0] == '\\':
		if len(glob) > 1 && glob[1] == c {
			return 2
		}
	case glob[0] == '?' || glob[0] == c:
		return 1
	}
	return 0
}

// matchSet reads a [set]. Its width is 0 if it is malformed.
func matchSet(glob string, c byte) (width int, matches bool) {
	i := 1
	negated := i < len(glob) && (glob[i] == '!' || glob[i] == '^')
	if negated {
		i++
	}
	literal := func() byte {
		if glob[i] == '\\' && i+1 < len(glob) {
			i++
		}
		i++
		return glob[i-1]
	}
	found := false
	for first := i; i < len(glob); {
		if glob[i] == ']' && i > first {
			return i + 1, found != negated
		}
		if rest, ok := strings.CutPrefix(glob[i:], "[:"); ok {
			if end := strings.IndexByte(rest, ']'); end > 0 && rest[end-1] == ':' {
				class, known := classes[rest[:end-1]]
				if !known {
					return 0, false
				}
				found = found || c <= unicode.MaxASCII && class(rune(c))
				i += len("[:") + end + 1
				continue
			}
		}
		low := literal()
		high := low
		if i+1 < len(glob) && glob[i] == '-' && glob[i+1] != ']' {
			i++
			high = literal()
		}
		found = found || c == low || low <= c && c <= high
	}
	return 0, false
}

var classes = map[string]func(rune) bool{
	"alnum":  func(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) },
	"alpha":  unicode.IsLetter,
	"blank":  func(r rune) bool { return r == ' ' || r == '\t' },
	"cntrl":  unicode.IsControl,
	"digit":  unicode.IsDigit,
	"graph":  func(r rune) bool { return r != ' ' && unicode.IsPrint(r) },
	"lower":  unicode.IsLower,
	"print":  unicode.IsPrint,
	"punct":  func(r rune) bool { return unicode.IsPunct(r) || unicode.IsSymbol(r) },
	"space":  unicode.IsSpace,
	"upper":  unicode.IsUpper,
	"xdigit": func(r rune) bool { return unicode.Is(unicode.ASCII_Hex_Digit, r) },
}
