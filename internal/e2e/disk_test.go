package e2e

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/provider"
)

func TestACloneIsAnnouncedAndListed(t *testing.T) {
	r := newRig(t)
	sb := r.reserve(gpudev.Spec{Disk: "base"})
	clone, err := r.CloneDisk(t.Context(), "scripted/base", "copy", gpudev.LastSnapshot(), nil)
	require.NoError(t, err)
	assert.Equal(t, "scripted", clone.Location)
	r.awaitEvent(gpudev.EventDisk, "Cloned base → copy (")
	disks, err := r.Disks(t.Context())
	require.NoError(t, err)
	require.Len(t, disks, 2)
	assert.Equal(t, sb.ID(), disks[0].SandboxID)
	assert.False(t, disks[1].InUse)
}

func TestBadDiskNamesAreRefused(t *testing.T) {
	r := newRig(t)
	for _, name := range []string{"", "..", "a/b/c", "a b", "a\n", "é", "*", strings.Repeat("a", 129)} {
		_, asSource := r.CloneDisk(t.Context(), name, "copy")
		_, asTarget := r.CloneDisk(t.Context(), "base", name)
		for _, err := range []error{asSource, asTarget, r.DeleteDisk(t.Context(), name)} {
			require.ErrorIs(t, err, gpudev.ErrInvalid, "%q", name)
		}
	}
}

func TestADiskElsewhereIsAnErrorAndNeverANewEmptyOne(t *testing.T) {
	r := newRig(t, twoMarkets()...)
	ctx := t.Context()
	first := r.reserve(gpudev.Spec{GPU: "west/h100", Disk: "data"})
	r.exec(first, "echo weights > model")
	require.NoError(t, first.Cancel())

	for _, disk := range []string{"data", "west/data"} {
		_, err := r.Reserve(ctx, gpudev.Spec{GPU: "east/h100", Disk: disk})
		require.ErrorIs(t, err, gpudev.ErrInvalid)
		assert.ErrorContains(t, err, "west")
	}
	assert.Zero(t, r.count(callCreate))
	_, err := r.CloneDisk(ctx, "data", "east/copy")
	require.ErrorIs(t, err, gpudev.ErrInvalid)

	for _, spec := range []gpudev.Spec{{GPU: "cheapest", Disk: "data"}, {GPU: "h100", Disk: "west/data"}} {
		sb := r.reserve(spec)
		assert.Equal(t, "weights", r.exec(sb, "cat model"))
		require.NoError(t, sb.Cancel())
	}
}

func TestADiskNameOnTwoProvidersNeedsItsLocation(t *testing.T) {
	r := newRig(t, twoMarkets()...)
	ctx := t.Context()
	for _, disk := range []string{"east/data", "west/data"} {
		require.NoError(t, r.reserve(gpudev.Spec{Disk: disk}).Cancel())
	}
	err := r.DeleteDisk(ctx, "data")
	require.ErrorIs(t, err, gpudev.ErrInvalid)
	assert.ErrorContains(t, err, "write east/data or west/data")
	require.NoError(t, r.DeleteDisk(ctx, "east/data"))
	require.NoError(t, r.DeleteDisk(ctx, "data"))
	require.ErrorIs(t, r.DeleteDisk(ctx, "data"), gpudev.ErrNotFound)
}

func TestACloneThatBorrowsASandboxLeavesItsOtherUsersAlone(t *testing.T) {
	r := newRig(t)
	ctx := t.Context()
	sb := r.reserve(gpudev.Spec{Disk: "base"})
	client := r.client(gpudev.Config{})
	var meanwhile *gpudev.Sandbox
	r.clone = func(machines provider.Machines) error {
		first, err := machines.Attach(ctx, sb.ID())
		require.NoError(t, err)
		second, err := machines.Attach(ctx, sb.ID())
		require.NoError(t, err)
		meanwhile, err = client.Get(ctx, sb.ID())
		require.NoError(t, err)
		helper, err := machines.Reserve(ctx, provider.Want{GPU: "cpu"})
		require.NoError(t, err)
		return errors.Join(first.Release(), second.Run(ctx, "true", nil, nil), second.Release(), helper.Run(ctx, "true", nil, nil), helper.Release())
	}
	_, err := client.CloneDisk(ctx, "base", "copy")
	require.NoError(t, err)
	assert.Equal(t, "alive", r.exec(meanwhile, "echo alive"))
	assert.Equal(t, []string{sb.ID()}, r.running())
}

func TestAMissingDiskThatIsRequiredNamesItsField(t *testing.T) {
	_, err := newRig(t).Reserve(t.Context(), gpudev.Spec{Disk: "absent", RequireDisk: true})
	require.ErrorIs(t, err, gpudev.ErrNotFound)
	var failure *gpudev.Error
	require.ErrorAs(t, err, &failure)
	assert.Equal(t, "Spec.Disk", failure.Field)
}
