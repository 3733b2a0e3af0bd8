package e2e

import (
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/provider"
)

const (
	// briefOrphanTimeout leaves a live owner on a loaded machine the time to renew its lease.
	briefOrphanTimeout = 6 * time.Second
	pastOrphanTimeout  = briefOrphanTimeout + 3*time.Second
)

func TestTheSwitchEndsOnlyWhatNobodyWants(t *testing.T) {
	r := newRig(t, &script{rented: true})
	alive := r.reserve(gpudev.Spec{OrphanTimeout: briefOrphanTimeout})
	detachedLater := r.reserve(gpudev.Spec{OrphanTimeout: briefOrphanTimeout})
	require.NoError(t, detachedLater.Detach())
	owners := []*ownerProcess{
		r.startOwner(ownerPlan{OrphanTimeout: briefOrphanTimeout, Job: "echo result"}),
		r.startOwner(ownerPlan{OrphanTimeout: briefOrphanTimeout, Detach: true}),
		r.startOwner(ownerPlan{OrphanTimeout: -1}),
		r.startOwner(ownerPlan{OrphanTimeout: briefOrphanTimeout}),
	}
	withJob, detached, switchedOff, orphan := owners[0].id, owners[1].id, owners[2].id, owners[3].id
	r.exec(r.find(orphan), "true") // a visitor's connection is no sign of the owner
	for _, owner := range owners {
		owner.kill()
	}
	time.Sleep(pastOrphanTimeout)
	r.await("the orphan's end", func() bool { return !slices.Contains(r.running(), orphan) })
	spared := []string{alive.ID(), detachedLater.ID(), detached, switchedOff}
	assert.ElementsMatch(t, append(spared, withJob), r.running())

	collector := r.find(withJob)
	jobs, err := collector.Jobs(t.Context())
	require.NoError(t, err)
	require.Len(t, jobs, 1)
	require.NoError(t, jobs[0].Wait(t.Context()))
	time.Sleep(pastOrphanTimeout)
	assert.ElementsMatch(t, append(spared, withJob), r.running(), "its collector is now its owner")
}

func TestAnOwnerThatCannotReachItsSandboxIsWarnedBeforeItEnds(t *testing.T) {
	r := newRig(t, &script{rented: true})
	sb := r.reserve(gpudev.Spec{OrphanTimeout: briefOrphanTimeout})
	r.fail(callDial, errScripted)
	require.NoError(t, r.cloud.DropConnections(sb.ID()))
	r.awaitEvent(gpudev.EventWarning, "Spec.OrphanTimeout")
	r.awaitEnd(sb, gpudev.ErrCancelled)
	r.requireNothingLeft()
}

func TestTheOwnerRestartsAWatchdogThatHasDied(t *testing.T) {
	var runDir atomic.Value
	r := newRig(t, &script{rented: true, access: func(access *provider.Access) { runDir.Store(access.RunDir) }})
	if runtime.GOOS != "linux" {
		t.Skip("the watchdog is for Linux machines")
	}
	sb := r.reserve(gpudev.Spec{})
	pid := "$(cat " + shell.Quote(runDir.Load().(string)+"/pid") + ")"
	killed := r.exec(sb, "pid="+pid+"; kill -9 $pid; echo $pid")
	require.NoError(t, r.cloud.DropConnections(sb.ID()))
	r.await("a new watchdog", func() bool {
		result, err := sb.Exec(t.Context(), "echo "+pid)
		return err == nil && result.Stdout != killed+"\n"
	})
}

func TestTheWatchdogKeepsTheDeadlineWithoutAClient(t *testing.T) {
	r := newRig(t, &script{rented: true})
	sb := r.reserve(gpudev.Spec{Detach: true, Duration: 25 * time.Second})
	require.NoError(t, r.Close())
	r.awaitNothingRunning()
	assert.True(t, time.Now().After(sb.Info().ExpiresAt.Add(-time.Second)), "it ended early")
	later := r.find(sb.ID())
	r.awaitEnd(later, gpudev.ErrExpired)
	assert.Equal(t, gpudev.StatusExpired, later.Info().Status)
}

func TestExtendReachesTheWatchdog(t *testing.T) {
	r := newRig(t, &script{rented: true})
	sb := r.reserve(gpudev.Spec{Duration: 25 * time.Second})
	first := sb.Info().ExpiresAt
	require.NoError(t, r.find(sb.ID()).Extend(t.Context(), time.Hour))
	time.Sleep(time.Until(first) + 3*time.Second)
	assert.Equal(t, "alive", r.exec(sb, "echo alive"))
	assert.WithinDuration(t, first.Add(time.Hour), sb.Info().ExpiresAt, 0)
}

// unguarded is a provider whose machines nothing ends but a client.
func unguarded() *script {
	return &script{
		rented: true,
		traits: func(traits *provider.Traits) { traits.Expiry = provider.ExpiryByClient },
		access: func(access *provider.Access) { access.EndLine = "" },
	}
}

func TestALiveClientKeepsADeadlineThatNobodyElseDoes(t *testing.T) {
	r := newRig(t, unguarded())
	r.fail(callGet, errScripted)
	r.awaitEnd(r.reserve(gpudev.Spec{Duration: 2 * time.Second, NoWait: true}), gpudev.ErrExpired)
	r.requireNothingLeft()
}
