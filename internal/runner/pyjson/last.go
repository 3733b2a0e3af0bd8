package pyjson

import (
	"bytes"
	"iter"
	"os"
)

const lastSize = 8 << 10

// LastLines yields some of the objects that ReadMetrics would end with, the latest first. It reads only
// the file's end, and stops at a line that is not one whole object, since that may enclose those before.
func LastLines(path string) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		text := bytes.TrimRight(endOf(path), spaces)
		for cut := bytes.LastIndexByte(text, '\n'); cut >= 0; cut = bytes.LastIndexByte(text, '\n') {
			line := bytes.TrimRight(text[cut+1:], spaces)
			if !bytes.HasPrefix(line, []byte("{")) {
				return
			}
			var s scanner
			if object, _ := balanced(line); len(object) != len(line) || !s.parse(object) || !yield(s.compact.Bytes()) {
				return
			}
			text = text[:cut]
		}
	}
}

// endOf returns nothing for a file that cannot be read, or may be in UTF-16.
func endOf(path string) []byte {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }() // it was only read
	info, err := file.Stat()
	if err != nil || hasMark(file) {
		return nil
	}
	end := make([]byte, min(info.Size(), lastSize))
	if _, err := file.ReadAt(end, info.Size()-int64(len(end))); err != nil {
		return nil
	}
	return end
}
