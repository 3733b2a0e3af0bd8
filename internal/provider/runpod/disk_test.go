package runpod_test

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider/cloud/cloudtest"
	"github.com/gpudev-go/gpudev/internal/provider/runpod/runpodtest"
)

func volumeNames(cloud *runpodtest.Cloud) []string {
	var names []string
	for _, v := range cloud.Volumes() {
		names = append(names, v.DataCenter+"/"+v.Name)
	}
	return names
}

func TestDiskIsTheHomeFolderAndHoldsNoSSHKey(t *testing.T) {
	cloud, u := start(t)
	sb := u.Must(gpudev.Spec{Disk: "work"})
	assert.Equal(t, "/workspace /workspace", u.Output(sb, `echo a >/home/dev/a; echo $HOME $PWD`))
	entries, err := os.ReadDir(cloud.Volumes()[0].Folder)
	require.NoError(t, err)
	require.Len(t, entries, 1)
	assert.Equal(t, "a", entries[0].Name())
}

func TestNewDiskFollowsThePodToADataCentreWithRoom(t *testing.T) {
	cloud, u := start(t, func(b *behaviour) { b.Full = []string{"EU-RO-1"} })
	u.Must(gpudev.Spec{Disk: "work"})
	assert.Equal(t, []string{"US-KS-2/work"}, volumeNames(cloud))
}

func TestExistingDiskIsNeverReplacedByAnEmptyOneElsewhere(t *testing.T) {
	cloud, u := start(t, func(b *behaviour) { b.Full = []string{"EU-RO-1"} })
	cloud.AddVolume("work", "EU-RO-1")
	assert.ErrorIs(t, u.Refusal(gpudev.Spec{Disk: "work"}), gpudev.ErrNoCapacity)
	assert.ErrorContains(t, u.Refusal(gpudev.Spec{Disk: "US-KS-2/work"}), "EU-RO-1/work")
	assert.Equal(t, []string{"EU-RO-1/work"}, volumeNames(cloud))

	cloud.AddVolume("work", "US-KS-2")
	assert.ErrorIs(t, u.DeleteDisk(t.Context(), "work"), gpudev.ErrInvalid)
	require.NoError(t, u.DeleteDisk(t.Context(), "US-KS-2/work"))
	assert.Equal(t, []string{"EU-RO-1/work"}, volumeNames(cloud))
}

func TestDiskIsHeldBeforeAnyListingShowsItsPod(t *testing.T) {
	cloud, u := start(t, func(b *behaviour) { b.ListingLag = time.Second })
	var both sync.WaitGroup
	problems := make([]error, 2)
	for i := range problems {
		both.Go(func() { _, problems[i] = u.Try(gpudev.Spec{Disk: "work"}) })
	}
	both.Wait()
	if problems[0] != nil {
		problems[0], problems[1] = problems[1], problems[0]
	}
	assert.NoError(t, problems[0])
	assert.ErrorIs(t, problems[1], gpudev.ErrDiskInUse)
	assert.Len(t, cloud.Volumes(), 1)
	assert.Len(t, cloud.Calls(runpodtest.CreatePod), 1)
}

func TestDiskOfSomebodyElsesPodIsLeftAlone(t *testing.T) {
	cloud, u := start(t)
	cloud.AddForeignPod("notebook", cloud.AddVolume("work", "EU-RO-1").ID)
	assert.ErrorIs(t, u.Refusal(gpudev.Spec{Disk: "work"}), gpudev.ErrDiskInUse)
	assert.ErrorIs(t, u.DeleteDisk(t.Context(), "work"), gpudev.ErrDiskInUse)
	_, err := u.CloneDisk(t.Context(), "work", "copy")
	assert.ErrorIs(t, err, gpudev.ErrDiskInUse)
	assert.Equal(t, []string{"EU-RO-1/work"}, volumeNames(cloud))
}

func TestClonesOfAnIdleDiskAtOnceAreWhole(t *testing.T) {
	cloud, u := start(t)
	source := cloud.AddVolume("work", "US-KS-2")
	require.NoError(t, os.WriteFile(filepath.Join(source.Folder, "weights"), []byte("1234"), 0o600))
	var both sync.WaitGroup
	for _, target := range []string{"a", "b"} {
		both.Go(func() {
			_, err := u.CloneDisk(t.Context(), "work", target)
			assert.NoError(t, err)
		})
	}
	both.Wait()
	assert.ElementsMatch(t, []string{"US-KS-2/work", "US-KS-2/a", "US-KS-2/b"}, volumeNames(cloud))
	for _, v := range cloud.Volumes() {
		weights, err := os.ReadFile(filepath.Join(v.Folder, "weights"))
		require.NoError(t, err)
		assert.Equal(t, "1234", string(weights))
		assert.Equal(t, source.Size, v.Size)
	}
	assert.Empty(t, cloud.Existing())
	assert.Contains(t, cloud.Calls(runpodtest.CreatePod)[0].Body, "NVIDIA L4", "the cheapest card does the copy")
}

