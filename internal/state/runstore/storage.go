package runstore

import (
	"cmp"
	"path"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// Storage is the time for which a clone is charged. It is stored before the
// clone is made, and its JSON is part of the state format. The zero value is free.
type Storage struct {
	Hourly money.Micros `json:"hourly,omitzero"`
	Source string       `json:"source,omitempty"` // the disk that it is a clone of
	Since  time.Time    `json:"since,omitzero"`
	Until  time.Time    `json:"until,omitzero"` // zero while it is being charged
}

// InRateOf reports whether a machine pays for the clone, as one that has it or fills it does.
func (s Storage) InRateOf(entry journal.Entry) bool {
	return s.Hourly > 0 && entry.Disk != "" && path.Base(entry.Disk) != path.Base(s.Source)
}

// Cost leaves out the time that machines have paid for.
func (s Storage) Cost(now time.Time, paid time.Duration) money.Micros {
	if s.Hourly == 0 {
		return 0
	}
	return money.Rate{Hourly: s.Hourly, Step: time.Millisecond}.Cost(cmp.Or(s.Until, now).Sub(s.Since) - paid)
}

// Allowance is kept back from a limit, since no deadline ends a disk: an hour, for the wait for a machine and for its deletion.
func (s Storage) Allowance() money.Micros {
	if !s.Until.IsZero() {
		return 0
	}
	return s.Hourly
}

// End stops the charge, unless it has stopped.
func (s *Storage) End(now time.Time) {
	if s.Hourly > 0 && s.Until.IsZero() {
		s.Until = now
	}
}
