// Package ignore matches paths against patterns in .gitignore syntax, as git does.
package ignore

import (
	"runtime"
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
func Parse(file []byte) Rules { return parse(file, func(glob string) string { return glob }) }

// ParseOwn is Parse for patterns that git never reads. There "./data" is the top-level data; to git it matches nothing.
func ParseOwn(file []byte) Rules { return parse(file, anchorDot) }

// Lines is ParseOwn for patterns that were given one by one.
func Lines(lines []string) Rules { return ParseOwn([]byte(strings.Join(lines, "\n"))) }

// anchorDot reads a path as a shell completes it.
func anchorDot(glob string) string {
	if runtime.GOOS == "windows" && strings.HasPrefix(glob, `.\`) {
		glob = strings.ReplaceAll(glob, `\`, "/")
	}
	if strings.HasPrefix(glob, "./") {
		glob = glob[1:]
	}
	for strings.Contains(glob, "/./") || strings.Contains(glob, "//") {
		glob = strings.ReplaceAll(strings.ReplaceAll(glob, "/./", "/"), "//", "/")
	}
	return glob
}

func parse(file []byte, rewrite func(glob string) string) Rules {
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
		line, p.foldersOnly = strings.CutSuffix(rewrite(line), "/")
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

// Verdict is what rules say of a path.
type Verdict uint8

// The verdicts.
const (
	Undecided Verdict = iota
	Ignored
	Kept    // by a "!" line of stars alone, such as "!*/", which singles nothing out
	Covered // by a "!" line whose last name has a wildcard, such as "!data/**" or "!*.json"
	Named   // by any other "!" line
)

// Judge judges a slash-separated path, relative to the rules' folder. It does
// not judge the path's parents: a walk never enters an ignored folder.
func (r Rules) Judge(path string, isFolder bool) Verdict {
	name := path[strings.LastIndexByte(path, '/')+1:]
	var names []string
	for _, p := range slices.Backward(r) {
		if p.foldersOnly && !isFolder || !matchName(p.segments[len(p.segments)-1], name) {
			continue
		}
		if p.anchored && names == nil {
			names = strings.Split(path, "/")
		}
		switch {
		case p.anchored && !matchPath(p.segments, names):
		case !p.negated:
			return Ignored
		case strings.Trim(strings.Join(p.segments, ""), "*") == "":
			return Kept
		case hasWildcard(p.segments[len(p.segments)-1]):
			return Covered
		default:
			return Named
		}
	}
	return Undecided
}

// Match is Judge for callers to whom all "!" lines are alike.
func (r Rules) Match(path string, isFolder bool) (ignored, decided bool) {
	verdict := r.Judge(path, isFolder)
	return verdict == Ignored, verdict != Undecided
}

// IgnoreAll reports whether the only line is "*".
func (r Rules) IgnoreAll() bool {
	return len(r) == 1 && !r[0].negated && !r[0].foldersOnly && slices.Equal(r[0].segments, []string{"*"})
}

// Reaches reports whether a "!" line spells a path through the folder, as "!data/small.csv"
// does through data, and no later line ignores the folder.
func (r Rules) Reaches(folder string) bool {
	names := strings.Split(folder, "/")
	for i, p := range slices.Backward(r) {
		if p.negated && leadsThrough(p.segments, names) {
			return true
		}
		if r[i:i+1].Judge(folder, true) == Ignored {
			return false
		}
	}
	return false
}

func leadsThrough(segments, names []string) bool {
	for i, name := range names {
		switch {
		case i == len(segments)-1:
			return false
		case isDoubleStar(segments[i]):
			return i > 0
		case !matchName(segments[i], name):
			return false
		}
	}
	return true
}

// Folded returns rules that disregard case, for paths that have been through [Fold].
func (r Rules) Folded() Rules {
	folded := slices.Clone(r)
	for i, p := range r {
		folded[i].segments = make([]string, len(p.segments))
		for j, glob := range p.segments {
			folded[i].segments[j] = strings.ReplaceAll(Fold(glob), "[:upper:]", "[:lower:]")
		}
	}
	return folded
}

// Fold lowers ASCII letters alone, as git does.
func Fold(text string) string {
	var folded []byte
	for i := range len(text) {
		if c := text[i]; 'A' <= c && c <= 'Z' {
			if folded == nil {
				folded = []byte(text)
			}
			folded[i] = c + 'a' - 'A'
		}
	}
	if folded == nil {
		return text
	}
	return string(folded)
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
