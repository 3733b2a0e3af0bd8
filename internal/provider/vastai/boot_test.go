package vastai_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest/user"
	"github.com/gpudev-go/gpudev/internal/provider/vastai/vastaitest"
)

// patient fails a test that would else wait for the default timeout.
var patient = gpudev.Spec{ReadyTimeout: user.Patience}

func TestHostThatReportsADockerErrorIsLeft(t *testing.T) {
	messages := []string{"docker_build() error writing dockerfile", "Error response from daemon: failed to create task: no space left on device"}
	cloud, u := start(t, func(b *behaviour) {
		for i, message := range messages {
			b.Offers[i].Fault, b.Offers[i].Message = vastaitest.EndlessLoading, message
		}
		b.Offers[2].Message = "#7 4.1 Setting up liberror-perl (0.17029-1) ..."
	})
	sb := u.Must(patient)
	assert.Equal(t, []string{sb.ID()}, cloud.Billing())
	assert.Len(t, cloud.Calls(vastaitest.Create), 3)
	for _, message := range messages {
		assert.Contains(t, u.Told(), message)
	}
}

func TestRunningInstanceIsKeptDespiteAnOldError(t *testing.T) {
	cloud, u := start(t, func(b *behaviour) { b.Offers[0].Quirk = vastaitest.StaleError })
	u.Must(patient)
	assert.Len(t, cloud.Calls(vastaitest.Create), 1)
}

func TestImageThatCannotBePulledIsTriedOnOneHost(t *testing.T) {
	images := map[string]vastaitest.Image{"acme/train:typo": vastaitest.Missing, "acme/secret:1": vastaitest.Private}
	cloud, u := start(t, func(b *behaviour) { b.Images = images })
	for image := range images {
		err := u.Refusal(gpudev.Spec{Image: image, ReadyTimeout: user.Patience})
		assert.ErrorIs(t, err, gpudev.ErrInvalid)
		assert.ErrorContains(t, err, image)
	}
	assert.Len(t, cloud.Calls(vastaitest.Create), len(images))
	assert.Empty(t, cloud.Billing())
}

func TestKeysAreRepairedSoThatSSHDTakesThem(t *testing.T) {
	for name, quirk := range map[string]vastaitest.Quirk{"before the script": vastaitest.LooseKeyFile, "after it": vastaitest.LateLooseKeys} {
		t.Run(name, func(t *testing.T) {
			cloud, u := start(t, func(b *behaviour) { b.Offers[0].Quirk = quirk })
			assert.Equal(t, "755\n644", u.Output(u.Must(patient), "stat -c %a .ssh .ssh/authorized_keys"))
			assert.Len(t, cloud.Calls(vastaitest.Create), 1)
		})
	}
}

func TestProxyIsUsedIfTheDirectPortIsDead(t *testing.T) {
	cloud, u := start(t, func(b *behaviour) { b.Offers[0].Quirk = vastaitest.DeadDirectPort })
	sb := u.Must(patient)
	assert.Equal(t, "in", u.Output(sb, "echo in"))
	assert.Len(t, cloud.Calls(vastaitest.Create), 1)
	info, err := sb.Refresh(t.Context())
	require.NoError(t, err)
	assert.Equal(t, fmt.Sprintf("ssh -p %d root@127.0.0.1", cloud.LivePort(sb.ID())), info.SSHCommand)
}

func TestImageWithAnotherUserRunsAsRoot(t *testing.T) {
	cloud, u := start(t, func(b *behaviour) { b.Images = map[string]vastaitest.Image{"acme/nim:1": vastaitest.NotRoot} })
	u.Must(gpudev.Spec{Image: "acme/nim:1"})
	u.Must(gpudev.Spec{})
	requests := cloud.Calls(vastaitest.Create)
	require.Len(t, requests, 2)
	assert.NotContains(t, requests[1].Body, `"user"`, "the default image is left as it is")
}

func TestImageThatExitsIsTriedOnTwoHosts(t *testing.T) {
	cloud, u := start(t, func(b *behaviour) { b.Images = map[string]vastaitest.Image{"acme/bare:1": vastaitest.Exits} })
	err := u.Refusal(gpudev.Spec{Image: "acme/bare:1"})
	assert.ErrorIs(t, err, gpudev.ErrInvalid)
	assert.ErrorContains(t, err, "USER")
	assert.Len(t, cloud.Calls(vastaitest.Create), 2)
	assert.Empty(t, cloud.Billing())
}
