package project

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"sync"

	"golang.org/x/sys/unix"
)

// directory is an open folder. Package os would take twice as long: it allocates more, and looks each path up from the top.
type directory int

var direntBuffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// retry repeats a call that a signal cut short, as happens on network file systems.
func retry(call func() error) error {
	for {
		if err := call(); err == nil || !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// openDir returns a folder's names in any order. Their paths begin with the prefix.
func openDir(path, prefix string) (d directory, names []name, err error) {
	var fd int
	if err := retry(func() (err error) {
		fd, err = unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		return err
	}); err != nil {
		return 0, nil, err
	}
	d = directory(fd)
	buffer := direntBuffers.Get().(*[32 << 10]byte)
	defer direntBuffers.Put(buffer)
	for {
		var n int
		if err := retry(func() (err error) { n, err = unix.Getdents(fd, buffer[:]); return err }); err != nil {
			d.close()
			return 0, nil, err
		}
		if n == 0 {
			return d, names, nil
		}
		names = d.appendNames(names, prefix, buffer[:n])
	}
}

func (d directory) appendNames(names []name, prefix string, records []byte) []name {
	const lengthAt, typeAt, nameAt, usualLength = 16, 18, 19, 32 // in a linux_dirent64
	if names == nil {
		names = make([]name, 0, len(records)/usualLength)
	}
	for len(records) > 0 {
		record := records[:binary.NativeEndian.Uint16(records[lengthAt:])]
		records = records[len(record):]
		text := record[nameAt : nameAt+bytes.IndexByte(record[nameAt:], 0)]
		if string(text) == "." || string(text) == ".." {
			continue
		}
		path := prefix + string(text)
		e := name{name: path[len(prefix):], path: path, isFolder: record[typeAt] == unix.DT_DIR}
		if record[typeAt] == unix.DT_UNKNOWN {
			file, _ := d.lstat(e.name) // a failure comes again if the file is wanted
			e.isFolder = file.Mode.IsDir()
		}
		names = append(names, e)
	}
	return names
}

func (d directory) close() { _ = unix.Close(int(d)) }

func lstat(path string) (File, error) { return directory(unix.AT_FDCWD).lstat(path) }

func (d directory) lstat(name string) (File, error) {
	var s unix.Stat_t
	if err := retry(func() error { return unix.Fstatat(int(d), name, &s, unix.AT_SYMLINK_NOFOLLOW) }); err != nil {
		return File{}, err
	}
	mode := fs.FileMode(s.Mode) & fs.ModePerm
	switch s.Mode & unix.S_IFMT {
	case unix.S_IFREG:
	case unix.S_IFDIR:
		mode |= fs.ModeDir
	case unix.S_IFLNK:
		mode |= fs.ModeSymlink
	default:
		mode |= fs.ModeIrregular
	}
	return File{Mode: mode, Size: s.Size, ModTime: s.Mtim.Nano(), ChangeTime: s.Ctim.Nano(), Inode: s.Ino}, nil
}
