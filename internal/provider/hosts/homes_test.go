package hosts_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

func (h *host) keptHomes() []string {
	homes, _ := filepath.Glob(filepath.Join(h.Home, ".gpudev-hosts/homes/*/home"))
	return homes
}

func (h *host) has(file string) bool {
	_, err := os.Stat(filepath.Join(h.Home, file))
	return err == nil
}

func TestARunThatNobodyCollectsFreesItsGPUAndKeepsItsOutputs(t *testing.T) {
	t.Parallel()
	h, other := startHost(t, 1, sshd.Config{}), startHost(t, 0, sshd.Config{})
	state, out := t.TempDir(), t.TempDir()
	laptop := clientIn(t, state, gpudev.HostsConfig{Targets: []string{other.alias, h.alias}})
	started, err := laptop.StartRun(t.Context(), gpudev.RunSpec{
		Spec: gpudev.Spec{GPU: "h100"}, Outputs: []string{"model"}, OutputDir: out, CollectWithin: time.Second,
		Command: `until [ -e "$GPUDEV_HOST_HOME/gate" ]; do sleep 0.2; done; echo weights >model; echo 42 >"$GPUDEV_RESULT"`,
	})
	require.NoError(t, err)
	require.NoError(t, laptop.Close())
	replaceFile(t, filepath.Join(h.Home, "gate"), "")
	await(t, "the GPU is free", func() bool { return len(h.left()) == 0 })

	// Weeks pass. The host forgets old sandboxes, goes down, and is no longer listed.
	h.run("rm .gpudev-hosts/ended/*")
	h.PowerOff()
	require.NoError(t, h.PowerOn())
	laptop = clientIn(t, state, gpudev.HostsConfig{Targets: []string{other.alias}, Dir: "elsewhere", Timeout: 2 * time.Second})
	run, err := laptop.GetRun(t.Context(), started.ID())
	require.NoError(t, err)
	require.Equal(t, gpudev.RunUncollected, run.Info().Status)
	h.PowerOff()
	_, err = run.Wait(t.Context())
	require.ErrorContains(t, err, h.alias)

	require.NoError(t, h.PowerOn())
	reserve(t, newClient(t, h.alias), gpudev.Spec{GPU: "h100"}) // fetching needs no GPU
	result, err := run.Wait(t.Context())
	require.NoError(t, err)
	assert.Equal(t, 1, result.Attempts)
	model, err := os.ReadFile(filepath.Join(out, "model"))
	require.NoError(t, err)
	assert.Equal(t, "weights\n", string(model))
	assert.Empty(t, h.keptHomes())
	notes, _ := filepath.Glob(filepath.Join(state, "hosts/*/*"))
	assert.Empty(t, notes)
}

func TestARunThatFailsWithItsHostLeavesItsFilesThere(t *testing.T) {
	t.Parallel()
	h := startHost(t, 1, sshd.Config{})
	var events testkit.Buffer
	run, err := newClient(t, h.alias).StartRun(t.Context(), gpudev.RunSpec{
		Spec:    gpudev.Spec{OnEvent: func(e gpudev.Event) { _, _ = events.Write([]byte(e.Message)) }},
		Command: `echo weights >model; touch "$GPUDEV_HOST_HOME/saved"; sleep 600`, Outputs: []string{"model"}, OutputDir: t.TempDir(), Restarts: -1,
	})
	require.NoError(t, err)
	await(t, "it has saved", func() bool { return h.has("saved") })
	h.PowerOff()
	require.NoError(t, h.PowerOn())
	_, err = run.Wait(t.Context())
	require.ErrorIs(t, err, gpudev.ErrPreempted)
	folder := "homes/" + run.ID() + "-1"
	assert.FileExists(t, filepath.Join(h.Home, ".gpudev-hosts", folder, "home/model"))
	assert.Contains(t, events.String(), folder)
}
