package e2e

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
)

func TestTheContextOfReserveOwnsTheSandboxButThatOfGetDoesNot(t *testing.T) {
	r := newRig(t)
	owning, endOwner := context.WithCancelCause(t.Context())
	defer endOwner(nil)
	sb, err := r.Reserve(owning, gpudev.Spec{})
	require.NoError(t, err)

	looking, endLook := context.WithCancel(t.Context())
	visitor := r.client(gpudev.Config{})
	_, errGet := visitor.Get(looking, sb.ID())
	_, errList := visitor.List(looking)
	endLook()
	require.NoError(t, errors.Join(errGet, errList, visitor.Close()))
	assert.Equal(t, "alive", r.exec(sb, "echo alive"))

	interrupted := errors.New("interrupted")
	endOwner(interrupted)
	r.awaitEnd(sb, gpudev.ErrCancelled)
	require.ErrorIs(t, sb.Err(), context.Canceled)
	require.ErrorIs(t, sb.Err(), interrupted)
	r.requireNothingLeft()
}

func TestADetachedSandboxOutlivesItsContextAndItsClient(t *testing.T) {
	t.Parallel()
	for name, detach := range map[string]func(*rig, *gpudev.Sandbox) error{
		"in the spec":       nil,
		"by its owner":      func(_ *rig, sb *gpudev.Sandbox) error { return sb.Detach() },
		"by another client": func(r *rig, sb *gpudev.Sandbox) error { return r.find(sb.ID()).Detach() },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			sb, err := r.Reserve(ctx, gpudev.Spec{Detach: detach == nil})
			require.NoError(t, err)
			if detach != nil {
				require.NoError(t, detach(r, sb))
			}
			cancel()
			require.NoError(t, r.Close())
			assert.Empty(t, r.reap())
			later := r.find(sb.ID())
			assert.True(t, later.Info().Detached)
			assert.Equal(t, "alive", r.exec(later, "echo alive"))
		})
	}
}

func TestASandboxThatIsToBeDetachedIsOwnedUntilReserveReturns(t *testing.T) {
	r := newRig(t)
	r.sellOut()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	wait := r.reserveInBackground(ctx, gpudev.Spec{Detach: true})
	r.awaitEvent(gpudev.EventStatus, "Queued")
	cancel()
	require.ErrorIs(t, wait(), context.Canceled)
	r.requireNothingLeft()
}

func TestAQueuedRequestCanBeDetached(t *testing.T) {
	r := newRig(t)
	r.sellOut()
	sb := r.reserve(gpudev.Spec{NoWait: true})
	require.NoError(t, sb.Detach())
	require.NoError(t, r.Close())
	require.NoError(t, r.cloud.SetCapacity("H100-SXM", 1))
	assert.Equal(t, "started", r.exec(r.find(sb.ID()), "echo started"))
}

func TestDetachSaysIfItCameTooLate(t *testing.T) {
	r := newRig(t)
	sb := r.reserve(gpudev.Spec{})
	require.NoError(t, sb.Cancel())
	require.ErrorIs(t, sb.Detach(), gpudev.ErrCancelled)
}
