package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/human"
)

const maxTextFile = 1 << 20

var lineEnds = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n")

// readLines reads a small text file in UTF-8, or in UTF-16 with a byte order mark, and with any kind of line end.
func readLines(path string) ([]string, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, maxTextFile+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxTextFile {
		return nil, fmt.Errorf("%s is over 1 MiB; is it the right file?", path)
	}
	data = human.Decode(data)
	if bytes.ContainsRune(data, 0) {
		return nil, fmt.Errorf("%s is not text; save it as UTF-8", path)
	}
	const dosEndOfFile, byteOrderMark = "\x1a", "\ufeff"
	lines := strings.Split(lineEnds.Replace(strings.TrimSuffix(string(data), dosEndOfFile)), "\n")
	for i, line := range lines {
		lines[i] = strings.TrimLeft(line, byteOrderMark) // files that were joined have several
	}
	return lines, nil
}
