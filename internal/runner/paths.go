package runner

import (
	"cmp"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// WorkPath cleans a path that must lie under the working folder.
func WorkPath(field errs.Name, name string) (string, error) {
	clean := path.Clean(filepath.ToSlash(name))
	if name == "" || !filepath.IsLocal(clean) || strings.ContainsRune(name, 0) || strings.HasPrefix(clean+"/", "~/") {
		return "", errs.Invalid("%s has %.80q", field, name).Hint(`give a path under the working folder, such as "data" or "out/model.pt"`)
	}
	return clean, nil
}

// absolutePath expands "~", and leaves "" as it is.
func absolutePath(name string) (string, error) {
	if name == "" {
		return "", nil
	}
	if rest, found := strings.CutPrefix(filepath.ToSlash(name)+"/", "~/"); found {
		home, err := os.UserHomeDir()
		return filepath.Join(home, rest), err
	}
	return filepath.Abs(name)
}

// inside returns name's path within dir, with slashes: "." for dir itself, "" if it is outside.
func inside(dir, name string) string {
	relative, err := filepath.Rel(dir, name)
	if err != nil || !filepath.IsLocal(relative) {
		return ""
	}
	return filepath.ToSlash(relative)
}

// Holds is inside for local paths, which links may spell in several ways.
func Holds(dir, name string) string {
	return cmp.Or(inside(dir, name), inside(realPath(dir), realPath(name)))
}

// realPath follows the links in as much of an absolute path as exists.
func realPath(name string) string {
	if resolved, err := filepath.EvalSymlinks(name); err == nil {
		return resolved
	}
	if parent := filepath.Dir(name); parent != name {
		return filepath.Join(realPath(parent), filepath.Base(name))
	}
	return name
}

// checkWritable finds out before money is spent, and leaves nothing behind.
func checkWritable(dir string) error {
	for parent := filepath.Dir(dir); parent != dir; dir, parent = parent, filepath.Dir(parent) {
		if _, err := os.Lstat(dir); err == nil {
			break
		}
	}
	probe, err := os.MkdirTemp(dir, ".gpudev-")
	if err != nil {
		return err
	}
	return os.Remove(probe)
}

var patternEscapes = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, " ", `\ `, "\n", "?", "\r", "?")

// LiteralPattern is the .gitignore line for one path under the source.
func LiteralPattern(name string) string { return "/" + patternEscapes.Replace(name) }

// LocalPath makes a path that a user gave absolute, and refuses "".
func LocalPath(name string) (string, error) {
	if name == "" {
		return "", errs.Invalid("the local path is empty").Hint(`give a file or folder, such as "."`)
	}
	return absolutePath(name)
}
