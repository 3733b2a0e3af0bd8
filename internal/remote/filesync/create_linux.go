package filesync

import (
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// creator makes new files in one folder. Each has no name until it is whole,
// which costs a fifth less than a temporary name and a rename.
type creator struct {
	in     *os.Root
	dir    *os.File
	failed bool
}

func newCreator(in *os.Root) *creator { return &creator{in: in} }

func (c *creator) close() {
	if c.dir != nil {
		closeQuietly(c.dir)
	}
}

// create returns nil if the caller must take the usual way, which replaces a
// file, works on every file system, and reports any error that is more than that.
func (c *creator) create(p payload) *entry {
	var err error
	if c.dir == nil && !c.failed {
		c.dir, err = c.in.OpenFile(".", os.O_RDONLY|unix.O_NONBLOCK, 0)
	}
	if err != nil || c.failed {
		c.failed = true
		return nil
	}
	created, err := createIn(int(c.dir.Fd()), p)
	c.failed = err != nil
	return created
}

func createIn(dir int, p payload) (*entry, error) {
	file, err := unix.Openat(dir, ".", unix.O_WRONLY|unix.O_TMPFILE|unix.O_CLOEXEC, uint32(p.perm))
	if err != nil {
		return nil, err
	}
	var info unix.Stat_t
	err = fillAndName(dir, file, p, &info)
	closeErr := unix.Close(file)
	if err != nil {
		return nil, err
	}
	if closeErr != nil {
		_, name := split(p.path)
		return nil, errors.Join(closeErr, unix.Unlinkat(dir, name, 0))
	}
	return &entry{path: p.path, kind: regular, perm: p.perm, stamp: stamp{info.Size, info.Mtim.Nano(), info.Ctim.Nano(), info.Ino}}, nil
}

func fillAndName(dir, file int, p payload, info *unix.Stat_t) error {
	for data := p.data; len(data) > 0; {
		n, err := unix.Write(file, data)
		if err != nil {
			return err
		}
		data = data[n:]
	}
	if err := unix.Fstat(file, info); err != nil {
		return err
	}
	if info.Mode&0o777 != uint32(p.perm) { // the umask took some of it
		if err := unix.Fchmod(file, uint32(p.perm)); err != nil {
			return err
		}
	}
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(p.mtime)}
	if err := unix.UtimesNanoAt(file, "", times, unix.AT_EMPTY_PATH); err != nil {
		return err
	}
	_, name := split(p.path)
	// Before Linux 6.10, only root may link a descriptor without /proc.
	if unix.Linkat(file, "", dir, name, unix.AT_EMPTY_PATH) != nil {
		if err := unix.Linkat(unix.AT_FDCWD, "/proc/self/fd/"+strconv.Itoa(file), dir, name, unix.AT_SYMLINK_FOLLOW); err != nil {
			return err
		}
	}
	return unix.Fstat(file, info)
}
