package osdc

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/wait"
)

// Pace holds the server's time limits, which a stand-in shortens.
type Pace struct {
	// Delivery is how long a reserve may stay in the queue, redeliveries included.
	Delivery time.Duration
	// Allocation is how long one Lambda invocation can run.
	Allocation time.Duration
	// Answer is the wait for the effect of a message.
	Answer time.Duration
	// RestTimeout is how long a new request may take to come to rest before it is cancelled regardless.
	RestTimeout time.Duration
	// Settle covers the gap between the server's reading a status and writing another.
	Settle time.Duration
	// Silence is how long a spot pod must be silent behind a working tunnel to count as lost.
	Silence time.Duration
	// Snapshot is how long after "cancelled" a disk's backup may take to begin.
	Snapshot time.Duration
	// Backup is the age from which a disk's backup is taken to be complete.
	Backup time.Duration
	// PodPoll is the longest pause between a pod's reads of its own deadline.
	PodPoll time.Duration
	// Handover is how long after its deadline a pod is left to stop its work and cancel itself.
	Handover time.Duration
	// ExpiryLag is the expiry job's grace, its period, and a minute for its work.
	ExpiryLag time.Duration
	// ReadyPoll is the pause between two reads of a ready reservation.
	ReadyPoll time.Duration
}

// LivePace suits a real deployment.
var LivePace = Pace{
	Delivery:    time.Hour,
	Allocation:  16 * time.Minute,
	Answer:      time.Minute,
	RestTimeout: 5 * time.Second,
	Settle:      2 * time.Second,
	Silence:     10 * time.Second,
	Snapshot:    time.Minute,
	Backup:      24 * time.Hour,
	PodPoll:     time.Minute,
	Handover:    time.Minute,
	ExpiryLag:   4 * time.Minute,
	ReadyPoll:   15 * time.Second,
}

// waitPoll leaves a third of 0.3 s for the read itself during the first minute.
func waitPoll(age time.Duration) time.Duration {
	switch {
	case age < time.Minute:
		return 200 * time.Millisecond
	case age < 5*time.Minute:
		return time.Second
	}
	return 3 * time.Second
}

func backoff(attempt int) time.Duration {
	limit := 50 * time.Millisecond << min(attempt, 6)
	return limit/2 + rand.N(limit/2)
}

func sleep(ctx context.Context, d time.Duration) error {
	wait.Sleep(ctx, d, nil)
	return context.Cause(ctx)
}

var errNoAnswer = errors.New("OSDC has not answered")

// await polls until seen says yes. An error ends the wait only beside a yes:
// otherwise it is a failed read, and is reported if the limit passes.
func await(ctx context.Context, limit time.Duration, seen func() (bool, error)) error {
	for start := time.Now(); ; {
		done, err := seen()
		if done {
			return err
		}
		if time.Since(start) > limit {
			return errors.Join(errNoAnswer, err)
		}
		if err := sleep(ctx, waitPoll(time.Since(start))); err != nil {
			return err
		}
	}
}
