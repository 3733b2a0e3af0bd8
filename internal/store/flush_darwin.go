package store

import (
	"os"
	"syscall"
)

// flush leaves emptying the drive's cache, which Sync would do for each file, to Writer.Close.
func flush(file *os.File) error { return syscall.Fsync(int(file.Fd())) }
