package filesync

import (
	"path"
	"slices"
	"strings"
	"unicode"
)

// IsLog reports whether a file's name says that it is appended to, rather than saved.
func IsLog(path string) bool {
	_, name := split(strings.ToLower(path))
	return isLogName(name)
}

func isLogName(name string) bool {
	if strings.Contains(name, "tfevents") {
		return true
	}
	switch path.Ext(name) {
	case ".log", ".out", ".err", ".jsonl", ".ndjson", ".csv", ".tsv", ".wandb", ".stdout", ".stderr":
		return true
	case "", ".txt":
		words := strings.FieldsFunc(name, func(r rune) bool { return !unicode.IsLetter(r) })
		return slices.ContainsFunc(words, func(word string) bool {
			return word == "log" || word == "logs" || word == "stdout" || word == "stderr"
		})
	}
	return false
}
