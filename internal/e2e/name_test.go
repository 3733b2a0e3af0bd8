package e2e

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
)

func TestAScriptThatIsRunAgainGetsTheSameMachine(t *testing.T) {
	r := newRig(t)
	spec := gpudev.Spec{Name: "notes", GPU: "h100", GPUCount: 2, Disk: "work"}
	script := func(line string) (id, output string) {
		ctx, cancel := context.WithCancel(t.Context())
		client := r.client(gpudev.Config{OnEvent: r.events.add})
		sb, err := client.GetOrReserve(ctx, spec)
		require.NoError(t, err)
		output = r.exec(sb, line)
		cancel()
		require.NoError(t, client.Close())
		return sb.ID(), output
	}
	first, _ := script("echo kept >file")
	spec.GPU, spec.GPUCount = "a100:2,H100-SXM:2", 0
	second, output := script("cat file")
	assert.Equal(t, first, second)
	assert.Contains(t, output, "kept")
	assert.Equal(t, 1, r.count(callCreate))
	r.awaitEvent(gpudev.EventNotice, "Using the live sandbox")

	require.NoError(t, r.find("notes").Cancel())
	third, _ := script("true")
	assert.NotEqual(t, first, third)
}

func TestCallsAtOnceGetOneReadySandbox(t *testing.T) {
	r := newRig(t)
	ids := make([]string, 6)
	var all sync.WaitGroup
	for i := range ids {
		client := r.client(gpudev.Config{})
		all.Go(func() {
			sb, err := client.GetOrReserve(t.Context(), gpudev.Spec{Name: "shared"})
			if assert.NoError(t, err) && assert.Equal(t, gpudev.StatusActive, sb.Info().Status) {
				ids[i] = sb.ID()
			}
		})
	}
	all.Wait()
	require.Len(t, r.running(), 1)
	for _, id := range ids {
		assert.Equal(t, r.running()[0], id)
	}
}

func TestALiveSandboxIsNoSubstituteForAnotherMachine(t *testing.T) {
	r := newRig(t)
	_, err := r.GetOrReserve(t.Context(), gpudev.Spec{Name: "box", GPU: "a100"})
	require.NoError(t, err)
	for _, spec := range []gpudev.Spec{{GPU: "h100"}, {GPU: "a100:2"}, {GPU: "a100", Disk: "work"}, {GPU: "cheapest", MinGPUMemoryGB: 80}} {
		spec.Name = "box"
		_, err := r.GetOrReserve(t.Context(), spec)
		require.ErrorIs(t, err, gpudev.ErrInvalid)
		assert.ErrorContains(t, err, "1× A100-40GB on scripted and no disk")
	}
	_, err = r.GetOrReserve(t.Context(), gpudev.Spec{})
	require.ErrorContains(t, err, "Spec.Name is empty")
	assert.Equal(t, 1, r.count(callCreate))
}

func TestALiveSandboxIsNoSubstituteForOneWithinALimit(t *testing.T) {
	r := newRig(t, stocking("cloud", scriptedOffer("L4", 2)))
	first := gpudev.Spec{Name: "box", GPU: "l4", MaxSpend: 10, MaxHourlyPrice: 2}
	for range 2 {
		_, err := r.GetOrReserve(t.Context(), first)
		require.NoError(t, err)
	}
	for field, spec := range map[string]gpudev.Spec{"Spec.MaxSpend": {MaxSpend: 5}, "Spec.MaxHourlyPrice": {MaxHourlyPrice: 1}} {
		spec.Name, spec.GPU = first.Name, first.GPU
		_, err := r.GetOrReserve(t.Context(), spec)
		require.ErrorIs(t, err, gpudev.ErrInvalid)
		assert.ErrorContains(t, err, field)
	}
	assert.Len(t, r.journaled(), 1)
}
