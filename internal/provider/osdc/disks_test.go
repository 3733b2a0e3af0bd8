package osdc_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/osdc/osdctest"
)

// on runs a script on a disk, and gives the sandbox back.
func (r *rig) on(disk, script string) string {
	r.t.Helper()
	sb := r.reserve(gpudev.Spec{Disk: disk})
	defer func() { require.NoError(r.t, sb.Cancel()) }()
	return r.exec(sb, script)
}

// makeDisk leaves a disk with one snapshot, without logging in.
func (r *rig) makeDisk(spec gpudev.Spec) {
	r.t.Helper()
	require.NoError(r.t, r.request(spec, "active").Cancel())
	r.Quiesce()
}

func (r *rig) clone(source, target string, options ...gpudev.CloneOption) error {
	_, err := r.client.CloneDisk(r.t.Context(), source, target, options...)
	return err
}

func TestEachCloneOfARunningDiskIsCurrent(t *testing.T) {
	r := start(t, osdctest.Config{})
	base := r.reserve(gpudev.Spec{Disk: "base"})
	r.exec(base, "echo one >lr; touch old")
	require.NoError(t, r.clone("base", "first"))
	r.exec(base, "echo two >lr; rm old")
	require.NoError(t, r.clone("base", "second"))
	require.NoError(t, r.clone("base", "stale", gpudev.LastSnapshot()))
	assert.Equal(t, []string{base.ID()}, r.Billing())

	assert.Equal(t, "one\n", r.on("first", "test -e old && cat lr"))
	assert.Equal(t, "two\n", r.on("second", "test ! -e old && cat lr"))
	assert.Equal(t, "one\n", r.on("stale", "cat lr"), "what the server's own clone holds")
}

func TestClonesOfADiskStillBackingUpAreCurrentAndShareOneWait(t *testing.T) {
	r := start(t, osdctest.Config{})
	r.on("base", "echo old >f")
	r.Quiesce()
	hold := r.Hold(osdctest.BackingUp)
	r.on("base", "echo new >f")
	r.eventually(func() bool { return r.Disk(osdctest.Prod, "base")["is_backing_up"] == false }) // the server's own mistake

	var group errgroup.Group
	for _, target := range []string{"a", "b", "c"} {
		group.Go(func() error { return r.clone("base", target) })
	}
	r.eventually(func() bool { return len(r.Calls("reserve")) == 3 })
	hold.Release()
	require.NoError(t, group.Wait())
	assert.Len(t, r.Calls("reserve"), 3)
	assert.Equal(t, "new\n", r.on("c", "cat f"))
}

func TestAnUnusedCloneCanBeCloned(t *testing.T) {
	r := start(t, osdctest.Config{})
	r.on("base", "echo data >f")
	require.NoError(t, r.clone("base", "child"))
	require.NoError(t, r.clone("child", "grandchild"))
	assert.Equal(t, "data\n", r.on("grandchild", "cat f"))
}

func TestADiskLongAtRestIsClonedWithoutAReservation(t *testing.T) {
	r := start(t, noSSH)
	r.Pace.Backup = 0
	r.client = r.Client(gpudev.Config{})
	r.makeDisk(gpudev.Spec{Disk: "base"})
	r.eventually(func() bool { return r.Disk(osdctest.Prod, "base").Number("snapshot_count") == 1 })
	require.NoError(t, r.clone("base", "copy"))
	assert.Len(t, r.Calls("reserve"), 1)
}

func TestACloneThatCannotBeMadeSaysWhy(t *testing.T) {
	r := start(t, noSSH)
	r.makeDisk(gpudev.Spec{Disk: "base"})
	r.Send(osdctest.Prod, fromCLI+`"action": "create_disk", "disk_name": "empty"}`)
	r.Quiesce()
	assert.ErrorIs(t, r.clone("typo", "x"), gpudev.ErrNotFound)
	assert.ErrorIs(t, r.clone("base", "empty"), gpudev.ErrDiskExists)
	assert.ErrorContains(t, r.clone("empty", "x", gpudev.LastSnapshot()), "No snapshots or volumes found")
	assert.NoError(t, r.clone("base", "x", gpudev.LastSnapshot()), "a refusal leaves the name free")
}

func TestAnInterruptedCloneLeavesNoTarget(t *testing.T) {
	r := start(t, osdctest.Config{})
	base := r.reserve(gpudev.Spec{Disk: "base"})
	r.SetCapacity(osdctest.Prod, "cpu-x86", 0)
	ctx, interrupt := context.WithCancel(t.Context())
	cloned := inBackground(func() error { _, err := r.client.CloneDisk(ctx, "base", "copy"); return err })
	r.eventually(func() bool { return len(r.Billing()) == 2 })
	interrupt()
	require.ErrorIs(t, <-cloned, context.Canceled)
	assert.Equal(t, true, r.Disk(osdctest.Prod, "copy")["is_deleted"])
	assert.Equal(t, []string{base.ID()}, r.Billing())
}

