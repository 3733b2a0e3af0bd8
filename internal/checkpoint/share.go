package checkpoint

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

func sameCopy(x, y string) bool {
	first, firstErr := os.Lstat(x)
	second, secondErr := os.Lstat(y)
	if firstErr != nil || secondErr != nil || first.Mode().Type() != second.Mode().Type() {
		return false
	}
	if first.Mode().Type() == fs.ModeSymlink {
		firstText, _ := os.Readlink(x)
		secondText, _ := os.Readlink(y)
		return firstText == secondText
	}
	if os.SameFile(first, second) {
		return true
	}
	// Where hard links work, two files are two versions, whatever their times say.
	return first.Size() == second.Size() && first.ModTime().Equal(second.ModTime()) && !canLink(y, filepath.Dir(x))
}

func canLink(file, dir string) bool {
	probe := filepath.Join(dir, staging+"-link")
	defer func() { _ = os.Remove(probe) }()
	return os.Link(file, probe) == nil
}

// share gives a file or link another name: by a hard link, or where the file system has none, by a copy.
func share(source, target string) error {
	info, err := os.Lstat(source)
	if err = errors.Join(err, os.MkdirAll(filepath.Dir(target), 0o777)); err != nil {
		return err
	}
	if info.Mode().Type() == fs.ModeSymlink {
		text, err := os.Readlink(source)
		if err != nil {
			return err
		}
		return os.Symlink(text, target)
	}
	if os.Link(source, target) == nil {
		return nil
	}
	from, err := os.Open(source)
	if err != nil {
		return err
	}
	defer func() { _ = from.Close() }()
	to, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, info.Mode().Perm())
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return errors.Join(err, to.Sync(), to.Close(), os.Chtimes(target, info.ModTime(), info.ModTime()))
}

// replace puts a file or folder in the place of another, which is left beside or at the source.
func replace(source, target string) error {
	if os.Rename(source, target) == nil || exchange(source, target) == nil {
		return nil
	}
	if err := os.Rename(target, source+".old"); err != nil {
		return err
	}
	return os.Rename(source, target)
}
