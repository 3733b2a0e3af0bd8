package filesync

import (
	"io/fs"
	"syscall"
)

func describeLocal(e *entry, info fs.FileInfo) {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		e.ctime, e.inode = stat.Ctim.Nano(), stat.Ino
	}
}
