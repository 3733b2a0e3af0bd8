package filesync

import (
	"io/fs"
	"syscall"
)

// A listing on Windows has neither a ctime nor an inode; the time of creation tells files apart.
func describeLocal(e *entry, info fs.FileInfo) {
	e.perm &^= 0o022 // Go calls everything writable by all
	if data, ok := info.Sys().(*syscall.Win32FileAttributeData); ok {
		e.ctime, e.inode = e.mtime, uint64(data.CreationTime.Nanoseconds())
	}
}
