//go:build linux || darwin

package local_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/conformance"
	"github.com/gpudev-go/gpudev/internal/provider/local"
	"github.com/gpudev-go/gpudev/internal/state"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/machine"
)

// supervised lists the sandboxes of a state folder whose supervisors live.
func supervised(stateDir string) []string {
	locks, _ := filepath.Glob(filepath.Join(stateDir, "local/sandboxes/*/alive"))
	var ids []string
	for _, lock := range locks {
		if state.Held(lock) {
			ids = append(ids, filepath.Base(filepath.Dir(lock)))
		}
	}
	return ids
}

func TestConformance(t *testing.T) {
	t.Parallel()
	machine.Require(t)
	conformance.RunAtOnce(t, subject)
}

func TestConformanceWithoutNamespaces(t *testing.T) {
	if testkit.RanApart(t) {
		return
	}
	t.Setenv("GPUDEV_LOCAL_NAMESPACES", "off")
	conformance.RunAtOnce(t, subject)
}

func subject(t *testing.T) conformance.Subject {
	var stateDir string
	spy := provider.NewHandle("local", func(env provider.Env) (provider.Driver, error) {
		stateDir = filepath.Dir(env.Dir)
		return local.Open(local.Config{Hourly: money.FromDollars(3.6)}, env)
	})
	return conformance.Subject{
		Provider: gpudev.Provider(spy), Spec: cpu, Disks: true, Extend: true, Spot: true, Detach: true,
		Shared:  gpudev.RunSpec{Spec: gpudev.Spec{GPU: "h100", GPUCount: 2}, Env: map[string]string{"CUDA_VISIBLE_DEVICES": "0,1"}},
		Billing: func() []string { return supervised(stateDir) },
		Preempt: func(id string) { require.NoError(t, local.Preempt(stateDir, id)) },
	}
}

func TestADeadOwnerFreesItsGPUItsPlaceInTheQueueAndItsDisk(t *testing.T) {
	withAndWithoutNamespaces(t, func(t *testing.T) {
		installGPUs(t, h100)
		r := newRig(t)
		holder := conformance.StartOwner(t, r.state, nil, gpudev.Spec{GPU: "h100", Disk: "work"})
		held, err := r.Get(t.Context(), holder.WaitReady())
		require.NoError(t, err)
		r.run(held, "echo kept > note")
		running := r.litter(held)
		waiter := conformance.StartOwner(t, r.state, nil, gpudev.Spec{GPU: "h100", NoWait: true})
		waiter.WaitReady()

		waiter.Kill()
		eventually(t, func() bool { return slices.Equal(supervised(r.state), []string{held.ID()}) })
		holder.Kill()
		eventually(t, func() bool { return len(supervised(r.state)) == 0 })
		require.False(t, running())
		require.ErrorContains(t, awaitEnd(t, held), "the program that reserved it has gone")
		require.Equal(t, "kept", r.run(r.reserve(gpudev.Spec{GPU: "h100", Disk: "work"}), "cat note"))
	})
}

func TestAJobSparesAnOrphanUntilItsRunIsDue(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	owner := conformance.StartOwner(t, r.state, nil, cpu)
	sb, err := r.Get(t.Context(), owner.WaitReady())
	require.NoError(t, err)
	_, err = sb.Shell(t.Context(), "sleep 600").Spawn()
	require.NoError(t, err)
	owner.Kill()
	require.Equal(t, "alive", r.run(sb, "sleep 1; echo alive"))

	releaseAt := filepath.Join(r.state, "local/sandboxes", sb.ID(), "run/release-at")
	require.NoError(t, os.WriteFile(releaseAt, fmt.Appendln(nil, time.Now().Unix()), 0o600))
	require.ErrorContains(t, awaitEnd(t, sb), "nobody collected")
}
