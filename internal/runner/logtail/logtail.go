// Package logtail reads a run's growing stdout and stderr, in the order in which they were written.
package logtail

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"strconv"
)

// Offset is a place in a log: a count of bytes for each stream.
type Offset struct{ Stdout, Stderr int64 }

// Attempt is the part of a log that one job wrote.
type Attempt struct {
	// Order is the path of a copy of the job's order file, which may be behind or ahead of
	// the streams. Without one, the attempt's stdout comes before its stderr.
	Order string
	Start Offset // where its output begins
}

// Log is a run's output. Any of its files may be missing.
type Log struct {
	Stdout, Stderr string // paths
	Attempts       []Attempt
}

func (l Log) size() Offset { return Offset{Size(l.Stdout), Size(l.Stderr)} }

// part returns attempt number n and its end, within size. Number 0 is what lies before the first.
func (l Log) part(n int, size Offset) (attempt Attempt, end Offset) {
	if n > 0 {
		attempt = l.Attempts[n-1]
	}
	if n == len(l.Attempts) {
		return attempt, size
	}
	next := l.Attempts[n].Start
	return attempt, Offset{min(next.Stdout, size.Stdout), min(next.Stderr, size.Stderr)}
}

type stream int

const (
	stdout stream = iota
	stderr
)

func (s stream) other() stream { return 1 - s }

func (o *Offset) of(s stream) *int64 {
	if s == stdout {
		return &o.Stdout
	}
	return &o.Stderr
}

// maxTurnLine is longer than any valid line of an order file.
const maxTurnLine = 32

// turn reads a line of the order file, "out <size>" or "err <size>": that stream
// gave way to the other at this size. The first turn is stdout's.
func (a Attempt) turn(line []byte) (s stream, end int64, ok bool) {
	name, digits, _ := bytes.Cut(bytes.TrimSuffix(line, []byte("\n")), []byte(" "))
	switch string(name) {
	case "out":
		s = stdout
	case "err":
		s = stderr
	default:
		return 0, 0, false
	}
	size, err := strconv.ParseUint(string(digits), 10, 62)
	return s, *a.Start.of(s) + int64(size), err == nil
}

// lazyFile is opened by its first read. One that is missing is empty.
type lazyFile struct {
	path string
	file *os.File
}

func (f *lazyFile) ReadAt(data []byte, offset int64) (int, error) {
	if f.file == nil {
		file, err := os.Open(f.path)
		if errors.Is(err, fs.ErrNotExist) {
			return 0, io.EOF
		} else if err != nil {
			return 0, err
		}
		f.file = file
	}
	return f.file.ReadAt(data, offset)
}

func (f *lazyFile) close() {
	if f.file != nil {
		_ = f.file.Close() // it was only read
	}
}

// Size is a file's length, and 0 for one that is not there.
func Size(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}
