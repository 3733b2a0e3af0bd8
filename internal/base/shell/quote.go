// Package shell builds POSIX shell text in which users' words stay words.
package shell

import "strings"

// Quote returns text as one literal word. A shell cannot hold a NUL byte, so
// callers refuse those first.
func Quote(text string) string {
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// Join quotes each word and puts spaces between them.
func Join(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = Quote(word)
	}
	return strings.Join(quoted, " ")
}

// Call returns an embedded script, compacted, with args as $1, $2 and so on.
func Call(script string, args ...string) string {
	return "set -- " + Join(args...) + "\n" + Compact(script)
}

// Compact drops indentation, blank lines and comment lines, since some
// providers limit a start-up script's size. The script must not hold a
// here-document or a string of several lines.
func Compact(script string) string {
	var out strings.Builder
	for line := range strings.Lines(script) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			out.WriteString(line + "\n")
		}
	}
	return out.String()
}

// Subshell keeps a script's variables to itself. Its failure ends the script that it is part of.
func Subshell(script string) string {
	if script == "" {
		return ""
	}
	// `( … ) || exit` would turn off its `set -e`.
	return "(\n" + script + "\n)\ngpudev_status=$?; [ $gpudev_status = 0 ] || exit $gpudev_status\n"
}
