package artifact

import "sync"

// Progress hears how many bytes of the total are in place, whether or not they had to move. Its calls do not overlap.
type Progress = func(done, total int64)

type meter struct {
	mu          sync.Mutex
	done, total int64
	report      Progress
}

func newMeter(contents Contents, report Progress) *meter {
	_, total := contents.Totals()
	return &meter{total: total, report: report}
}

func (m *meter) add(bytes int64) {
	if m.report == nil || bytes == 0 {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.done += bytes
	m.report(m.done, m.total)
}
