//go:build linux || darwin

package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest"
	"github.com/gpudev-go/gpudev/internal/provider/vastai/vastaitest"
	"github.com/gpudev-go/gpudev/internal/testkit/newcomer"
)

// This test of the command sleeps for a minute, which the other tests of this package can use.
// Its file comes last, so that the search for leaked goroutines is over before it starts.
func TestASecondStopFinishesAReleaseThatWasNotConfirmed(t *testing.T) {
	command, user, cloud := newcomer.Build(t, "../../cmd/gpudev"), newcomer.New(t), vastaitest.New(t)
	user.Env = slices.Concat(user.Env, cloud.Env(), []string{"AWS_EC2_METADATA_DISABLED=true"})
	id, _ := user.Run(command, "run", "--detach", "--dir", t.TempDir(), "--gpu", "vastai/rtx4090", "sleep 600")
	id = strings.TrimSpace(id)

	mend := cloud.Answer(vastaitest.Destroy, cloudtest.Response{Status: http.StatusServiceUnavailable, Body: "maintenance"})
	first := user.Command(command, "stop", id)
	var output strings.Builder
	first.Stderr = &output
	require.NoError(t, first.Start())
	t.Parallel() // only now, so that the minute starts before this test's turn comes
	require.Error(t, first.Wait())
	require.Equal(t, 1, first.ProcessState.ExitCode())
	require.Contains(t, output.String(), "may still be billing, so use `gpudev reap`")
	require.Len(t, cloud.Billing(), 1)

	mend()
	_, stderr := user.Run(command, "stop", id)
	require.Regexp(t, `(?s)had already ended.*Released`, stderr)
	require.Empty(t, cloud.Billing())
}
