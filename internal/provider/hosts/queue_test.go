package hosts_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/conformance"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

func TestALargeRequestIsNotOvertaken(t *testing.T) {
	t.Parallel()
	h := startHost(t, 2, sshd.Config{})
	client := newClient(t, h.alias)
	first := reserve(t, client, gpudev.Spec{})
	large := queue(t, newClient(t, h.alias), gpudev.Spec{GPUCount: 2})
	small := queue(t, client, gpudev.Spec{}) // though one GPU is idle
	assert.Equal(t, 2, small.Info().QueuePosition)

	require.NoError(t, first.Cancel())
	assert.Equal(t, h.gpus[0]+","+h.gpus[1], gpusOf(t, large))
	assert.Equal(t, gpudev.StatusQueued, status(t, small))
	require.NoError(t, large.Cancel())
	assert.Equal(t, h.gpus[0], gpusOf(t, small))
}

func TestARequestTakesTheHostThatFreesFirst(t *testing.T) {
	t.Parallel()
	first := startHost(t, 1, sshd.Config{})
	second := startHost(t, 1, sshd.Config{HomeOf: first.Server})
	second.setCards("1|143771|Disabled|NVIDIA H200")
	client := newClient(t, first.alias, second.alias)
	onFirst, onSecond := reserve(t, client, gpudev.Spec{}), reserve(t, client, gpudev.Spec{})
	next, last := queue(t, client, gpudev.Spec{}), queue(t, client, gpudev.Spec{Name: "last"})

	seen, err := newClient(t, first.alias, second.alias).Get(t.Context(), "last")
	require.NoError(t, err)
	require.NoError(t, seen.Cancel())
	require.ErrorIs(t, awaitEnd(t, last), gpudev.ErrCancelled)

	require.NoError(t, onSecond.Cancel())
	assert.Equal(t, second.gpus[0], gpusOf(t, next))
	assert.Equal(t, "H200", next.Info().GPU)
	require.NoError(t, onFirst.Cancel())
	await(t, "the other line is left", func() bool { return free(t, client) == 1 })
}

func TestADeadWaitersPlaceIsGivenUp(t *testing.T) {
	t.Parallel()
	h := startHost(t, 1, sshd.Config{})
	client := newClient(t, h.alias)
	first := reserve(t, client, gpudev.Spec{})
	owner := conformance.StartOwner(t, t.TempDir(), []string{"GPUDEV_HOSTS=" + h.alias}, gpudev.Spec{NoWait: true})
	owner.WaitReady()
	next := queue(t, client, gpudev.Spec{})
	owner.Kill()
	require.NoError(t, first.Cancel())
	assert.Equal(t, h.gpus[0], gpusOf(t, next))
}

func TestADetachedRequestStartsWithoutItsClient(t *testing.T) {
	t.Parallel()
	h := startHost(t, 2, sshd.Config{})
	client, leaving := newClient(t, h.alias), newClient(t, h.alias)
	first := reserve(t, client, gpudev.Spec{GPUCount: 2})
	queue(t, leaving, gpudev.Spec{Name: "at once", Detach: true})
	require.NoError(t, queue(t, leaving, gpudev.Spec{Name: "later"}).Detach())
	require.NoError(t, leaving.Close())

	require.NoError(t, first.Cancel())
	var gpus []string
	for _, name := range []string{"at once", "later"} {
		sb, err := client.Get(t.Context(), name)
		require.NoError(t, err)
		gpus = append(gpus, gpusOf(t, sb))
		before := sb.Info().ExpiresAt
		require.NoError(t, sb.Extend(t.Context(), patience))
		assert.Equal(t, patience, sb.Info().ExpiresAt.Sub(before))
	}
	assert.ElementsMatch(t, h.gpus, gpus)
}
