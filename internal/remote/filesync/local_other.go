//go:build !linux && !darwin && !windows

package filesync

import "io/fs"

// Without a ctime, files are always compared by hash.
func describeLocal(*entry, fs.FileInfo) {}
