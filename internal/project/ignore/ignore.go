// Package ignore matches paths against patterns in .gitignore syntax, as git does.
package ignore

import (
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/human"
)

// Rules are the patterns of one file. The last one that matches decides.
type Rules []pattern

type pattern struct {
	segments    []string
	anchored    bool // it matches the whole path rather than the last name
	negated     bool
	foldersOnly bool
}

// Parse reads an ignore file: UTF-8 or, with a byte order mark, UTF-16.
func Parse(file []byte) Rules {
	var rules Rules
	text := string(human.Decode(file))
	// Git reads a file with only CRs as one pattern, which would send all that it names.
	if !strings.Contains(text, "\n") && strings.Contains(strings.TrimRight(text, "\r"), "\r") {
		text = strings.ReplaceAll(text, "\r", "\n")
	}
	for line := range strings.Lines(text) {
		line = trimSpaces(strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r"))
		if line == "" || line[0] == '#' {
			continue
		}
		var p pattern
		line, p.negated = strings.CutPrefix(line, "!")
		line, p.foldersOnly = strings.CutSuffix(line, "/")
		p.anchored = strings.Contains(line, "/")
		p.segments = splitSegments(strings.TrimPrefix(line, "/"))
		if last := len(p.segments) - 1; p.anchored && isDoubleStar(p.segments[last]) {
			// "a/**" matches what is inside a, but not a itself.
			p.segments = append(p.segments, "*")
		}
		rules = append(rules, p)
	}
	return rules
}

// trimSpaces drops trailing spaces that no backslash protects.
func trimSpaces(line string) string {
	end := 0
	for i := 0; i < len(line); i++ {
		if line[i] == '\\' {
			i++
		} else if line[i] == ' ' {
			continue
		}
		end = min(i+1, len(line))
	}
	return line[:end]
}

// Match judges a slash-separated path, relative to the rules' folder. It does
// not judge the path's parents: a walk never enters an ignored folder.
func (r Rules) Match(path string, isFolder bool) (ignored, decided bool) {
	name := path[strings.LastIndexByte(path, '/')+1:]
	var names []string
	for _, p := range slices.Backward(r) {
		if p.foldersOnly && !isFolder || !matchName(p.segments[len(p.segments)-1], name) {
			continue
		}
		if p.anchored && names == nil {
			names = strings.Split(path, "/")
		}
		if !p.anchored || matchPath(p.segments, names) {
			return !p.negated, true
		}
	}
	return false, false
}

// Names returns globs, one of which matches the last name of every ignored path.
func (r Rules) Names() []string {
	var names []string
	for _, p := range r {
		if !p.negated {
			names = append(names, p.segments[len(p.segments)-1])
		}
	}
	return names
}
