package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider"
)

func TestAReclaimInMidCommandIsNamedAndKeepsTheOutput(t *testing.T) {
	r := newRig(t)
	sb := r.reserve(gpudev.Spec{Spot: true, Disk: "work"})
	cmd := r.launch(t.Context(), sb, "echo epoch 1 | tee checkpoint; sleep 600")
	require.NoError(t, r.cloud.Preempt(sb.ID()))
	err := cmd.Wait()
	require.ErrorIs(t, err, gpudev.ErrPreempted)
	assert.ErrorContains(t, err, sb.ID()[:8])
	assert.Equal(t, "epoch 1\n", fmt.Sprint(cmd.Stdout))

	r.awaitEnd(sb, gpudev.ErrPreempted)
	r.requireNothingLeft()
	require.NoError(t, sb.Cancel())
	require.ErrorIs(t, r.find(sb.ID()).Err(), gpudev.ErrPreempted)
	assert.Equal(t, "epoch 1", r.exec(r.reserve(gpudev.Spec{Disk: "work"}), "cat checkpoint"))
}

func TestAReclaimIsNamedThoughTheProviderIsSlowToTell(t *testing.T) {
	r := newRig(t, &script{traits: func(traits *provider.Traits) { traits.Verdict = rigTimeout }})
	sb := r.reserve(gpudev.Spec{Spot: true})
	cmd := r.launch(t.Context(), sb, "echo up; sleep 600")
	r.failFirst(20, callGet, errScripted)
	require.NoError(t, r.cloud.Preempt(sb.ID()))
	require.ErrorIs(t, cmd.Wait(), gpudev.ErrPreempted)
}

func TestADroppedLinkToALiveMachineIsOnlyThat(t *testing.T) {
	r := newRig(t)
	sb := r.reserve(gpudev.Spec{Spot: true})
	cmd := r.launch(t.Context(), sb, "echo up; sleep 600")
	require.NoError(t, r.cloud.DropConnections(sb.ID()))
	require.ErrorIs(t, cmd.Wait(), gpudev.ErrConnectionLost)
	assert.Equal(t, "back", r.exec(sb, "echo back"))
}

func TestAMachineThatVanishesEndsAsItsProviderSays(t *testing.T) {
	r := newRig(t, &script{traits: func(traits *provider.Traits) { traits.Vanished = gpudev.ErrPreempted }})
	sb := r.reserve(gpudev.Spec{})
	r.fail(callGet, gpudev.ErrNotFound)
	r.awaitEnd(sb, gpudev.ErrPreempted)
	r.requireNothingLeft()
}

func TestOneTasksErrorInAnErrgroupIsNotTheOthers(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*rig, *gpudev.Sandbox) error{
		"exit": func(r *rig, sb *gpudev.Sandbox) error { return sb.Shell(r.t.Context(), "exit 3").Run() },
		"preemption": func(r *rig, sb *gpudev.Sandbox) error {
			require.NoError(r.t, r.cloud.Preempt(sb.ID()))
			r.awaitEnd(sb, gpudev.ErrPreempted)
			return sb.Err()
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			group, ctx := errgroup.WithContext(t.Context())
			owned, err := r.Reserve(ctx, gpudev.Spec{})
			require.NoError(t, err)
			cmd := r.launch(ctx, r.reserve(gpudev.Spec{}), "echo up; sleep 600")
			failure := fail(r, r.reserve(gpudev.Spec{}))
			group.Go(func() error { return failure })

			r.awaitEnd(owned, gpudev.ErrCancelled)
			for _, err := range []error{cmd.Wait(), owned.Err()} {
				require.ErrorIs(t, err, context.Canceled)
				assert.ErrorContains(t, err, failure.Error())
				require.NotErrorIs(t, err, gpudev.ErrPreempted)
				require.NotErrorAs(t, err, new(*gpudev.ExitError))
			}
			assert.ErrorContains(t, owned.Err(), owned.ID()[:8])
		})
	}
}

func TestDialContextReachesAPortInside(t *testing.T) {
	r := newRig(t)
	board := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "loss 0.1") }))
	defer board.Close()
	sb := r.reserve(gpudev.Spec{})
	reply, err := (&http.Client{Transport: &http.Transport{DialContext: sb.DialContext, DisableKeepAlives: true}}).Get(board.URL)
	require.NoError(t, err)
	defer func() { _ = reply.Body.Close() }()
	page, err := io.ReadAll(reply.Body)
	require.NoError(t, err)
	assert.Equal(t, "loss 0.1", string(page))
}
