package state

import (
	"io/fs"
	"os"
	"sync"
	"time"
)

const (
	// settleTime is more than any file system's clock takes to tick. Until a file is that old, another could have its stamp.
	settleTime = 3 * time.Second
	// memoTime is how long a Memo keeps, at least, what nobody asks for.
	memoTime = 5 * time.Minute
)

// Memo spares a process that lists the same files again and again their parsing. It looks at the
// file on each call, so it is right whatever other processes do. Its zero value is ready.
type Memo[T any] struct {
	mu            sync.Mutex
	recent, older map[string]remembered[T]
	since         time.Time // of recent
}

type remembered[T any] struct {
	file  fs.FileInfo
	value T
}

// Read returns what read makes of a file, or made of it when it was the same. Callers share that value.
func (m *Memo[T]) Read(path string, read func() (T, error)) (T, error) {
	now := time.Now()
	file, err := os.Stat(path)
	if err != nil {
		return read()
	}
	was, found := m.get(path, now)
	if found && file.Size() == was.file.Size() && file.ModTime().Equal(was.file.ModTime()) && file.Mode() == was.file.Mode() && os.SameFile(file, was.file) {
		return was.value, nil
	}
	value, err := read()
	if err == nil && now.Sub(file.ModTime()) > settleTime {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.recent[path] = remembered[T]{file, value}
	}
	return value, err
}

func (m *Memo[T]) get(path string, now time.Time) (_ remembered[T], found bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.recent == nil || now.Sub(m.since) > memoTime {
		m.recent, m.older, m.since = map[string]remembered[T]{}, m.recent, now
	}
	if was, found := m.recent[path]; found {
		return was, true
	}
	was, found := m.older[path]
	if found {
		m.recent[path] = was
	}
	return was, found
}
