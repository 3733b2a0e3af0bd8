package pyentry

import (
	"slices"
	"strconv"
	"strings"
)

type tokenKind uint8

const (
	nameToken tokenKind = iota
	numberToken
	stringToken // text is its value
	opaqueToken // a string whose value is not known here, such as an f-string
	markToken
	groupToken // text is its opening bracket
)

// token is a word of Python, or a pair of brackets with all that is between them.
type token struct {
	kind  tokenKind
	line  int32
	text  string
	inner tokens
}

// is reports whether the token is that name, keyword or mark.
func (t token) is(text string) bool {
	return t.text == text && (t.kind == nameToken || t.kind == markToken)
}

func (t token) opens(bracket string) bool { return t.kind == groupToken && t.text == bracket }

type tokens []token

// at is safe past either end.
func (ts tokens) at(i int) token {
	if i < 0 || i >= len(ts) {
		return token{kind: markToken}
	}
	return ts[i]
}

// index finds a name or a mark outside brackets and outside the parameters of a lambda, or returns -1.
func (ts tokens) index(text string) int {
	lambdas := 0
	for i, t := range ts {
		switch {
		case t.is("lambda"):
			lambdas++
		case lambdas > 0 && t.is(":"):
			lambdas--
		case lambdas == 0 && t.is(text):
			return i
		}
	}
	return -1
}

func (ts tokens) cut(text string) (before, after tokens, found bool) {
	if i := ts.index(text); i >= 0 {
		return ts[:i], ts[i+1:], true
	}
	return ts, nil, false
}

// split leaves out an empty last part, as after a trailing comma.
func (ts tokens) split(text string) (parts []tokens) {
	for len(ts) > 0 {
		var part tokens
		part, ts, _ = ts.cut(text)
		parts = append(parts, part)
	}
	return parts
}

func (ts tokens) spell(words ...string) bool {
	return slices.EqualFunc(ts, words, func(t token, word string) bool { return t.text == word })
}

// unescape gives the value of a string that is not raw.
func unescape(body string) (string, bool) {
	var out strings.Builder
	for {
		before, after, found := strings.Cut(body, `\`)
		out.WriteString(before)
		switch {
		case !found:
			return out.String(), true
		case strings.HasPrefix(after, "\n"):
			body = after[1:]
		case strings.HasPrefix(after, `"`) || strings.HasPrefix(after, "'"):
			out.WriteString(after[:1])
			body = after[1:]
		default:
			char, _, rest, err := strconv.UnquoteChar(body[len(before):], 0)
			if err != nil {
				return "", false
			}
			out.WriteRune(char)
			body = rest
		}
	}
}
