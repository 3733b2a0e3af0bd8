package main

import (
	"os"
	"syscall"
)

func peakMemoryOf(ended *os.ProcessState) int64 {
	return ended.SysUsage().(*syscall.Rusage).Maxrss << 10
}
