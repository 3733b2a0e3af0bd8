//go:build linux || darwin

package local

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const devHome = "/home/dev"

// caller is what a sandbox takes from the program that reserved it.
type caller struct {
	home, dir string
	path      []string
	python    string // "": it has none
	toolkit   toolkit
}

func readCaller() caller {
	c := caller{home: os.Getenv("HOME"), path: filepath.SplitList(cmp.Or(os.Getenv("PATH"), "/usr/local/bin:/usr/bin:/bin"))}
	c.dir, _ = os.Getwd()
	c.toolkit = readToolkit()
	for _, name := range []string{"python3", "python"} {
		if path, err := exec.LookPath(name); err == nil {
			c.python = path
			break
		}
	}
	return c
}

// view turns a path of this machine into the one that leads there inside the sandbox.
type view func(path string) string

func (v view) each(paths []string) (inside []string) {
	for _, path := range paths {
		inside = append(inside, v(path))
	}
	return inside
}

// arrangeHome shows the home folder at /home/dev, or notes why not, and moves the plan's paths into the resulting view.
func (s *supervisor) arrangeHome(c caller) (view, error) {
	if obstacle := s.obstacle(c); obstacle != "" {
		s.Record.Notice = fmt.Sprintf("In commands, %s is not this sandbox's home folder (%s): use relative paths or ~", devHome, obstacle)
		return func(path string) string { return path }, nil
	}
	aside := "/home/.host-" + s.box.Name[:min(8, len(s.box.Name))]
	moved := map[string]string{}
	for _, path := range slices.Concat([]string{s.Dir, s.OwnerLock, string(s.Pool), c.home, c.dir, c.python}, c.path, c.toolkit.parts()) {
		moved[path] = displaced(path, aside)
	}
	if err := mountHome(s.Home, aside, filepath.Join(s.Dir, runDir)); err != nil {
		return nil, err
	}
	s.Home, s.Dir, s.OwnerLock, s.Pool = devHome, moved[s.Dir], moved[s.OwnerLock], pool(moved[string(s.Pool)])
	return func(path string) string { return moved[path] }, nil
}

func (s *supervisor) obstacle(c caller) string {
	if !s.box.Isolated {
		return cmp.Or(s.NoNamespaces, "this system has no mount namespaces")
	}
	if !exists("/home") {
		return "this machine has no /home"
	}
	for _, dir := range c.path {
		if !within(dir, devHome) && !within(resolve(dir), devHome) {
			continue
		}
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if tool := filepath.Join(dir, entry.Name()); namesDevHome(tool) {
				return tool + " needs this machine's own"
			}
		}
	}
	return ""
}

// namesDevHome reports whether tool is a link or a script that would break if /home/dev moved.
func namesDevHome(tool string) bool {
	if target, err := os.Readlink(tool); err == nil && within(target, devHome) {
		return true
	}
	if info, err := os.Stat(tool); err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := os.Open(tool)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	head, _ := io.ReadAll(io.LimitReader(file, 4096))
	return bytes.HasPrefix(head, []byte("#!")) && bytes.Contains(head, []byte(devHome+"/"))
}

// displaced gives the way to path once /home is at aside and /home/dev is something else.
func displaced(path, aside string) string {
	if !filepath.IsAbs(path) {
		return path
	}
	// The last name is kept, since a program is known by it, and a lock may not exist yet.
	resolved := filepath.Join(resolve(filepath.Dir(path)), filepath.Base(path))
	homes := resolve("/home")
	switch {
	case within(resolved, homes+"/dev"):
		return aside + strings.TrimPrefix(resolved, homes)
	case within(path, devHome):
		return resolved
	}
	return path
}

func resolve(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}

func within(path, dir string) bool { return path == dir || strings.HasPrefix(path, dir+"/") }
