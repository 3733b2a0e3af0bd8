package runpod_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest/user"
	"github.com/gpudev-go/gpudev/internal/provider/runpod/runpodtest"
)

func TestBadHostIsLeftForAnotherDataCentreAndRemembered(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]runpodtest.HostFault{
		"refused key": runpodtest.RefusesKeys, "dead port": runpodtest.DeadPort,
		"endless loading": runpodtest.LoadsForever, "error": runpodtest.CannotStart,
	} {
		t.Run(name, func(t *testing.T) {
			cloud, u := start(t, func(b *behaviour) { b.BadHosts = map[string]runpodtest.HostFault{"AP-JP-1": fault} })
			sb := u.Must(gpudev.Spec{ReadyTimeout: user.Patience})
			assert.Contains(t, cloud.Calls(runpodtest.CreatePod)[0].Body, "AP-JP-1")
			assert.Equal(t, []string{sb.ID()}, cloud.Existing())

			quote, err := u.Again(cloud.Provider()).Quote(t.Context(), gpudev.Spec{})
			require.NoError(t, err)
			assert.Contains(t, []string{"EU-RO-1", "US-KS-2"}, quote.Offer.Location)
		})
	}
}

func TestBrokenImageIsNotBlamedOnTheHost(t *testing.T) {
	cloud, u := start(t, func(b *behaviour) { b.BrokenImage = true })
	err := u.Refusal(gpudev.Spec{Image: "example/misspelt"})
	assert.ErrorIs(t, err, gpudev.ErrFailed)
	assert.ErrorContains(t, err, "image")
	assert.Len(t, cloud.Calls(runpodtest.CreatePod), 1)
	assert.Empty(t, cloud.Existing())
}

func TestImageWithAnotherUserRunsAsRoot(t *testing.T) {
	_, u := start(t)
	sb := u.Must(gpudev.Spec{Image: runpodtest.NonRootImage})
	assert.Equal(t, "0", u.Output(sb, "id -u"))
}

func TestPodThatCannotRunAsRootStopsItselfAndSaysWhy(t *testing.T) {
	cloud, u := start(t, func(b *behaviour) { b.IgnoresUser = true })
	err := u.Refusal(gpudev.Spec{Image: runpodtest.NonRootImage})
	assert.ErrorIs(t, err, gpudev.ErrFailed)
	assert.ErrorContains(t, err, "USER root")
	assert.Len(t, cloud.Calls(runpodtest.CreatePod), 1)
	assert.Empty(t, cloud.Existing())
}