func TestACopysTwoPodsAreAdmittedTogether(t *testing.T) {
	cloud, u := start(t)
	cloud.AddVolume("a", "US-KS-2")
	cloud.AddVolume("b", "US-KS-2")
	require.NoError(t, u.SetLimits(t.Context(), gpudev.Limits{GPUs: 1}))
	_, err := u.CloneDisk(t.Context(), "a", "none")
	require.ErrorContains(t, err, "takes 2 GPUs at once")
	assert.Empty(t, cloud.Calls(runpodtest.CreatePod))

	require.NoError(t, u.SetLimits(t.Context(), gpudev.Limits{Day: 1})) // less than one pod would hold
	_, err = u.CloneDisk(t.Context(), "a", "frugal")
	require.NoError(t, err)

	require.NoError(t, u.SetLimits(t.Context(), gpudev.Limits{GPUs: 2}))
	var both sync.WaitGroup
	for _, source := range []string{"a", "b"} {
		both.Go(func() {
			_, err := u.CloneDisk(t.Context(), source, source+"2")
			assert.NoError(t, err)
		})
	}
	both.Wait()
}

func TestFailedCloneLeavesNoVolumeAndNoPod(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(*runpodtest.Cloud){
		"the copy fails": func(c *runpodtest.Cloud) {
			c.Set(func(b *behaviour) { b.Programs = map[string]string{"tar": "echo no space left >&2; exit 2"} })
		},
		"there is no stock": func(c *runpodtest.Cloud) { c.Set(func(b *behaviour) { b.Full = []string{"EU-RO-1"} }) },
		"the rename fails": func(c *runpodtest.Cloud) {
			c.Answer(runpodtest.RenameVolume, cloudtest.Response{Status: 500, Body: "internal error"})
		},
	} {
		t.Run(name, func(t *testing.T) {
			cloud, u := start(t)
			require.NoError(t, os.WriteFile(filepath.Join(cloud.AddVolume("work", "EU-RO-1").Folder, "weights"), []byte("1234"), 0o600))
			spoil(cloud)
			_, err := u.CloneDisk(t.Context(), "work", "copy")
			require.Error(t, err)
			assert.Equal(t, []string{"EU-RO-1/work"}, volumeNames(cloud))
			assert.Empty(t, cloud.Existing())
		})
	}
}

func TestUnfinishedCloneIsHiddenAndLaterDeleted(t *testing.T) {
	cloud, u := start(t)
	cloud.AddVolume("work", "EU-RO-1")
	var outage atomic.Bool
	cloud.Inject(func(call cloudtest.Call) cloudtest.Fault {
		if call.Route == runpodtest.RenameVolume {
			outage.Store(true)
		}
		if outage.Load() {
			return cloudtest.ServerError
		}
		return cloudtest.None
	})
	_, err := u.CloneDisk(t.Context(), "work", "copy")
	assert.ErrorContains(t, err, "left over")
	cloud.Inject(nil)
	disks, err := u.Disks(t.Context())
	require.NoError(t, err)
	assert.Len(t, disks, 1)
	assert.Len(t, cloud.Volumes(), 2)

	require.NoError(t, u.Must(gpudev.Spec{}).Cancel())
	assert.Equal(t, []string{"EU-RO-1/work"}, volumeNames(cloud))
}

func TestCreatedDiskRentsNoPodAndNoNameIsUsedTwice(t *testing.T) {
	cloud, u := start(t, func(b *behaviour) { b.ListingLag = 200 * time.Millisecond })
	var both sync.WaitGroup
	problems := make([]error, 2)
	for i := range problems {
		both.Go(func() { _, problems[i] = u.CreateDisk(t.Context(), "US-KS-2/work") })
	}
	both.Wait()
	assert.Contains(t, problems, nil)
	assert.ErrorIs(t, errors.Join(problems...), gpudev.ErrDiskExists)
	for reference, want := range map[string]error{
		"EU-RO-1/work": gpudev.ErrDiskExists, "AP-JP-1/other": gpudev.ErrInvalid, "gpudev-partial-x": gpudev.ErrInvalid,
	} {
		_, err := u.CreateDisk(t.Context(), reference)
		assert.ErrorIs(t, err, want, reference)
	}
	assert.Equal(t, []string{"US-KS-2/work"}, volumeNames(cloud))
	assert.Empty(t, cloud.Billing())
}