// abandonClone leaves "copy" as an unfinished clone of the running disk "base".
func (r *rig) abandonClone() (base *gpudev.Sandbox) {
	base = r.reserve(gpudev.Spec{Disk: "base"})
	r.SetFaults(func(call osdctest.Call) osdctest.Fault {
		if call.Kind() == "reserve" || call.Kind() == "delete_disk" {
			return osdctest.Deny
		}
		return osdctest.None
	})
	require.ErrorContains(r.t, r.clone("base", "copy"), "may exist and be out of date")
	r.SetFaults(nil)
	return base
}

func TestCloningAgainNeverOverwritesWorkDoneOnAnUnfinishedTarget(t *testing.T) {
	r := start(t, osdctest.Config{})
	r.abandonClone()
	elsewhere, err := r.Client(gpudev.Config{}).Reserve(t.Context(), gpudev.Spec{Disk: "copy"})
	require.NoError(t, err)
	r.exec(elsewhere, "echo results >work")
	require.NoError(t, elsewhere.Cancel())

	require.ErrorIs(t, r.clone("base", "copy"), gpudev.ErrDiskExists)
	assert.Equal(t, "results\n", r.on("copy", "cat work"))
}

func TestAFailedCloneNeverDeletesADiskThatTookItsName(t *testing.T) {
	r := start(t, osdctest.Config{})
	r.on("base", "true")
	r.Quiesce()
	r.SetCapacity(osdctest.Prod, "cpu-x86", 0)
	r.fail("clone_disk", 1, osdctest.Deny)
	cloned := inBackground(func() error { return r.clone("base", "mine") })
	r.eventually(func() bool { return len(r.Calls("reserve")) == 2 })
	r.on("mine", "echo results >work")
	r.SetCapacity(osdctest.Prod, "cpu-x86", 1)

	require.ErrorIs(t, <-cloned, gpudev.ErrAuth)
	assert.Equal(t, "results\n", r.on("mine", "cat work"))
}

func TestAStaleTargetThatCouldNotBeRemovedIsRefusedUntilItIsClonedAgain(t *testing.T) {
	r := start(t, osdctest.Config{})
	base := r.abandonClone()
	_, err := r.client.Reserve(t.Context(), gpudev.Spec{Disk: "copy"})
	require.ErrorContains(t, err, "has not finished")

	r.exec(base, "echo later >f")
	require.NoError(t, base.Cancel())
	require.NoError(t, r.clone("base", "copy"))
	assert.Equal(t, "later\n", r.on("copy", "cat f"))
}

func TestDeleteTakesEffectAndTheNameIsNeverUsedAgain(t *testing.T) {
	r := start(t, noSSH)
	r.makeDisk(gpudev.Spec{Disk: "base"})
	r.makeDisk(gpudev.Spec{Disk: "old"})
	require.NoError(t, r.client.DeleteDisk(t.Context(), "old"))
	purge, err := time.Parse(time.DateOnly, r.Disk(osdctest.Prod, "old").Text("delete_date"))
	require.NoError(t, err)
	assert.WithinDuration(t, time.Now().AddDate(0, 0, 30), purge, 48*time.Hour)

	_, err = r.client.Reserve(t.Context(), gpudev.Spec{Disk: "old"})
	assert.ErrorContains(t, err, "was deleted")
	assert.ErrorIs(t, r.clone("base", "old"), gpudev.ErrDiskExists)
	assert.ErrorIs(t, r.client.DeleteDisk(t.Context(), "old"), gpudev.ErrNotFound)
	assert.ErrorIs(t, r.client.DeleteDisk(t.Context(), "typo"), gpudev.ErrNotFound)
	assert.Nil(t, r.Disk(osdctest.Prod, "typo"))
}

func TestADiskThatAnUnusedCloneDependsOnIsKept(t *testing.T) {
	r := start(t, noSSH)
	r.makeDisk(gpudev.Spec{Disk: "base"})
	require.NoError(t, r.clone("base", "copy", gpudev.LastSnapshot()))
	err := r.client.DeleteDisk(t.Context(), "base")
	require.ErrorIs(t, err, gpudev.ErrDiskInUse)
	assert.ErrorContains(t, err, "the clone copy")

	r.makeDisk(gpudev.Spec{Disk: "copy"})
	assert.NoError(t, r.client.DeleteDisk(t.Context(), "base"))
}

