package filesync

import (
	"path"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

const anyFolders = "**"

// pattern is Options.Select, name by name. Nil selects everything.
type pattern []patternPart

type patternPart struct{ literal, glob string }

func parsePattern(text string) pattern {
	var p pattern
	for name := range strings.SplitSeq(text, "/") {
		if name != "" && name != "." {
			p = append(p, patternPart{name, withCarets(name)})
		}
	}
	if len(p) > 0 && p[len(p)-1].literal == anyFolders {
		p = append(p, patternPart{"*", "*"}) // "a/**" is what a holds, and never a file named a
	}
	return p
}

// withCarets turns the shell's [!a] into the [^a] of path.Match.
func withCarets(name string) string {
	glob, inClass := []byte(name), false
	for i := 0; i < len(glob); i++ {
		switch {
		case glob[i] == '\\':
			i++
		case glob[i] == ']':
			inClass = false
		case glob[i] == '[' && !inClass:
			inClass = true
			if strings.HasPrefix(name[i:], "[!") {
				glob[i+1] = '^'
			}
		}
	}
	return string(glob)
}

// CheckPattern refuses what Options.Select cannot be.
func CheckPattern(pattern string) error {
	if len(pattern) > maxPath || depth(pattern) > maxDepth {
		return errs.Invalid("the pattern %.100q… is longer than %d bytes or deeper than %d folders", pattern, maxPath, maxDepth)
	}
	parts := parsePattern(pattern)
	if len(parts) == 0 || path.IsAbs(pattern) || strings.ContainsRune(pattern, 0) || slices.Contains(parts, patternPart{"..", ".."}) {
		return errs.Invalid("the pattern %q names nothing inside its folder", pattern)
	}
	for _, part := range parts {
		if _, err := path.Match(part.glob, ""); err != nil {
			return errs.Invalid("the pattern %q is malformed", pattern).Hint(`close each [, or write \[ for the character itself`)
		}
	}
	return nil
}

// Selects reports whether a path, or a folder above it, matches a pattern that CheckPattern accepts.
func Selects(pattern, path string) bool { return parsePattern(pattern).reach(path) >= matched }

// reach is how far a path gets in a pattern.
type reach uint8

const (
	missed     reach = iota
	onTheWay         // a folder here may hold a match, at a known depth
	aboveAny         // a folder here may hold a match at any depth
	matched          // and no folder above it is
	underMatch       // a folder above it is matched
)

// reach tracks every part that the next name could meet, so that ** needs no backtracking.
func (p pattern) reach(name string) reach {
	if len(p) == 0 {
		return underMatch
	}
	at, next := make([]bool, len(p)+1), make([]bool, len(p)+1)
	p.arrive(at, 0)
	for name := range strings.SplitSeq(name, "/") {
		if name == "" || name == "." {
			continue
		}
		if at[len(p)] {
			return underMatch
		}
		clear(next)
		for i, part := range p {
			switch {
			case !at[i]:
			case part.literal == anyFolders:
				p.arrive(next, i)
			case part.matches(name):
				p.arrive(next, i+1)
			}
		}
		at, next = next, at
	}
	if at[len(p)] {
		return matched
	}
	furthest := missed
	for i, part := range p {
		if at[i] && part.literal == anyFolders {
			return aboveAny
		} else if at[i] {
			furthest = onTheWay
		}
	}
	return furthest
}

// arrive marks a part, and those after it for as long as ** can stand for no folder.
func (p pattern) arrive(at []bool, i int) {
	for ; !at[i]; i++ {
		at[i] = true
		if i == len(p) || p[i].literal != anyFolders {
			return
		}
	}
}

func (p patternPart) matches(name string) bool {
	ok, _ := path.Match(p.glob, name)
	return ok || name == p.literal
}
