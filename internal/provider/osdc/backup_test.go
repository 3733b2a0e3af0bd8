package osdc_test

import (
	"context"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/osdc"
	"github.com/gpudev-go/gpudev/internal/provider/osdc/osdctest"
)

func TestADiskThatTheServerExpiredIsWaitedForUntilItsPodIsGone(t *testing.T) {
	r := start(t, noSSH)
	r.Pace.Allocation = time.Hour
	r.client = r.Client(gpudev.Config{})
	hold := r.Hold(osdctest.BackingUp)
	r.Send(osdctest.Prod, fromCLI+`"gpu_type": "h200", "gpu_count": 1, "disk_name": "d", "duration_hours": 0.00001}`)
	r.await(cliID, "expired")

	var told news
	var sb *gpudev.Sandbox
	reserved := inBackground(func() (err error) {
		sb, err = r.client.Reserve(t.Context(), gpudev.Spec{Disk: "d", NoWait: true, OnEvent: told.add})
		return err
	})
	r.eventually(func() bool { return len(told.with("still attached")) > 0 || len(reserved) > 0 })
	require.Empty(t, r.Calls("reserve"), "the server would fail it")
	hold.Release()
	require.NoError(t, <-reserved)
	r.await(sb.ID(), "active")
}

// scanned leaves disk d at its second version, and a scanner's copy of its first.
func (r *rig) scanned() {
	r.on("d", "echo one >version")
	r.on("d", "echo two >version")
	r.Quiesce()
	r.CopySnapshot(osdctest.Prod, "d")()
}

func TestADiskRestoredFromAnOldCopyIsRefusedOnce(t *testing.T) {
	r := start(t, osdctest.Config{})
	r.scanned()
	_, err := r.client.Reserve(t.Context(), gpudev.Spec{Disk: "d"})
	require.ErrorIs(t, err, gpudev.ErrFailed)
	assert.ErrorContains(t, err, "older snapshot")
	assert.Equal(t, "one\n", r.on("d", "cat version"))
}

func TestACloneOfAnOldCopyIsRefused(t *testing.T) {
	r := start(t, osdctest.Config{})
	r.Pace.Backup = 0
	r.client = r.Client(gpudev.Config{})
	r.scanned()
	r.eventually(func() bool { return r.Disk(osdctest.Prod, "d")["is_backing_up"] == false })
	require.NoError(t, r.clone("d", "copy"))
	_, err := r.client.Reserve(t.Context(), gpudev.Spec{Disk: "copy"})
	assert.ErrorContains(t, err, "older snapshot")
}

func TestAWaitForASnapshotThatIsNoBackupSaysSo(t *testing.T) {
	r := start(t, noSSH)
	r.Pace.Backup = 0
	r.client = r.Client(gpudev.Config{})
	r.makeDisk(gpudev.Spec{Disk: "d"})
	complete := r.CopySnapshot(osdctest.Prod, "d")
	var told news
	sb := r.request(gpudev.Spec{Disk: "d", OnEvent: told.add}, "queued")
	r.awaitNews(&told, "Waiting for disk snapshot")
	assert.NotEmpty(t, told.with("scanner"))
	complete()
	r.await(sb.ID(), "active")
}

func TestACancelWaitsForAClonesFirstSnapshotOfItsDisk(t *testing.T) {
	r := start(t, noSSH)
	r.Pace.Allocation = time.Hour
	base := r.request(gpudev.Spec{Disk: "base"}, "active")
	hold := r.Hold(osdctest.BackingUp)
	defer hold.Release()
	client := r.Client(gpudev.Config{StateDir: r.stateDir})
	cloned := inBackground(func() error {
		_, err := client.CloneDisk(t.Context(), "base", "copy", gpudev.LastSnapshot())
		return err
	})
	<-hold.Reached

	driver, err := osdc.Handle(r.DriverConfig()).Open(provider.Env{Dir: filepath.Join(r.stateDir, "osdc")})
	require.NoError(t, err)
	assert.ErrorContains(t, driver.End(t.Context(), provider.Ref{ID: base.ID()}), "first snapshot")
	assert.Empty(t, r.Calls("cancellation"))

	hold.Release()
	require.NoError(t, <-cloned)
	require.NoError(t, base.Cancel())
}

func TestAnInterruptedCloneDoesNotKeepItsOwnHelperForTheFirstSnapshot(t *testing.T) {
	r := start(t, osdctest.Config{})
	r.Pace.Allocation = time.Hour
	client := r.Client(gpudev.Config{StateDir: r.stateDir})
	_, err := client.CreateDisk(t.Context(), "base")
	require.NoError(t, err)
	hold := r.Hold(osdctest.BackingUp)
	defer hold.Release()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	cloned := inBackground(func() error {
		_, err := client.CloneDisk(ctx, "base", "copy")
		return err
	})
	<-hold.Reached

	interrupt()
	r.eventually(func() bool { return len(r.Calls("cancellation")) > 0 })
	hold.Release()
	require.ErrorIs(t, <-cloned, context.Canceled)
	r.requireNothingLeft()
}
