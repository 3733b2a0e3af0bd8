// Package logtail copies growing log files to their readers.
package logtail

import (
	"errors"
	"io"
	"io/fs"
	"os"
)

// Tail remembers how much of a file it has copied.
type Tail struct {
	Path string
	To   io.Writer // nil: nothing is copied

	offset int64
	err    error
}

// Copy writes what the file has gained. After a failure it only repeats the error.
func (t *Tail) Copy() error {
	if t.To == nil || t.err != nil {
		return t.err
	}
	file, err := os.Open(t.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if t.err = err; err != nil {
		return err
	}
	// Bounded, so that a busy log cannot keep the other one waiting.
	n, err := io.Copy(t.To, io.NewSectionReader(file, t.offset, Size(t.Path)-t.offset))
	t.offset, t.err = t.offset+n, errors.Join(err, file.Close())
	return t.err
}

// Size is a file's length, and 0 for one that is not there.
func Size(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}
