package gpudev

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/human"
)

// capacityLine is where a sweep's trials wait for a provider that has no queue of its own.
type capacityLine struct {
	waiting atomic.Int32
	head    chan struct{} // has room for the one that is asking
}

// awaitMachine waits for capacity where giving up would be wrong: machines are
// taken back just when they are scarce, and a sweep's other trials may hold all there are.
func (d *runDriver) awaitMachine(ctx context.Context) error {
	reserve := func() error { return d.reserve(ctx) }
	line := d.how.line
	if line == nil {
		if d.state.Restarts == 0 {
			return reserve()
		}
		return d.waitOut(ctx, ErrNoCapacity, reserve)
	}
	// Trials ask all at once until one has to wait, and from then on in turn, so that none starves.
	if line.waiting.Load() == 0 {
		if err := reserve(); !errors.Is(err, ErrNoCapacity) {
			return err
		}
	}
	line.waiting.Add(1)
	defer line.waiting.Add(-1)
	select {
	case line.head <- struct{}{}:
		defer func() { <-line.head }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	return d.waitOut(ctx, ErrNoCapacity, reserve)
}

// waitOut repeats a step while it meets the obstacle, for up to Spec.ReadyTimeout.
func (d *runDriver) waitOut(ctx context.Context, obstacle error, step func() error) error {
	patience := cmp.Or(d.state.Plan.Machine.ReadyTimeout, defaultReadyTimeout)
	for start, told := time.Now(), false; ; told = true {
		err := step()
		if !errors.Is(err, obstacle) || time.Since(start) > patience {
			return err
		}
		if !told {
			d.emit(EventNotice, fmt.Sprintf("%s waits for up to %s for a machine: %v", d.title(), human.Duration(patience), err))
		}
		if !pause(ctx, time.Second+backoff(start, 30*time.Second), nil) {
			return err
		}
	}
}
