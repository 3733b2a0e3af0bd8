package e2e

import (
	"crypto/ed25519"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider"
)

func flushingBy(line string) *script {
	return &script{rented: true, access: func(access *provider.Access) { access.Flush = line }}
}

const savesWhenStopped = `trap 'sleep 1; echo saved >> log; exit' TERM; echo up; sleep 600 & wait`

// unlessChecked spares the sandbox of logOnDisk a slow flush of its own.
const unlessChecked = "[ ! -e checked ] || exit 0; "

func (r *rig) logOnDisk() string {
	return r.exec(r.reserve(gpudev.Spec{Disk: "work", RequireDisk: true}), "touch checked; cat log")
}

func TestCancelStopsCommandsAndThenFlushesTheDisk(t *testing.T) {
	r := newRig(t, flushingBy("echo flushed >> log"))
	sb := r.reserve(gpudev.Spec{Disk: "work"})
	cmd := r.launch(t.Context(), sb, savesWhenStopped)
	require.NoError(t, sb.Cancel())
	require.ErrorIs(t, cmd.Wait(), gpudev.ErrCancelled)
	assert.Equal(t, "saved\nflushed", r.logOnDisk())
}

func TestReapLeavesALiveOwnerTheTimeToSave(t *testing.T) {
	r := newRig(t, flushingBy(""))
	sb := r.reserve(gpudev.Spec{Disk: "work"})
	r.launch(t.Context(), sb, savesWhenStopped)
	cancelled := inBackground(sb.Cancel)
	r.await("the release to begin", func() bool { return sb.Info().EndReason != "" })
	r.reap()
	require.NoError(t, cancelled())
	assert.Equal(t, "saved", r.logOnDisk())
}

func TestAHandleThatNeverLoggedInFlushesTheDiskToo(t *testing.T) {
	r := newRig(t, flushingBy("echo flushed >> log"))
	owner := r.startOwner(ownerPlan{Disk: "work", Detach: true})
	owner.kill()
	require.NoError(t, r.find(owner.id).Cancel())
	assert.Equal(t, "flushed", r.logOnDisk())
}

func TestAFailedFlushNeverBlocksTheRelease(t *testing.T) {
	t.Parallel()
	for _, line := range []string{"exit 1", "sleep 600"} {
		t.Run(line, func(t *testing.T) {
			r := newRig(t, flushingBy(line))
			require.NoError(t, r.reserve(gpudev.Spec{Disk: "work"}).Cancel())
			r.requireNothingLeft()
			r.awaitEvent(gpudev.EventWarning, "Could not flush the disk")
		})
	}
}

func TestAFlushThatIsGettingFurtherIsWaitedFor(t *testing.T) {
	r := newRig(t, flushingBy(unlessChecked+"for i in $(seq 60); do echo; sleep 0.2; done; echo flushed >> log"))
	r.setConfirmTimeout(8 * time.Second)
	require.NoError(t, r.reserve(gpudev.Spec{Disk: "work"}).Cancel())
	r.awaitEvent(gpudev.EventNotice, "Waiting for the last writes")
	assert.Equal(t, "flushed", r.logOnDisk())
}

// slowFlush gets further for as long as it takes, in whole seconds.
func slowFlush(takes time.Duration) *script {
	return flushingBy(unlessChecked + fmt.Sprintf("for i in $(seq %d); do echo; sleep 1; done; echo flushed >> log", takes/time.Second))
}

func TestTheSwitchSparesAnOwnerThatIsFlushing(t *testing.T) {
	r := newRig(t, slowFlush(pastOrphanTimeout+7*time.Second)) // the watchdog's own flush may take five
	require.NoError(t, r.reserve(gpudev.Spec{Disk: "work", OrphanTimeout: briefOrphanTimeout}).Cancel())
	assert.Equal(t, "flushed", r.logOnDisk())
}

func TestAReapThatCannotLogInWaitsForAnothersFlush(t *testing.T) {
	t.Parallel()
	for name, detach := range map[string]bool{"owned": false, "detached": true} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, slowFlush(22*time.Second))
			_, key, err := ed25519.GenerateKey(nil)
			require.NoError(t, err)
			signer, err := ssh.NewSignerFromKey(key)
			require.NoError(t, err)
			reaper := r.client(gpudev.Config{Signers: []ssh.Signer{signer}, Providers: r.confirmingWithin(18 * time.Second)})

			cancelled := inBackground(r.reserve(gpudev.Spec{Disk: "work", Detach: detach}).Cancel)
			r.awaitEvent(gpudev.EventNotice, "Waiting for the last writes")
			_, err = reaper.Reap(t.Context())
			require.NoError(t, err)
			require.NoError(t, cancelled())
			assert.Equal(t, "flushed", r.logOnDisk())
		})
	}
}
