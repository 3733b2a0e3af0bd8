package e2e

import (
	"context"
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/gpudev-go/gpudev"
)

func TestReadyMeansThatACommandHasRun(t *testing.T) {
	r := newRig(t)
	sshdStarts := time.Now().Add(3 * time.Second)
	r.on(callDial, func(context.Context) error {
		if time.Now().Before(sshdStarts) {
			return syscall.ECONNREFUSED
		}
		return nil
	})
	sb := r.reserve(gpudev.Spec{})
	assert.True(t, time.Now().After(sshdStarts))
	assert.Equal(t, "up", r.exec(sb, "echo up"))
}

func TestAnActiveMachineWithoutSSHTimesOutAndSaysWhy(t *testing.T) {
	r := newRig(t)
	r.fail(callDial, errors.New("port closed"))
	sb := r.reserve(gpudev.Spec{NoWait: true, ReadyTimeout: 8 * time.Second})
	r.awaitEnd(sb, gpudev.ErrTimeout)
	assert.Regexp(t, "it was active.*port closed", sb.Err().Error())
	r.requireNothingLeft()
}

func TestTheFirstUseAfterNoWaitWaits(t *testing.T) {
	r := newRig(t)
	r.sellOut()
	sb := r.reserve(gpudev.Spec{NoWait: true})
	assert.Equal(t, 1, sb.Info().QueuePosition)

	impatient, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	err := sb.WaitReady(impatient)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorContains(t, err, "it was queued")
	require.NoError(t, sb.Err(), "only the wait ends")

	var firstUses errgroup.Group
	for range 3 {
		firstUses.Go(func() error { return sb.Shell(t.Context(), "true").Run() })
	}
	require.NoError(t, r.cloud.SetCapacity("H100-SXM", 1))
	require.NoError(t, firstUses.Wait())
	require.NoError(t, r.Close())
	assert.Equal(t, 1, strings.Count(r.events.text(gpudev.EventReady), "Ready — 1× H100"))
}

func TestHistoryGivesTheStepsToAnyProcess(t *testing.T) {
	r := newRig(t)
	sb := r.reserve(gpudev.Spec{})
	steps, err := sb.History(t.Context())
	require.NoError(t, err)
	require.Len(t, steps, 2)
	assert.Equal(t, "Requesting 1× H100 on scripted at $1.00/h for up to 8h 0m", steps[0].Message)
	assert.Positive(t, steps[0].Took)
	assert.Equal(t, "Ready", steps[1].Message)

	seen := r.find(sb.ID())
	complete := func() bool {
		steps, err := seen.History(t.Context())
		return err == nil && len(steps) == 2
	}
	r.await("the history", complete)
	require.NoError(t, seen.Cancel())
	assert.True(t, complete(), "after the end")
}
