package machine

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gpudev-go/gpudev/internal/provider/local/box"
)

const profile = `for file in /etc/profile.d/*.sh; do [ ! -r "$file" ] || . "$file"; done` + "\n"

// enterRoot builds the machine's file tree in memory and moves into it.
func enterRoot(p plan, shell string) error {
	root := filepath.Join(p.Dir, "root")
	if err := os.Mkdir(root, 0o755); err != nil {
		return err
	}
	if err := box.Mount("tmpfs", root, "tmpfs", 0); err != nil {
		return err
	}
	if err := errors.Join(copyEtc(root), borrowSystem(root)); err != nil {
		return err
	}
	for _, dir := range []string{"tmp", "var/tmp", "var/log", "run", "root", "home", "opt", "mnt", "etc/profile.d"} {
		if err := os.MkdirAll(filepath.Join(root, dir), 0o755); err != nil {
			return err
		}
	}
	for _, inside := range slices.Sorted(maps.Keys(p.Binds)) {
		if err := os.MkdirAll(p.Binds[inside], 0o755); err != nil {
			return err
		}
		if err := box.Bind(p.Binds[inside], filepath.Join(root, inside)); err != nil {
			return err
		}
	}
	err := errors.Join(os.Chmod(root+"/tmp", fs.ModeSticky|0o777), os.Symlink("../run", root+"/var/run"), os.Chdir(root))
	if err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return os.NewSyscallError("pivot_root", err)
	}
	if err := errors.Join(unix.Unmount(".", unix.MNT_DETACH), os.Chdir(p.Home)); err != nil {
		return err
	}
	return writeFiles(p, shell)
}

func borrowSystem(root string) error {
	for _, dir := range []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix", "/etc/alternatives", "/sys", "/dev", "/proc"} {
		if target, err := os.Readlink(dir); err == nil {
			if err := os.Symlink(target, root+dir); err != nil {
				return err
			}
			continue
		}
		if _, err := os.Stat(dir); err != nil {
			continue
		}
		if err := box.Bind(dir, root+dir); err != nil {
			return err
		}
		if dir == "/dev" || dir == "/proc" {
			continue
		}
		// Tests may run as root, whose scripts could otherwise change the host.
		if err := unix.MountSetattr(unix.AT_FDCWD, root+dir, unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
			return fmt.Errorf("make %s read-only: %w", dir, err)
		}
	}
	return nil
}

// copyEtc copies what programs need of the host's /etc: its public files, and
// the folders that lead to programs and libraries.
func copyEtc(root string) error {
	return filepath.WalkDir("/etc", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil
		}
		if entry.IsDir() {
			name := strings.TrimPrefix(path, "/etc/")
			if path != "/etc" && name != "terminfo" && !strings.HasPrefix(name, "python") && !strings.HasPrefix(name, "ld.so") {
				return fs.SkipDir
			}
			return os.Mkdir(root+path, 0o755)
		}
		if info, err := os.Stat(path); err != nil || info.Mode()&0o004 == 0 {
			return nil
		}
		if content, err := os.ReadFile(path); err == nil {
			return os.WriteFile(root+path, content, 0o644)
		}
		return nil
	})
}

func writeFiles(p plan, shell string) error {
	files := map[string]string{
		"/etc/passwd":      fmt.Sprintf("%s:x:%d:%d::%s:%s\nnobody:x:65534:65534::/:/bin/false\n", p.User, os.Getuid(), os.Getgid(), p.Home, shell),
		"/etc/group":       fmt.Sprintf("%s:x:%d:\nnogroup:x:65534:\n", p.User, os.Getgid()),
		"/etc/profile":     profile,
		"/etc/bash.bashrc": "",
		"/etc/environment": "",
		// The real one would flush every file system of the host.
		programsDir + "/sync": "#!/bin/sh\n",
	}
	maps.Copy(files, p.Files)
	for name, script := range p.Programs {
		if !strings.HasPrefix(script, "#!") {
			script = "#!/bin/sh\n" + script
		}
		files[programsDir+"/"+name] = script
	}
	for path, content := range files {
		mode := fs.FileMode(0o644)
		if strings.HasPrefix(content, "#!") {
			mode = 0o755
		}
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), mode)); err != nil {
			return err
		}
	}
	return nil
}
