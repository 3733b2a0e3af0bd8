package curve

import (
	"errors"
	"hash/maphash"
	"io"
	"io/fs"
	"os"

	"github.com/gpudev-go/gpudev/internal/runner/pyjson"
)

// source is one kind of a run's metrics, which has a file for each attempt.
type source struct {
	table
	files []place
}

// place is how far a file has been read.
type place struct {
	info fs.FileInfo // nil if it was not there
	next int64       // negative if the reading cannot go on
	mark uint64      // a hash of the bytes before next, since a new file can have an old one's number
}

var errRewritten = errors.New("the file has been rewritten")

// update reads what the files have gained.
func (s *source) update(path func(attempt int) string, attempts int) (changed bool, _ error) {
	changed, err := s.readOn(path, attempts)
	if errors.Is(err, errRewritten) {
		*s, changed = source{}, true
		_, err = s.readOn(path, attempts)
	}
	return changed, err
}

func (s *source) readOn(path func(attempt int) string, attempts int) (changed bool, _ error) {
	if attempts < len(s.files) {
		return false, errRewritten
	}
	s.files = append(s.files, make([]place, attempts-len(s.files))...)
	for i, was := range s.files {
		info, err := os.Stat(path(i + 1))
		switch absent := errors.Is(err, fs.ErrNotExist); {
		case absent && was.info == nil:
			continue
		case absent:
			return false, errRewritten
		case err != nil:
			return false, err
		case was.info == nil:
		case !os.SameFile(info, was.info):
			return false, errRewritten
		case info.Size() == was.info.Size() && info.ModTime().Equal(was.info.ModTime()):
			continue
		case info.Size() <= was.info.Size(), was.next < 0:
			return false, errRewritten
		}
		for _, later := range s.files[i+1:] {
			if later.info != nil {
				return false, errRewritten
			}
		}
		if s.files[i], err = s.read(path(i+1), i+1, was, info); err != nil {
			return false, err
		}
		changed = true
	}
	return changed, nil
}

func (s *source) read(path string, attempt int, was place, info fs.FileInfo) (place, error) {
	file, err := os.Open(path)
	if err != nil {
		return place{}, err
	}
	defer func() { _ = file.Close() }() // it was only read
	if markOf(file, was.next) != was.mark {
		return place{}, errRewritten
	}
	var l line
	quick := func(text []byte) (size int) {
		if size = l.parse(text); size > 0 {
			s.add(&l, attempt)
		}
		return size
	}
	next, err := pyjson.ScanPart(file, was.next, info.Size(), quick, func(object []byte) {
		if quick(object) == 0 {
			l.parseAny(object)
			s.add(&l, attempt)
		}
	})
	return place{info, next, markOf(file, next)}, err
}

func markOf(file io.ReaderAt, end int64) uint64 {
	if end <= 0 {
		return 0
	}
	last := make([]byte, min(end, 256))
	size, _ := file.ReadAt(last, end-int64(len(last))) // a failure gives another mark
	return maphash.Bytes(seed, last[:size])
}
