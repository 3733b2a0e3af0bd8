package vastai_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest/user"
	"github.com/gpudev-go/gpudev/internal/provider/vastai/vastaitest"
)

// shortIdle is also how long a restarted instance waits for a client.
var shortIdle = gpudev.Spec{OrphanTimeout: 15 * time.Second}

// startRun returns once the command has made the file "ready" in its home folder.
func startRun(t *testing.T, cloud *vastaitest.Cloud, u *user.User, spec gpudev.RunSpec) (run *gpudev.Run, sandbox string) {
	run, err := u.StartRun(t.Context(), spec)
	require.NoError(t, err)
	sandbox = cloud.Billing()[0]
	user.Eventually(t, "the command is ready", func() bool { return cloud.Has(sandbox, "/root/ready") })
	return run, sandbox
}

func TestInstanceRestartedUnderARunWithNoClientDestroysItself(t *testing.T) {
	cloud, u := start(t)
	_, id := startRun(t, cloud, u, gpudev.RunSpec{Spec: shortIdle, Command: "touch ~/ready; sleep 900", OutputDir: t.TempDir()})
	require.NoError(t, u.Close())
	cloud.Bounce(id)
	user.Eventually(t, "it is destroyed", func() bool { return len(cloud.Billing()) == 0 })
	assert.Empty(t, cloud.Calls(vastaitest.Destroy), "with its own key")
}

func TestJobThatARestartCutShortNoLongerSparesAnOrphan(t *testing.T) {
	cloud, u := start(t)
	sb := u.Must(gpudev.Spec{Detach: true})
	job, err := sb.Shell(t.Context(), "sleep 900").Spawn()
	require.NoError(t, err)
	cloud.Bounce(sb.ID())
	user.Eventually(t, "it is marked", func() bool { return cloud.Has(sb.ID(), "/tmp/gpudev-"+sb.ID()+"/jobs/"+job.ID()+"/waited") })
	assert.False(t, cloud.Has(sb.ID(), "/tmp/gpudev-"+sb.ID()+"/release-at"), "the sandbox is the user's, and goes on")
}

func TestFinishedRunKeepsItsOutputsOverARestart(t *testing.T) {
	for name, spot := range map[string]bool{"on demand": false, "bid": true} {
		t.Run(name, func(t *testing.T) {
			cloud, u := start(t)
			out := t.TempDir()
			run, id := startRun(t, cloud, u, gpudev.RunSpec{
				Spec: gpudev.Spec{Spot: spot}, Command: "touch ~/ready; echo done >model", Outputs: []string{"model"}, OutputDir: out,
			})
			require.NoError(t, u.Close())
			user.Eventually(t, "it has ended", func() bool { return cloud.Has(id, "/tmp/gpudev-"+id+"/release-at") })
			cloud.Bounce(id)
			run, err := u.Again(cloud.Provider()).GetRun(t.Context(), run.ID())
			require.NoError(t, err)
			_, err = run.Wait(t.Context())
			require.NoError(t, err)
			model, _ := os.ReadFile(filepath.Join(out, "model"))
			assert.Equal(t, "done\n", string(model))
			assert.Len(t, cloud.Calls(vastaitest.Create), 1)
		})
	}
}
