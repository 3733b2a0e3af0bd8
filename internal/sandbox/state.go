package sandbox

import (
	"cmp"
	"errors"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// State is what was last seen of a sandbox.
type State struct {
	Entry    journal.Entry
	Machine  provider.Machine
	Detached bool
}

// Status is final only once the machine has stopped: one that may still be billing keeps its live status.
func (s State) Status() provider.Status {
	if s.Entry.End == nil || !s.Entry.Released && !s.Machine.Status.Ended() {
		return cmp.Or(s.Machine.Status, provider.Pending)
	}
	switch cause := s.Entry.End.Failure; {
	case errors.Is(cause, errs.ErrExpired), errors.Is(cause, errs.ErrSpendLimit):
		return provider.Expired
	case errors.Is(cause, errs.ErrCancelled), errors.Is(cause, errs.ErrTimeout):
		return provider.Cancelled
	}
	return provider.Failed
}
