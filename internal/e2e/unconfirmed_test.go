//go:build linux || darwin

package e2e

import (
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest"
	"github.com/gpudev-go/gpudev/internal/provider/vastai/vastaitest"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/newcomer"
)

// These tests of the command sleep for a minute, which the other tests of this package can use.
// Their file comes last, so that the search for leaked goroutines is over before they start.

// unconfirmed is a run whose machine outlived a stop, on a cloud that has recovered since.
type unconfirmed struct {
	command, id string
	user        *newcomer.User
	cloud       *vastaitest.Cloud
}

func stopDuringAnOutage(t *testing.T, env ...string) unconfirmed {
	command, user, cloud := newcomer.Build(t, "../../cmd/gpudev"), newcomer.New(t), vastaitest.New(t)
	user.Env = slices.Concat(user.Env, cloud.Env(), []string{"AWS_EC2_METADATA_DISABLED=true"}, env)
	id, _ := user.Run(command, "run", "--detach", "--dir", t.TempDir(), "--gpu", "vastai/rtx4090", "sleep 3600")
	id = strings.TrimSpace(id)

	mend := cloud.Answer(vastaitest.Destroy, cloudtest.Response{Status: http.StatusServiceUnavailable, Body: "maintenance"})
	defer mend()
	first := user.Command(command, "stop", id)
	var output strings.Builder
	first.Stderr = &output
	require.NoError(t, first.Start())
	t.Parallel() // only now, so that the minute starts before this test's turn comes
	require.Error(t, first.Wait())
	require.Equal(t, 1, first.ProcessState.ExitCode())
	require.Contains(t, output.String(), "may still be billing, so use `gpudev reap`")
	require.Len(t, cloud.Billing(), 1)
	return unconfirmed{command, id, user, cloud}
}

func TestASecondStopFinishesAReleaseThatWasNotConfirmed(t *testing.T) {
	run := stopDuringAnOutage(t, "GPUDEV_NO_ATTENDANT=1")
	_, stderr := run.user.Run(run.command, "stop", run.id)
	require.Regexp(t, `(?s)had already ended.*Released`, stderr)
	require.Empty(t, run.cloud.Billing())
}

func TestTheAttendantFinishesAReleaseThatWasNotConfirmed(t *testing.T) {
	run := stopDuringAnOutage(t)
	require.FileExists(t, filepath.Join(run.user.StateDir(), "attendants", "log"))
	testkit.AwaitAttendants(t, run.user.StateDir())
	require.Empty(t, run.cloud.Billing())
	_, stderr := run.user.Run(run.command, "stop", run.id)
	require.Contains(t, stderr, "had already ended")
}
