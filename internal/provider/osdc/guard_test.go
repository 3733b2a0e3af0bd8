package osdc_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/conformance"
	"github.com/gpudev-go/gpudev/internal/provider/osdc/osdctest"
)

// startLate is a deployment whose expiry job leaves a deadline to the client and the pod.
func startLate(t *testing.T) *rig {
	r := start(t, osdctest.Config{ExpiryGrace: time.Hour})
	r.Pace.PodPoll = time.Second
	r.client = r.Client(gpudev.Config{StateDir: r.stateDir})
	return r
}

// startWork leaves a process that saves when it is told to stop, and one that ignores that.
func (r *rig) startWork(sb *gpudev.Sandbox) {
	r.exec(sb, `setsid sh -c 'trap "echo saved >last; exit" TERM; : >/tmp/a; while :; do sleep 0.1; done' </dev/null >/dev/null 2>&1 &
		setsid sh -c 'trap "" TERM; : >/tmp/b; while :; do sleep 1; done' </dev/null >/dev/null 2>&1 &
		until [ -e /tmp/a ] && [ -e /tmp/b ]; do sleep 0.1; done`)
}

func (r *rig) reachDeadline(id string) {
	r.Put(osdctest.Prod, id, osdctest.Item{"expires_at": osdctest.Stamp(time.Now())})
}

func (r *rig) awaitPodCalls(n int) {
	r.t.Helper()
	before := r.PodCalls()
	r.eventually(func() bool { return r.PodCalls() >= before+n })
}

func TestWithNoClientAPodStopsItsWorkAndCancelsAtItsDeadline(t *testing.T) {
	r := startLate(t)
	sb := r.reserve(gpudev.Spec{Disk: "d", Detach: true})
	r.startWork(sb)
	require.NoError(t, r.client.Close())
	hold := r.Hold(osdctest.BackingUp)
	r.reachDeadline(sb.ID())
	r.await(sb.ID(), "cancelled")
	r.eventually(func() bool { return len(r.Pods()) == 0 })
	hold.Release()
	assert.Empty(t, r.Calls("cancellation"), "no client sent it")

	r.client = r.Client(gpudev.Config{})
	ended, err := r.client.List(t.Context(), gpudev.StatusExpired)
	require.NoError(t, err)
	assert.Len(t, ended, 1)
	assert.Equal(t, "saved\n", r.on("d", "cat last"))
}

func TestALiveClientLetsTheWorkStopBeforeTheCancel(t *testing.T) {
	r := startLate(t)
	sb := r.reserve(gpudev.Spec{Disk: "d"})
	r.startWork(sb)
	r.reachDeadline(sb.ID())
	<-sb.Done()
	require.ErrorIs(t, sb.Err(), gpudev.ErrExpired)
	r.await(sb.ID(), "cancelled")
	assert.Equal(t, "saved\n", r.on("d", "cat last"))
}

func TestAClientCancelsAtTheDeadlineIfThePodDoesNot(t *testing.T) {
	r := startLate(t)
	r.Pace.Handover = time.Second
	r.client = r.Client(gpudev.Config{})
	sb := r.reserve(gpudev.Spec{Disk: "d"})
	r.DenyPods(true)
	r.reachDeadline(sb.ID())
	r.await(sb.ID(), "cancelled")
}

func TestAPodEndsOnlyOnTheServersFreshWord(t *testing.T) {
	r := startLate(t)
	sb := r.reserve(gpudev.Spec{Disk: "d", Detach: true})
	r.startWork(sb)
	require.NoError(t, r.client.Close())
	r.DenyPods(true)
	r.reachDeadline(sb.ID())
	r.awaitPodCalls(1)
	r.Send(osdctest.Prod, `{"action": "extend_reservation", "extension_hours": 1, "reservation_id": "`+sb.ID()+`", "user_id": "`+osdctest.User+`"}`)
	r.Quiesce()
	r.DenyPods(false)
	r.awaitPodCalls(3)

	again, err := r.Client(gpudev.Config{}).Get(t.Context(), sb.ID())
	require.NoError(t, err)
	r.exec(again, "test ! -e last")
}

func TestTheSwitchWorksWhateverTheDisksOwnFilesSay(t *testing.T) {
	r := start(t, osdctest.Config{})
	r.on("d", `echo 'case $- in *i*) . ~/.bashrc_ext ;; esac' >.bashrc`) // Debian's does nothing for a script either
	owner := conformance.StartOwner(t, r.stateDir, r.Env(), gpudev.Spec{GPU: "h100", Disk: "d", OrphanTimeout: 5 * time.Second})
	id := owner.WaitReady()
	owner.Kill()
	r.await(id, "cancelled")
}

func TestASwitchThatCannotWorkIsReportedWithTheReason(t *testing.T) {
	r := start(t, osdctest.Config{})
	r.DenyPods(true)
	var told news
	require.NoError(t, r.reserve(gpudev.Spec{OnEvent: told.add}).Cancel())
	require.Len(t, told.with("cannot end itself"), 1)
	assert.Contains(t, told.with("cannot end itself")[0], "AccessDenied")
}

func TestAnImageWithoutTheCLIEndsItselfAndGetsNoWarning(t *testing.T) {
	r := startLate(t)
	var told news
	id := r.reserve(gpudev.Spec{Image: "example/bare", Detach: true, OnEvent: told.add}).ID()
	require.NoError(t, r.client.Close())
	require.Empty(t, told.with("cannot end itself"))
	r.reachDeadline(id)
	r.await(id, "cancelled")
}
