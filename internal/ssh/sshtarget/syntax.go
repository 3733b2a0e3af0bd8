package sshtarget

import (
	"errors"
	"os"
	"runtime"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

// splitKeyword gives no keyword for a blank line or a comment.
func splitKeyword(line string) (keyword, rest string) {
	line = strings.Trim(line, " \t\r\f")
	if line == "" || line[0] == '#' {
		return "", ""
	}
	if end := strings.IndexAny(line, " \t="); end >= 0 {
		line, rest = line[:end], strings.TrimLeft(line[end:], " \t")
	}
	return strings.ToLower(strings.Trim(line, `"`)), strings.TrimLeft(strings.TrimPrefix(rest, "="), " \t")
}

func splitWords(text string) ([]string, error) {
	var words []string
	var word strings.Builder
	var quote byte
	begun := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && i+1 < len(text) && escapable(text[i+1], quote != 0):
			i++
			word.WriteByte(text[i])
		case quote != 0 && c == quote:
			quote = 0
		case quote == 0 && (c == '"' || c == '\''):
			quote = c
		case quote == 0 && c == '#' && !begun:
			return words, nil
		case quote == 0 && (c == ' ' || c == '\t'):
			if begun {
				words = append(words, word.String())
			}
			word.Reset()
			begun = false
			continue
		default:
			word.WriteByte(c)
		}
		begun = true
	}
	if quote != 0 {
		return nil, errors.New("a quote is not closed")
	}
	if begun {
		words = append(words, word.String())
	}
	return words, nil
}

// escapable leaves `\\` alone on Windows, where it starts the name of a pipe or a share.
func escapable(c byte, quoted bool) bool {
	return c == '"' || c == '\'' || c == ' ' && !quoted || c == '\\' && runtime.GOOS != "windows"
}

// readText reads a file as editors save it, with or without a BOM and CRLF.
func readText(path string, limit int64) (string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	if info.Size() > limit {
		return "", errs.Errorf("%s is over %d MiB", path, limit>>20)
	}
	if !info.Mode().IsRegular() { // such as /dev/null
		return "", nil
	}
	data, err := os.ReadFile(path)
	// No UTF-8 text starts so. ssh cannot read such a file, and a host key added to it would never be found.
	if len(data) > 0 && data[0] >= 0xfe {
		return "", errs.Errorf("%s is saved as UTF-16", path).Hint("save it as UTF-8")
	}
	return strings.ReplaceAll(string(human.Decode(data)), "\r\n", "\n"), err
}
