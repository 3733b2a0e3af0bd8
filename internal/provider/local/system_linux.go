package local

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/gpudev-go/gpudev/internal/provider/local/box"
)

const locale = "C.UTF-8"

func hostName() string {
	name, _ := os.Hostname()
	return name
}

// mountHome shows home at /home/dev. A user cannot make that mount point, so
// /home is replaced by a folder in memory that links to its entries, now at
// aside. It is built on the folder scaffold, which is free again afterwards.
func mountHome(home, aside, scaffold string) error {
	entries, err := os.ReadDir("/home")
	if err != nil {
		return box.Refusal(err)
	}
	if err := box.Mount("tmpfs", scaffold, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV); err != nil {
		return err
	}
	// Or it would appear inside itself, when the state folder is under /home.
	if err := box.Mount("", scaffold, "", unix.MS_UNBINDABLE); err != nil {
		return err
	}
	for name, source := range map[string]string{filepath.Base(aside): "/home", filepath.Base(devHome): home} {
		if err := box.Bind(source, filepath.Join(scaffold, name)); err != nil {
			return err
		}
	}
	for _, entry := range entries {
		if entry.Name() == filepath.Base(devHome) {
			continue
		}
		target, err := os.Readlink(filepath.Join("/home", entry.Name()))
		if err != nil {
			target = filepath.Join(filepath.Base(aside), entry.Name())
		}
		if err := os.Symlink(target, filepath.Join(scaffold, entry.Name())); err != nil {
			return err
		}
	}
	if err := box.Mount(scaffold, "/home", "", unix.MS_MOVE); err != nil {
		return err
	}
	return box.Mount("", "/home", "", unix.MS_PRIVATE)
}
