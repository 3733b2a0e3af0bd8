package osdc_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/osdc/osdctest"
)

func TestASpotPodWhoseSSHDStartsLateIsWaitedFor(t *testing.T) {
	r := start(t, osdctest.Config{SSHDelay: 3 * time.Second})
	assert.Equal(t, "up\n", r.exec(r.reserve(gpudev.Spec{GPU: "h100", GPUCount: 8, Spot: true}), "echo up"))
}

func TestALostSpotPodIsCancelledAtOnceSoThatItsDiskIsSaved(t *testing.T) {
	r := start(t, osdctest.Config{})
	spec := gpudev.Spec{GPU: "h100", Spot: true, Disk: "run"}
	sb := r.reserve(spec)
	cmd := sb.Shell(t.Context(), "echo step-7 >checkpoint; sleep 600")
	require.NoError(t, cmd.Start())
	r.exec(sb, "until [ -s checkpoint ]; do sleep 0.1; done")
	r.Preempt(sb.ID())
	require.ErrorIs(t, cmd.Wait(), gpudev.ErrPreempted)
	<-sb.Done()
	assert.Equal(t, "cancelled", r.Item(sb.ID()).Text("status"))
	assert.Equal(t, "step-7\n", r.exec(r.reserve(spec), "cat checkpoint"))
}

func TestAReplacementWaitsUntilTheLostPodsBackupHasBegun(t *testing.T) {
	r := start(t, osdctest.Config{Backup: 2 * time.Second})
	r.Pace.Snapshot = time.Minute
	r.client = r.Client(gpudev.Config{})
	spec := gpudev.Spec{GPU: "h100", Spot: true, Disk: "run"}
	sb := r.reserve(spec)
	r.exec(sb, "echo step-7 >checkpoint")
	hold := r.Hold(osdctest.Cancelled)
	r.Preempt(sb.ID())
	<-sb.Done()

	reads := len(r.Calls("GetItem"))
	reserved := inBackground(func() (err error) { sb, err = r.client.Reserve(t.Context(), spec); return err })
	r.eventually(func() bool { return len(r.Calls("GetItem")) > reads+10 || len(reserved) > 0 })
	hold.Release()
	require.NoError(t, <-reserved)
	assert.Equal(t, "step-7\n", r.exec(sb, "cat checkpoint"))
}

func TestAReclaimThatTheServerSeesFirstIsPreemption(t *testing.T) {
	r := start(t, osdctest.Config{NoSSH: true, PodChecks: time.Millisecond})
	sb := r.request(gpudev.Spec{GPU: "t4", Spot: true}, "active")
	r.Preempt(sb.ID())
	<-sb.Done()
	assert.ErrorIs(t, sb.Err(), gpudev.ErrPreempted)
	assert.ErrorContains(t, sb.Err(), "reclaimed by AWS")
}

func TestADroppedConnectionDoesNotCostASpotPod(t *testing.T) {
	r := start(t, osdctest.Config{})
	sb := r.reserve(gpudev.Spec{GPU: "h100", Spot: true})
	r.DropConnections(sb.ID())
	r.eventually(func() bool { _, err := sb.Exec(t.Context(), "true"); return err == nil })
	assert.Empty(t, r.Calls("cancellation"))
}

func TestNoCommandRunsOnAnotherReservationsPod(t *testing.T) {
	t.Parallel()
	for _, gpu := range []string{"h200", "h100"} { // cold, and warm
		t.Run(gpu, func(t *testing.T) {
			r := start(t, osdctest.Config{Warm: 2})
			sb, other := r.reserve(gpudev.Spec{GPU: gpu}), r.reserve(gpudev.Spec{GPU: gpu})
			r.Misroute(sb.ID(), other.ID())
			again, err := r.Client(gpudev.Config{}).Get(t.Context(), sb.ID())
			require.NoError(t, err)
			r.eventually(func() bool {
				ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
				defer cancel()
				_, err := again.Exec(ctx, "touch intruder")
				return err != nil && strings.Contains(err.Error(), "the tunnel led to pod "+other.Info().Instance)
			})
			r.exec(other, "test ! -e intruder")
		})
	}
}

func TestACustomImagesGreetingIsNoPartOfTheOutput(t *testing.T) {
	r := start(t, osdctest.Config{})
	assert.Equal(t, "only this\n", r.exec(r.reserve(gpudev.Spec{Image: "example/bare"}), "echo only this"))
}

func TestACommandThatTimesOutStopsOnThePod(t *testing.T) {
	r := start(t, osdctest.Config{})
	sb := r.reserve(gpudev.Spec{})
	ctx, cancel := context.WithCancel(t.Context())
	cmd := sb.Shell(ctx, "echo $$ >pid; exec sleep 600")
	require.NoError(t, cmd.Start())
	r.exec(sb, "until [ -s pid ]; do sleep 0.1; done")
	cancel()
	require.ErrorIs(t, cmd.Wait(), context.Canceled)
	r.exec(sb, `for _ in $(seq 300); do kill -0 "$(cat pid)" || exit 0; sleep 0.1; done; exit 1`)
}
