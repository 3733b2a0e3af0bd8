// Package tree copies and removes folders on this machine.
package tree

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Remove is os.RemoveAll that also removes read-only folders, of which Go's
// module cache and several package managers leave many.
func Remove(path string) error {
	err := os.RemoveAll(path)
	if !errors.Is(err, fs.ErrPermission) {
		return err
	}
	_ = filepath.WalkDir(path, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(name, 0o700)
		}
		return nil
	})
	return os.RemoveAll(path)
}
