package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
)

func listedIDs(t *testing.T, client *gpudev.Client, statuses ...gpudev.Status) (ids []string) {
	t.Helper()
	found, err := client.List(t.Context(), statuses...)
	require.NoError(t, err)
	for _, sb := range found {
		ids = append(ids, sb.ID())
	}
	return ids
}

func TestGetTakesAnIdAPrefixOrALiveName(t *testing.T) {
	r := newRig(t)
	sb := r.reserve(gpudev.Spec{Name: "my run/1"})
	for _, ref := range []string{sb.ID(), sb.ID()[:8], strings.ToUpper(sb.ID()[:8]), "my run/1"} {
		assert.Equal(t, sb.ID(), r.find(ref).ID(), ref)
	}
	twin := r.reserve(gpudev.Spec{Name: "my run/1"})
	_, err := r.Get(t.Context(), "my run/1")
	require.ErrorIs(t, err, gpudev.ErrInvalid)
	assert.ErrorContains(t, err, sb.ID()+", "+twin.ID())

	require.NoError(t, sb.Cancel())
	assert.Equal(t, twin.ID(), r.find("my run/1").ID())
	ended := r.find(sb.ID()[:8])
	assert.Equal(t, gpudev.StatusCancelled, ended.Info().Status)
	_, err = ended.Exec(t.Context(), "true")
	require.ErrorIs(t, err, gpudev.ErrCancelled)

	for ref, want := range map[string]error{"": gpudev.ErrInvalid, "a\x00": gpudev.ErrInvalid, "nobody": gpudev.ErrNotFound, "../../format": gpudev.ErrNotFound} {
		_, err = r.Get(t.Context(), ref)
		require.ErrorIs(t, err, want, "%q", ref)
	}
}

func TestListGivesTheLiveOnesOldestFirstOrThoseAskedFor(t *testing.T) {
	r := newRig(t)
	cancelled, active := r.reserve(gpudev.Spec{}), r.reserve(gpudev.Spec{})
	require.NoError(t, cancelled.Cancel())
	r.sellOut()
	queued := r.reserve(gpudev.Spec{NoWait: true})
	for _, client := range []*gpudev.Client{r.Client, r.client(gpudev.Config{})} {
		assert.Equal(t, []string{active.ID(), queued.ID()}, listedIDs(t, client))
		assert.Equal(t, []string{cancelled.ID(), queued.ID()}, listedIDs(t, client, gpudev.StatusQueued, gpudev.StatusCancelled))
		assert.Empty(t, listedIDs(t, client, gpudev.StatusFailed))
	}
}

func TestAFailedListingIsNeverTakenForAnEmptyOne(t *testing.T) {
	r := newRig(t)
	sb := r.reserve(gpudev.Spec{})
	r.fail(callList, errScripted)
	found, err := r.List(t.Context())
	require.ErrorIs(t, err, errScripted)
	require.Len(t, found, 1, "the journal knows it")
	assert.Equal(t, sb.ID(), found[0].ID())
	_, err = r.Get(t.Context(), "nobody")
	require.ErrorIs(t, err, errScripted)
	require.NotErrorIs(t, err, gpudev.ErrNotFound)
}

func TestASandboxFromAnotherComputerCanBeUsedAndCancelled(t *testing.T) {
	r := newRig(t)
	sb := r.reserve(gpudev.Spec{Name: "far", GPUCount: 2})
	seen, err := r.stranger().Get(t.Context(), "far")
	require.NoError(t, err)
	assert.Equal(t, gpudev.USD(2), seen.Info().HourlyPrice)
	assert.Equal(t, "hello", r.exec(seen, "echo hello"))
	require.NoError(t, seen.Cancel())
	r.awaitEnd(sb, gpudev.ErrCancelled)
}

func TestLookingAtAnotherComputersStoppedMachineNeverDeletesIt(t *testing.T) {
	r := newRig(t)
	sb := r.reserve(gpudev.Spec{Detach: true})
	require.NoError(t, r.Close())
	require.NoError(t, r.cloud.Preempt(sb.ID()))
	stranger := r.stranger()
	seen, err := stranger.Get(t.Context(), sb.ID())
	require.NoError(t, err)
	for range 2 {
		info, err := seen.Refresh(t.Context())
		require.NoError(t, err)
		assert.Equal(t, gpudev.StatusFailed, info.Status)
	}
	require.NoError(t, stranger.Close())
	assert.Zero(t, r.count(callEnd))
}
