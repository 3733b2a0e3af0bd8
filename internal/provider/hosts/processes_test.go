package hosts_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/conformance"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

// daemons leaves processes that have no parent, session or variable in common with their command.
const daemons = `exec >/dev/null 2>&1; cd /
	$(command -v nohup) sleep 7001 &
	(setsid env -i sleep 7002 &)
	(trap '' TERM; setsid env -i sh -c 'sleep 7003 &' &)`

const ours = `^sleep 700|[g]pudev-(keeper|watch)`

func startDaemons(t *testing.T, h *host, sb *gpudev.Sandbox) {
	output(t, sb, daemons)
	await(t, "the daemons run", func() bool { return strings.Count(h.running("^sleep 700"), "sleep") == 3 })
}

func TestCancelEndsItsOwnProcessesAndNoOthers(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]sshd.Config{
		"bash": {Noisy: true}, "fish": {Shell: "fish"}, "tcsh": {Shell: "tcsh"}, "busybox": {Busybox: true}, "dash": {Shell: "sh", Without: []string{"bash"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := startHost(t, 2, config)
			client := newClient(t, h.alias)
			sb, neighbour := reserve(t, client, gpudev.Spec{Disk: "data"}), reserve(t, client, gpudev.Spec{})
			h.run("cd " + output(t, sb, "pwd") + "; setsid sleep 8001 >/dev/null 2>&1 &")
			output(t, neighbour, "setsid sleep 8002 >/dev/null 2>&1 &")
			startDaemons(t, h, sb)
			_, err := sb.Shell(t.Context(), "sleep 7004").Spawn()
			require.NoError(t, err)
			_, err = client.CloneDisk(t.Context(), "data", "copy")
			require.NoError(t, err)

			require.NoError(t, sb.Cancel())
			assert.Equal(t, "sleep 8001 \nsleep 8002", h.running("^sleep [78]00"))
			home := output(t, neighbour, "mkdir -p a/b; chmod 0 a; pwd")
			require.NoError(t, neighbour.Cancel())
			assert.NoDirExists(t, home)
			await(t, "nothing is left", func() bool {
				scratch, _ := os.ReadDir(filepath.Join(h.Home, ".gpudev-hosts/work"))
				return len(scratch) == 0 && h.running(ours+"|^sleep 8") == "sleep 8001"
			})
		})
	}
}

func TestTheHostEndsASandboxWithNoClient(t *testing.T) {
	t.Parallel()
	t.Run("at the deadline", func(t *testing.T) {
		t.Parallel()
		h := startHost(t, 1, sshd.Config{})
		client := newClient(t, h.alias)
		sb := reserve(t, client, gpudev.Spec{Detach: true})
		startDaemons(t, h, sb)
		require.NoError(t, client.Close())
		h.run("echo 1 >$(echo .gpudev-hosts/sandboxes/*/time.first)") // in place of a wait
		await(t, "it has ended", func() bool { return len(h.left()) == 0 && h.running(ours) == "" })
		why, _ := filepath.Glob(filepath.Join(h.Home, ".gpudev-hosts/ended/*"))
		require.Len(t, why, 1)
		assert.Equal(t, "expired", h.run("cat "+why[0]))
	})
	t.Run("when its owner dies", func(t *testing.T) {
		t.Parallel()
		h := startHost(t, 1, sshd.Config{})
		owner := conformance.StartOwner(t, t.TempDir(), []string{"GPUDEV_HOSTS=" + h.alias}, gpudev.Spec{OrphanTimeout: 15 * time.Second})
		id, visitor := owner.WaitReady(), newClient(t, h.alias)
		sb, err := visitor.Get(t.Context(), id)
		require.NoError(t, err)
		startDaemons(t, h, sb)
		require.NoError(t, visitor.Close())
		owner.Kill()
		await(t, "it has ended", func() bool { return len(h.left()) == 0 && h.running(ours) == "" })
	})
}

func TestADeadKeepersGPUIsGivenOnOnlyOnceItsProcessesAreGone(t *testing.T) {
	t.Parallel()
	h := startHost(t, 1, sshd.Config{})
	sb := reserve(t, newClient(t, h.alias), gpudev.Spec{})
	startDaemons(t, h, sb)
	h.run("kill -KILL $(cut -d. -f2 .gpudev-hosts/sandboxes/*/keeper)")
	reserve(t, newClient(t, h.alias), gpudev.Spec{})
	assert.Empty(t, h.running("^sleep 700"))
	require.ErrorIs(t, awaitEnd(t, sb), gpudev.ErrPreempted)
}

func TestLoginFilesCountExceptForTheGPUs(t *testing.T) {
	t.Parallel()
	h := startHost(t, 2, sshd.Config{})
	h.run(`mkdir -p conda/bin .local/lib/python3.12/site-packages; printf '#!/bin/sh\necho mine\n' >conda/bin/python; chmod +x conda/bin/python
		echo 'export PATH=$HOME/conda/bin:$PATH CUDA_VISIBLE_DEVICES=0,1' >.profile`)
	sb := reserve(t, newClient(t, h.alias), gpudev.Spec{})
	assert.Equal(t, h.gpus[0], gpusOf(t, sb))
	assert.Equal(t, "mine", output(t, sb, "python"))
	assert.Equal(t, h.Home, output(t, sb, `ls; echo "$GPUDEV_HOST_HOME"`))
	assert.Equal(t, h.Home+"/.local/lib/python3.12/site-packages", output(t, sb, "cat .local/lib/python3.12/site-packages/*.pth"))
}
