package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/limits"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// worthWaitingFor is the least lifetime that Spec.WaitForMoney takes while others hold the rest.
const worthWaitingFor = time.Hour

// Admission is a request for one machine, before the state folder's limits.
type Admission struct {
	Entry journal.Entry // as its own limits have it
	Spec  Spec
	// FirstOfTwo leaves room for another like it, without which it is of no use.
	FirstOfTwo bool
}

// mustWait says that other machines have what a request needs.
type mustWait struct {
	Admission
	reason string
}

func (w *mustWait) Error() string { return w.reason }

// MustWait reports whether an error of Decide is no refusal.
func MustWait(err error) bool { return errors.As(err, new(*mustWait)) }

// Decide returns the entry that the limits grant.
func (a Admission) Decide(status limits.Status) (journal.Entry, error) {
	e, gpus := a.Entry, a.Entry.GPUCount
	needed := min(e.Duration, cmp.Or(a.Spec.HoldFor, e.Duration))
	if isHeld(e, status) {
		e.Hold.Step = a.Spec.HoldFor
		e = status.GrantNew(e, a.lifetime(status, needed))
		e.Hold.Short = e.Duration < needed
	}
	if a.FirstOfTwo {
		gpus *= 2
	}
	switch {
	case e.Hold.Short && a.Spec.WaitForMoney && status.Day.Held > 0 && e.Duration < min(needed, worthWaitingFor):
		return e, &mustWait{a, "money that other work holds: " + status.Describe()}
	case e.Hold.Short && e.Duration < MinLifetime:
		return e, status.Refuse(fmt.Sprintf("%s at %v/h", catalog.Describe(e.GPU, e.GPUCount), e.Rate.Hourly))
	case status.GPULimit == 0 || gpus == 0:
	case e.GPUCount > status.GPULimit:
		return e, tooManyGPUs(e.GPU, e.GPUCount, status.GPULimit)
	case gpus > status.GPULimit:
		return e, errs.Invalid("copying the disk takes %d GPUs at once, more than the limit of %d", gpus, status.GPULimit).Hint("raise the limit with {Client.SetLimits}")
	case status.GPUs+gpus > status.GPULimit:
		return e, &mustWait{a, fmt.Sprintf("%s: the limit is %d, with %d in use", human.Count(gpus, "GPU"), status.GPULimit, status.GPUs)}
	}
	return e, nil
}

// lifetime is what it asks the limits for.
func (a Admission) lifetime(status limits.Status, needed time.Duration) time.Duration {
	switch e := a.Entry; {
	case a.FirstOfTwo:
		return min(needed, status.Share(e.Rate, 2))
	case a.Spec.Peers > 0:
		return min(e.Duration, max(needed, status.Unheld().Share(e.Rate, a.Spec.Peers)))
	}
	return needed
}
