package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
)

func TestEventsComeInOrderToTheClientsListenerAndThenTheSpecs(t *testing.T) {
	r := newRig(t)
	var heard []string // without a lock, so that the race detector sees a second goroutine
	listener := func(who string) func(gpudev.Event) {
		return func(event gpudev.Event) {
			if event.Kind != gpudev.EventNotice {
				heard = append(heard, fmt.Sprintf("%s %s %s", who, event.SandboxName, event.Kind))
			}
		}
	}
	client := r.client(gpudev.Config{OnEvent: listener("client")})
	_, err := client.Reserve(t.Context(), gpudev.Spec{Name: "a", OnEvent: listener("spec")})
	require.NoError(t, err)
	other, err := client.Reserve(t.Context(), gpudev.Spec{Name: "b"})
	require.NoError(t, err)
	require.NoError(t, errors.Join(other.Cancel(), client.Close()))
	assert.Equal(t, []string{
		"client a status", "spec a status", "client a ready", "spec a ready",
		"client b status", "client b ready", "client b ended", "client a ended", "spec a ended",
	}, heard)
}

func TestAListenerThatBlocksHoldsUpNothingAndMissesNothing(t *testing.T) {
	r := newRig(t)
	gate := make(chan struct{})
	sb := r.reserve(gpudev.Spec{OnEvent: func(gpudev.Event) { <-gate }})
	assert.Equal(t, "works", r.exec(sb, "echo works"))
	require.NoError(t, sb.Cancel())
	r.requireNothingLeft()
	assert.Len(t, r.events.all(), 1)
	close(gate)
	r.awaitEvent(gpudev.EventReady, "Ready")
	r.awaitEvent(gpudev.EventEnded, "Released "+sb.ID()[:8])
}

func TestAListenerMayCancelOrClose(t *testing.T) {
	t.Parallel()
	for name, act := range map[string]func(*rig, gpudev.Event) error{
		"Cancel": func(r *rig, event gpudev.Event) error {
			sb, err := r.Get(r.t.Context(), event.SandboxID)
			return errors.Join(err, sb.Cancel())
		},
		"Close": func(r *rig, _ gpudev.Event) error { return r.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.sellOut()
			acted := make(chan error, 1)
			_, err := r.Reserve(t.Context(), gpudev.Spec{OnEvent: func(event gpudev.Event) {
				if strings.HasPrefix(event.Message, "Queued") {
					acted <- act(r, event)
				}
			}})
			require.ErrorIs(t, err, gpudev.ErrCancelled)
			require.NoError(t, <-acted)
			r.requireNothingLeft()
		})
	}
}