func TestAHeldDiskIsKnownWhateverItsFlagsSay(t *testing.T) {
	r := start(t, noSSH)
	r.makeDisk(gpudev.Spec{Disk: "d"})
	holder := r.request(gpudev.Spec{Disk: "d"}, "active")
	r.eventually(func() bool { return r.Disk(osdctest.Prod, "d")["in_use"] == false })

	elsewhere := r.Client(gpudev.Config{})
	disks, err := elsewhere.Disks(t.Context())
	require.NoError(t, err)
	require.Len(t, disks, 1)
	assert.Equal(t, []any{true, holder.ID(), 1024, osdctest.Prod}, []any{disks[0].InUse, disks[0].SandboxID, disks[0].SizeGB, disks[0].Location})
	assert.ErrorIs(t, elsewhere.DeleteDisk(t.Context(), "d"), gpudev.ErrDiskInUse)
	_, err = elsewhere.Reserve(t.Context(), gpudev.Spec{Disk: "d"})
	assert.ErrorIs(t, err, gpudev.ErrDiskInUse)
}

func TestADisksRecordNamesAHolderThatTheIndexLacks(t *testing.T) {
	r := start(t, osdctest.Config{NoSSH: true, IndexLag: time.Hour})
	holder := r.request(gpudev.Spec{Disk: "d"}, "active")

	elsewhere := r.Client(gpudev.Config{})
	disks, err := elsewhere.Disks(t.Context())
	require.NoError(t, err)
	require.Len(t, disks, 1)
	assert.Equal(t, holder.ID(), disks[0].SandboxID)
	_, err = elsewhere.Reserve(t.Context(), gpudev.Spec{Disk: "d", NoWait: true})
	assert.ErrorIs(t, err, gpudev.ErrDiskInUse)
}

func TestADiskWhoseNameWeWouldRefuseIsShownAsHeld(t *testing.T) {
	r := start(t, noSSH)
	r.Send(osdctest.Prod, fromCLI+`"gpu_type": "h200", "gpu_count": 1, "disk_name": "v1.2"}`)
	r.await(cliID, "active")
	disks, err := r.client.Disks(t.Context())
	require.NoError(t, err)
	require.Len(t, disks, 1)
	assert.Equal(t, []any{"v1.2", true, cliID}, []any{disks[0].Name, disks[0].InUse, disks[0].SandboxID})
}

func TestADiskIsHeldBeforeTheServerShowsItsReservation(t *testing.T) {
	r := start(t, noSSH)
	defer r.Hold(osdctest.InQueue).Release()
	r.reserve(gpudev.Spec{Disk: "d", NoWait: true})
	_, err := r.Client(gpudev.Config{StateDir: r.stateDir}).Reserve(t.Context(), gpudev.Spec{Disk: "d"})
	assert.ErrorIs(t, err, gpudev.ErrDiskInUse)
}

func TestADiskInTheOtherRegionIsNeverANewEmptyOne(t *testing.T) {
	r := start(t, noSSH)
	r.makeDisk(gpudev.Spec{Disk: "d"})
	for _, policy := range []func(osdctest.Call) osdctest.Fault{nil, osdctest.PublishedPolicy} {
		r.SetFaults(policy)
		_, err := r.client.Reserve(t.Context(), gpudev.Spec{Disk: "d", Spot: true})
		assert.ErrorContains(t, err, "disk d is in us-east-2, but this request runs in us-east-1")
	}
	assert.Len(t, r.Calls("reserve"), 1)
}

func TestUnderThePublishedPolicyReservingWorksAndDiskCallsNameTheRight(t *testing.T) {
	r := start(t, noSSH)
	r.SetFaults(osdctest.PublishedPolicy)
	r.makeDisk(gpudev.Spec{Disk: "d"})
	_, listErr := r.client.Disks(t.Context())
	_, requireErr := r.client.Reserve(t.Context(), gpudev.Spec{Disk: "d", RequireDisk: true})
	for _, err := range []error{listErr, requireErr, r.clone("d", "e"), r.client.DeleteDisk(t.Context(), "d")} {
		require.ErrorIs(t, err, gpudev.ErrAuth)
		assert.Regexp(t, `lacks dynamodb:(Query|GetItem) on pytorch-gpu-dev-disks in us-east-2`, err.Error())
	}
}

func TestANameThatOSDCWouldReportAsCreatedIsRefused(t *testing.T) {
	r := start(t, noSSH)
	create := func(name string) error { _, err := r.client.CreateDisk(t.Context(), name); return err }
	require.NoError(t, create("us-east-1/base"))
	require.ErrorIs(t, create("base"), gpudev.ErrDiskExists, "in the other region")
	require.NoError(t, create("gone"))
	require.NoError(t, r.client.DeleteDisk(t.Context(), "gone"))
	require.ErrorContains(t, create("gone"), "never frees a disk's name")
	assert.Len(t, r.Calls("create_disk"), 2)
	assert.Empty(t, r.Calls("reserve"))
}
