package filesync

import (
	"context"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// place is a path that the caller gave, on its machine.
type place struct {
	path     string // absolute and slash-separated, with no trailing slash but the root's
	isFolder bool   // it was written as a folder
	home     string
	at       func(root string) tree
	system   string // the operating system, where it restricts names; "" for a sandbox
	// writers adds the files that are open for writing, and returns the clock from before. It is nil on this machine.
	writers func(context.Context, openFiles) (now int64, err error)
}

// CheckPath refuses a path that can name no file. Side is "local" or "remote".
func CheckPath(side, name string) error {
	switch {
	case name == "":
		return errs.Invalid("the %s path is empty", side).Hint(`write "." for the current folder`)
	case strings.ContainsRune(name, 0):
		return errs.Invalid("the %s path %q holds a NUL byte", side, name)
	case len(name) > maxPath:
		return errs.Invalid("the %s path is longer than %d bytes", side, maxPath)
	}
	return nil
}

func writtenAsFolder(name string) bool {
	_, last := split(name)
	return last == "" || last == "." || last == ".." || name == "~"
}

func localPlace(name string) (place, error) {
	home, homeErr := os.UserHomeDir()
	name = filepath.ToSlash(name)
	p := place{isFolder: writtenAsFolder(name), home: filepath.ToSlash(home), system: runtime.GOOS}
	if name == "~" || strings.HasPrefix(name, "~/") {
		if homeErr != nil {
			return p, errs.Errorf("expand %q: %w", name, homeErr)
		}
		name = home + name[1:]
	}
	absolute, err := filepath.Abs(name)
	p.path = filepath.ToSlash(absolute)
	return p, err
}

func remotePlace(name, home, alias string) place {
	p := place{isFolder: writtenAsFolder(name), home: home}
	if name == "~" || strings.HasPrefix(name, "~/") {
		name = home + name[1:]
	} else if rest, ok := within(alias, path.Clean(name)); ok && alias != "" {
		name = home + "/" + rest
	} else if !path.IsAbs(name) {
		name = home + "/" + name
	}
	// ".." stays, for only the sandbox knows where it leads after a link.
	for part := range strings.SplitSeq(name, "/") {
		if part != "" && part != "." {
			p.path += "/" + part
		}
	}
	if p.path == "" {
		p.path = "/"
	}
	return p
}

func (p place) foldsCase() bool { return p.system == "darwin" || p.system == "windows" }

// key is the same for names that the machine cannot tell apart.
func (p place) key(name string) string {
	if p.foldsCase() {
		return strings.ToLower(name)
	}
	return name
}

func (p place) allowsName(name string) bool {
	return p.system != "windows" || !strings.ContainsAny(name, `\:*?"<>|`) && filepath.IsLocal(name) &&
		strings.TrimRight(name, ". ") == name && !strings.ContainsFunc(name, func(r rune) bool { return r < ' ' })
}

var homeOrRoot = regexp.MustCompile(`^(/|/root|/home(/[^/]+)?|(\w:)?/Users(/[^/]+)?|\w:/?)$`)

// checkMirror refuses a destination, given by its real path, that is or holds a home folder.
func (p place) checkMirror(ctx context.Context, real string) error {
	refused := homeOrRoot.MatchString(real)
	if !refused && p.home != "" {
		home, err := p.at(p.home).realPaths(ctx, []string{"."})
		if err != nil {
			return err
		}
		_, refused = within(p.key(real), p.key(home[0]))
	}
	if refused {
		return errs.Invalid("Mirror would delete from %s, which is or holds a home folder", real).Hint("name a folder inside it")
	}
	return nil
}
