package artifact

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// moveInto takes one rename if to is not there, unless a link leads to another disk.
func moveInto(from, to string) error {
	if info, err := os.Stat(to); err == nil && info.IsDir() {
		return moveChildren(from, to)
	}
	if err := os.Rename(from, to); !errors.Is(err, syscall.EXDEV) {
		return err
	}
	info, err := os.Stat(from)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		return moveByCopy(from, to, info)
	}
	if err := os.Mkdir(to, 0o777); err != nil {
		return err
	}
	return moveChildren(from, to)
}

func moveChildren(from, to string) error {
	children, err := os.ReadDir(from)
	for _, child := range children {
		if err := moveInto(filepath.Join(from, child.Name()), filepath.Join(to, child.Name())); err != nil {
			return err
		}
	}
	return err
}

// moveByCopy shows the file whole or not at all.
func moveByCopy(from, to string, info os.FileInfo) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	// The same name each time, so that the next call replaces what a killed one has left.
	temp := filepath.Join(filepath.Dir(to), partialPrefix+sum([]byte(from)).String()[:12])
	file, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, info.Mode().Perm())
	if err != nil {
		return err
	}
	_, err = io.Copy(file, source)
	if err = errors.Join(err, file.Close(), os.Chtimes(temp, time.Time{}, info.ModTime())); err == nil {
		err = os.Rename(temp, to)
	}
	if err != nil {
		_ = os.Remove(temp)
		return err
	}
	return os.Remove(from)
}
