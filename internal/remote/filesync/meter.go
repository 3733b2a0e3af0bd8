package filesync

import (
	"io"
	"sync"
	"time"
)

const reportEvery = 100 * time.Millisecond

// meter counts bytes for Options.Progress.
type meter struct {
	report func(done, total int64)

	mu          sync.Mutex
	done, total int64
	furthest    int64 // the most that any attempt had done
	reported    time.Time
}

func (m *meter) restart(done, total int64) {
	m.mu.Lock()
	m.done, m.total = done, total
	m.mu.Unlock()
	m.add(0)
}

func (m *meter) add(n int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.done += n
	m.furthest = max(m.furthest, m.done)
	if m.report != nil && m.total > 0 && time.Since(m.reported) >= reportEvery {
		m.reported = time.Now()
		m.report(m.done, m.total)
	}
}

// metered counts what is read, and keeps the reader's error apart from the writer's.
type metered struct {
	io.Reader
	meter *meter
	count int64
	err   error
}

func (r *metered) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.count += int64(n)
	r.meter.add(int64(n))
	r.err = err
	return n, err
}
