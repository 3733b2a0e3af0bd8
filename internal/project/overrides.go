package project

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// withhold applies Options.Withhold.
func (l *Listing) withhold(dir string, paths []string) {
	for _, path := range paths {
		secret, err := os.Stat(path)
		if err != nil {
			continue
		}
		isSecret := func(path string) bool {
			info, err := os.Stat(filepath.Join(dir, path))
			return err == nil && os.SameFile(info, secret)
		}
		for i, held := range l.HeldBack {
			if isSecret(held.Path) {
				l.HeldBack[i].Reason = Withheld
			}
		}
		for i := 0; i < len(l.Files); {
			file := &l.Files[i]
			// Each name of a file has its size, which spares most of them a second look.
			mayBe := file.Target != "" || file.Mode.IsDir() == secret.IsDir() && (secret.IsDir() || file.Size == secret.Size())
			if !mayBe || !isSecret(file.Path) {
				i++
				continue
			}
			name := file.Path
			l.HeldBack = slices.DeleteFunc(l.HeldBack, func(h Held) bool { return h.Path == name || strings.HasPrefix(h.Path, name+"/") })
			l.HeldBack = append(l.HeldBack, Held{name, Withheld})
			start, end := l.inside(name)
			l.Files = slices.Delete(slices.Delete(l.Files, start, end), i, i+1)
		}
	}
	slices.SortFunc(l.HeldBack, func(a, b Held) int { return strings.Compare(a.Path, b.Path) })
}

// force applies one path of Options.Always, and reports whether it was not listed before.
func (l *Listing) force(dir, name string) (added bool, err error) {
	name = path.Clean(name)
	if !filepath.IsLocal(name) || slices.Contains(strings.Split(name, "/"), gitFolder) {
		return false, errs.Invalid("%s is not a path in %s that can be sent", name, dir)
	}
	if info, err := os.Stat(filepath.Join(dir, name)); isAbsent(err) || err == nil && !info.Mode().IsRegular() {
		return false, nil
	}
	_, listed := l.find(name)
	for end := 1; end <= len(name); end++ {
		if end == len(name) || name[end] == '/' {
			if err := l.putReal(dir, name[:end]); err != nil {
				return false, errs.Errorf("cannot read %s: %w", filepath.Join(dir, name), err)
			}
		}
	}
	i, _ := l.find(name)
	l.Files[i].Vouched = true
	l.HeldBack = slices.DeleteFunc(l.HeldBack, func(h Held) bool { return h.Path == name })
	return !listed, nil
}

// putReal lists a path as the file or folder that it leads to.
func (l *Listing) putReal(dir, name string) error {
	i, listed := l.find(name)
	if listed && l.Files[i].Mode.Type() != fs.ModeSymlink {
		return nil
	}
	real, err := filepath.EvalSymlinks(filepath.Join(dir, name))
	if err != nil {
		return err
	}
	file, err := lstat(real)
	if err != nil {
		return err
	}
	file.Path = name
	if !listed {
		l.Files = slices.Insert(l.Files, i, file)
		return nil
	}
	l.Files[i] = file
	// A link to a folder of the project gave this name to all that is sent from there, such as the entry's modules.
	if target, err := filepath.Rel(dir, real); err == nil && file.Mode.IsDir() && filepath.IsLocal(target) {
		start, end, prefix := 0, len(l.Files), ""
		if target = filepath.ToSlash(target); target != "." {
			start, end = l.inside(target)
			prefix = target + "/"
		}
		copies := slices.Clone(l.Files[start:end])
		for i := range copies {
			copies[i].Path = name + "/" + copies[i].Path[len(prefix):]
		}
		at, _ := l.inside(name)
		l.Files = slices.Insert(l.Files, at, copies...)
	}
	return nil
}
