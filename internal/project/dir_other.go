//go:build !linux

package project

import (
	"io/fs"
	"os"
	"path/filepath"
)

// directory is a folder's path.
type directory string

// openDir returns a folder's names in any order. Their paths begin with the prefix.
func openDir(path, prefix string) (directory, []name, error) {
	entries, err := os.ReadDir(path)
	names := make([]name, len(entries))
	for i, e := range entries {
		names[i] = name{name: e.Name(), path: prefix + e.Name(), isFolder: e.IsDir()}
	}
	return directory(path), names, err
}

func (d directory) close() {}

func (d directory) lstat(name string) (File, error) {
	return lstat(string(d) + string(filepath.Separator) + name)
}

func lstat(path string) (File, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return File{}, err
	}
	file := File{Mode: info.Mode() & (fs.ModeType | fs.ModePerm), Size: info.Size(), ModTime: info.ModTime().UnixNano()}
	if file.Mode&fs.ModeIrregular != 0 {
		// On Windows a junction is irregular, and so is a file or folder that some storage drivers keep.
		file.Mode &^= fs.ModeIrregular
		if _, err := os.Readlink(path); err == nil {
			file.Mode |= fs.ModeSymlink
		}
	}
	file.ChangeTime, file.Inode = changeTimeAndInode(info)
	return file, nil
}
