package conformance

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
)

func disksPersistAndClone(t *testing.T, b *bench) {
	ctx := t.Context()
	base, early, late := unique("base"), unique("early"), unique("late")
	if !b.Disks {
		_, err := b.client.CloneDisk(ctx, base, early)
		require.ErrorIs(t, err, errors.ErrUnsupported)
		return
	}
	t.Cleanup(func() {
		for _, name := range []string{late, early, base} {
			_ = b.client.DeleteDisk(context.Background(), name) // only after a failure is any left
		}
	})
	on := func(disk string) *gpudev.Sandbox {
		return b.reserve(t, func(spec *gpudev.Spec) { spec.Disk = disk })
	}
	holds := func(disk, want string) {
		t.Helper()
		sb := on(disk)
		assert.Equal(t, want, output(t, sb, "cat note"), "on disk %s", disk)
		require.NoError(t, sb.Cancel())
	}

	sb := on(base)
	output(t, sb, "echo one > note")
	assert.True(t, b.disk(t, base).InUse)
	_, err := b.client.Reserve(ctx, b.spec(func(spec *gpudev.Spec) { spec.Disk = base }))
	require.ErrorIs(t, err, gpudev.ErrDiskInUse)
	require.ErrorIs(t, b.client.DeleteDisk(ctx, base), gpudev.ErrDiskInUse)

	clone, err := b.client.CloneDisk(ctx, base, early)
	require.NoError(t, err)
	assert.Equal(t, early, clone.Name)
	output(t, sb, "echo two > note")
	_, err = b.client.CloneDisk(ctx, base, late)
	require.NoError(t, err)
	_, err = b.client.CloneDisk(ctx, base, early)
	require.ErrorIs(t, err, gpudev.ErrDiskExists)
	stillborn := unique("stillborn")
	_, err = b.client.CloneDisk(ctx, unique("absent"), stillborn)
	require.ErrorIs(t, err, gpudev.ErrNotFound)
	assert.Zero(t, b.disk(t, stillborn))
	output(t, sb, "echo three > note")
	require.NoError(t, sb.Cancel())

	holds(base, "three\n")
	holds(early, "one\n")
	holds(late, "two\n")
	for _, name := range []string{late, early, base} {
		require.NoError(t, b.client.DeleteDisk(ctx, name))
		assert.Zero(t, b.disk(t, name))
	}
	require.ErrorIs(t, b.client.DeleteDisk(ctx, base), gpudev.ErrNotFound)
}

func aCreatedDiskIsEmptyAndNeverReplaced(t *testing.T, b *bench) {
	ctx, name := t.Context(), unique("empty")
	created, err := b.client.CreateDisk(ctx, name)
	if !b.Disks {
		require.ErrorIs(t, err, errors.ErrUnsupported)
		return
	}
	require.NoError(t, err)
	t.Cleanup(func() { _ = b.client.DeleteDisk(context.Background(), name) }) // only after a failure is it left
	listed := b.disk(t, name)
	assert.Equal(t, name, created.Name)
	assert.Equal(t, listed.Location, created.Location)
	assert.Equal(t, listed.SizeGB, created.SizeGB)
	assert.False(t, listed.InUse)
	_, err = b.client.CreateDisk(ctx, "a*")
	require.ErrorIs(t, err, gpudev.ErrInvalid)
	_, err = b.client.CreateDisk(ctx, "nowhere/"+unique("lost"))
	require.ErrorIs(t, err, gpudev.ErrInvalid)

	required := func(spec *gpudev.Spec) { spec.Disk, spec.RequireDisk = name, true }
	sb := b.reserve(t, required)
	output(t, sb, "echo one >> note")
	_, err = b.client.CreateDisk(ctx, name)
	require.ErrorIs(t, err, gpudev.ErrDiskExists, "while it is held")
	require.NoError(t, sb.Cancel())
	_, err = b.client.CreateDisk(ctx, name)
	require.ErrorIs(t, err, gpudev.ErrDiskExists)

	sb = b.reserve(t, required)
	assert.Equal(t, "one\n", output(t, sb, "cat note"))
	require.NoError(t, sb.Cancel())
	require.NoError(t, b.client.DeleteDisk(ctx, name))
}

// disk returns the listed disk of this name, or the zero one.
func (b *bench) disk(t *testing.T, name string) gpudev.Disk {
	t.Helper()
	disks, err := b.client.Disks(t.Context())
	require.NoError(t, err)
	if i := slices.IndexFunc(disks, func(d gpudev.Disk) bool { return d.Name == name }); i >= 0 {
		return disks[i]
	}
	return gpudev.Disk{}
}
