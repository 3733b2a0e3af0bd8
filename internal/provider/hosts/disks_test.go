package hosts_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/testkit/sshd"
)

func TestADiskTiesASandboxToItsHost(t *testing.T) {
	t.Parallel()
	first, second := startHost(t, 1, sshd.Config{}), startHost(t, 1, sshd.Config{})
	client := newClient(t, first.alias, second.alias)
	sb := reserve(t, client, gpudev.Spec{Disk: second.alias + "/data"})
	output(t, sb, "echo kept >note; echo hidden >unreadable; chmod 0 unreadable")
	require.NoError(t, sb.Cancel())

	_, err := client.CloneDisk(t.Context(), "data", "half")
	require.ErrorContains(t, err, "unreadable")
	disks, err := client.Disks(t.Context())
	require.NoError(t, err)
	require.Len(t, disks, 1)
	assert.Equal(t, second.alias, disks[0].Location)

	other := reserve(t, newClient(t, second.alias), gpudev.Spec{})
	sb = queue(t, client, gpudev.Spec{Disk: "data"}) // though the first host is idle
	require.NoError(t, other.Cancel())
	assert.Equal(t, "kept", output(t, sb, "cat note"))
	require.NoError(t, sb.Cancel())

	second.PowerOff()
	_, err = client.Reserve(t.Context(), gpudev.Spec{Disk: "data"})
	require.ErrorContains(t, err, "disk data may be on a host that cannot be asked")
	assert.NoDirExists(t, filepath.Join(first.Home, ".gpudev-hosts/disks/data"))
}

func TestADiskInASharedHomeHasOneHolderAndOutlivesAHost(t *testing.T) {
	t.Parallel()
	first := startHost(t, 1, sshd.Config{})
	second := startHost(t, 1, sshd.Config{HomeOf: first.Server})
	client := clientWith(t, gpudev.HostsConfig{Targets: []string{first.alias, second.alias}, Timeout: 30 * time.Second})
	sb := reserve(t, client, gpudev.Spec{Disk: "data"})
	output(t, sb, "echo kept >note")
	disks, err := client.Disks(t.Context())
	require.NoError(t, err)
	require.Len(t, disks, 1)
	_, err = newClient(t, second.alias).Reserve(t.Context(), gpudev.Spec{Disk: "data"})
	require.ErrorIs(t, err, gpudev.ErrDiskInUse)

	first.PowerOff()
	require.ErrorIs(t, awaitEnd(t, sb), gpudev.ErrPreempted)
	sb = reserve(t, client, gpudev.Spec{Disk: "data"})
	assert.Equal(t, "kept", output(t, sb, "cat note"))

	require.NoError(t, first.PowerOn())
	await(t, "the first host has cleared its sandbox away", func() bool {
		left, err := os.ReadDir(filepath.Join(first.Home, ".gpudev-hosts/sandboxes"))
		return err == nil && len(left) == 1
	})
	_, err = newClient(t, first.alias).Reserve(t.Context(), gpudev.Spec{Disk: "data"})
	require.ErrorIs(t, err, gpudev.ErrDiskInUse)
}

func TestTheCloneOfADiskThatIsALinkHasFilesOfItsOwn(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]sshd.Config{"coreutils": {}, "busybox": {Busybox: true}} {
		t.Run(name, func(t *testing.T) {
			h := startHost(t, 0, config)
			client := newClient(t, h.alias)
			require.NoError(t, reserve(t, client, gpudev.Spec{Disk: "data"}).Cancel())
			h.run(`mv .gpudev-hosts/disks/data/home big; ln -s "$PWD/big" .gpudev-hosts/disks/data/home; echo first >big/note`)
			_, err := client.CloneDisk(t.Context(), "data", "copy")
			require.NoError(t, err)
			assert.Equal(t, "first", output(t, reserve(t, client, gpudev.Spec{Disk: "copy"}), "cat note; echo second >note"))
			require.NoError(t, client.DeleteDisk(t.Context(), "data"))
			assert.Equal(t, "first", h.run("cat big/note"))
		})
	}
}

func TestADirThatHasTheUsersOwnFilesKeepsThem(t *testing.T) {
	t.Parallel()
	for _, folder := range []string{"ended", "work"} {
		t.Run(folder, func(t *testing.T) {
			h := startHost(t, 0, sshd.Config{})
			file := "projects/" + folder + "/thesis.tex"
			h.run("mkdir -p projects/" + folder + "; touch -t 202001010000 " + file)
			client := clientWith(t, gpudev.HostsConfig{Targets: []string{h.alias}, Dir: "projects"})
			require.NoError(t, reserve(t, client, gpudev.Spec{}).Cancel())
			assert.FileExists(t, filepath.Join(h.Home, file))
		})
	}
}

func TestADiskIsCreatedOnTheFirstHostUnlessOneIsNamed(t *testing.T) {
	t.Parallel()
	first, second := startHost(t, 1, sshd.Config{}), startHost(t, 1, sshd.Config{})
	client := newClient(t, first.alias, second.alias)
	for reference, want := range map[string]string{"plain": first.alias, second.alias + "/data": second.alias} {
		disk, err := client.CreateDisk(t.Context(), reference)
		require.NoError(t, err)
		assert.Equal(t, want, disk.Location)
	}
	_, err := client.CreateDisk(t.Context(), "data")
	require.ErrorIs(t, err, gpudev.ErrDiskExists)

	second.PowerOff()
	_, err = client.CreateDisk(t.Context(), "data")
	require.ErrorContains(t, err, "disk data may be on a host that cannot be asked")
	assert.NoDirExists(t, filepath.Join(first.Home, ".gpudev-hosts/disks/data"))
}

func TestANewDiskAmongSeveralProvidersNeedsItsLocation(t *testing.T) {
	t.Parallel()
	h := startHost(t, 1, sshd.Config{})
	client := clientWith(t, gpudev.HostsConfig{Targets: []string{h.alias}}, gpudev.Local(gpudev.LocalConfig{}))
	_, err := client.CreateDisk(t.Context(), "data")
	require.ErrorIs(t, err, gpudev.ErrInvalid)
	require.ErrorContains(t, err, "local/data")
	for reference, want := range map[string]string{"local/data": "local", "hosts/data": "hosts", h.alias + "/more": "hosts"} {
		disk, err := client.CreateDisk(t.Context(), reference)
		require.NoError(t, err)
		assert.Equal(t, want, disk.Provider)
	}
}
