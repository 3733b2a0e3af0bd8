package artifact_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/store/artifact"
)

// onSmallDisk runs a test again in a process that has a disk of its own.
func onSmallDisk(t *testing.T, size int, test func(dir string)) {
	const variable = "GPUDEV_TEST_SMALL_DISK"
	if dir := os.Getenv(variable); dir != "" {
		test(dir)
		return
	}
	const mount = `mount -t tmpfs -o "size=$0" tmpfs "$GPUDEV_TEST_SMALL_DISK" && exec "$@"`
	inside := func(command ...string) ([]byte, error) {
		cmd := exec.CommandContext(t.Context(), "unshare", append([]string{"-rm", "sh", "-c", mount, strconv.Itoa(size)}, command...)...)
		cmd.Env = append(os.Environ(), variable+"="+t.TempDir())
		return cmd.CombinedOutput()
	}
	if said, err := inside("true"); err != nil {
		t.Skipf("cannot mount a small disk: %v: %s", err, said)
	}
	said, err := inside(os.Args[0], "-test.run=^"+t.Name()+"$")
	require.NoError(t, err, "%s", said)
}

func TestAVersionCanBeDeletedFromAFullDisk(t *testing.T) {
	const size = 4 << 20
	onSmallDisk(t, size, func(dir string) {
		p := place{dir, "", artifact.OpenFolder(dir)}
		for _, version := range []artifact.Version{p.publish(t, files{"w": noise(1, size/4)}), p.publish(t, files{"w": noise(2, size/4)})} {
			require.ErrorIs(t, os.WriteFile(filepath.Join(dir, version.String()), make([]byte, size), 0o600), syscall.ENOSPC)
			require.NoError(t, artifact.OpenFolder(dir).Delete(t.Context(), version))
		}
		require.Zero(t, p.storedBytes(t))
	})
}
