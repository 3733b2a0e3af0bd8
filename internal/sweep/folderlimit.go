package sweep

import (
	"errors"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// meetFolderLimit starts no more trials if a limit for the day or the month is what ended one. Those under way go on with what they hold.
func (s *sweep) meetFolderLimit(t *trial, cause error) {
	// What an earlier call has left may have met yesterday's.
	if s.halt == nil && !t.leftOver && errors.Is(cause, errs.ErrFolderLimit) {
		s.halt = errs.About(t.Name+" met a limit", cause)
	}
}

// withdrawUnstarted keeps waiting trials from using up, on a boot, what the trials that were stopped have left.
func (s *sweep) withdrawUnstarted() {
	if !errors.Is(s.halt, errs.ErrFolderLimit) {
		return
	}
	for _, t := range s.launched {
		if !t.withdrawn && t.run != nil && t.state == running && len(t.run.Record().Attempts) == 0 {
			t.withdrawn = t.run.RequestStop() == nil
		}
	}
}

// peers is how many trials may be under way at once, from now on.
func (s *sweep) peers() int { return max(min(s.settings.Parallel, len(s.launched)+s.toCome()), 1) }
