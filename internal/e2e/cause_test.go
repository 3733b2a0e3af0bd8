package e2e

import (
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider"
)

// cancelsWhatItLost is like OSDC's driver: once lost is set it calls its machine cancelled, and only a note says why.
func cancelsWhatItLost(t *testing.T, lost *atomic.Bool) *script {
	return &script{
		machine: func(m *provider.Machine) {
			if lost.Load() {
				m.Status = provider.Cancelled
			}
		},
		read: func(ref provider.Ref, m *provider.Machine) {
			if ref.Notes["lost"] != "" {
				m.Cause = gpudev.ErrPreempted
			} else if m.Status == provider.Cancelled {
				assert.NoError(t, ref.Save(provider.Notes{"lost": "yes"}))
			}
		},
	}
}

func TestACauseThatIsNotedDuringAReadCounts(t *testing.T) {
	var lost atomic.Bool
	r := newRig(t, cancelsWhatItLost(t, &lost))
	sb := r.reserve(gpudev.Spec{})
	lost.Store(true)
	r.awaitEnd(sb, gpudev.ErrPreempted)
}

func TestAListingDoesNotDecideWhyASandboxEnded(t *testing.T) {
	var lost atomic.Bool
	r := newRig(t, cancelsWhatItLost(t, &lost))
	owner := r.client(gpudev.Config{})
	sb, err := owner.Reserve(t.Context(), gpudev.Spec{Detach: true})
	require.NoError(t, err)
	require.NoError(t, owner.Close())
	lost.Store(true)
	listed, err := r.List(t.Context(), gpudev.StatusCancelled, gpudev.StatusFailed) // the second, once the cause is noted
	require.NoError(t, err)
	require.Len(t, listed, 1)
	assert.Equal(t, sb.ID(), listed[0].ID())
	r.awaitEnd(listed[0], gpudev.ErrPreempted)
}
