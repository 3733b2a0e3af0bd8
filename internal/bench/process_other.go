//go:build !linux

package main

import "os"

func peakMemoryOf(*os.ProcessState) int64 { return 0 }
