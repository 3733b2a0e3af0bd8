//go:build unix

package workdir

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

const (
	hostile = "it's \"$(a)\" `b` \\n * ? [c] & %s é\xff\n# d\n"
	nobody  = 65534
)

var (
	tiny  = limits{large: 100, files: 40, bytes: 2000, named: 20}
	large = strings.Repeat("L", tiny.large)
)

// rig is a base, a template and a trial's folder, with a shell and its tools.
type rig struct {
	testing.TB
	shell                     []string
	user                      *syscall.Credential // nil: the test's own
	bin                       string              // first on the PATH
	root, base, template, dir string
}

// onEachShell runs all but bash as an ordinary user, whom modes bind.
func onEachShell(t *testing.T, test func(rig)) {
	t.Parallel()
	for _, line := range [][]string{{"bash"}, {"dash"}, {"busybox", "sh"}} {
		t.Run(line[0], func(t *testing.T) {
			t.Parallel()
			test(newRig(t, line...))
		})
	}
}

func newRig(t testing.TB, line ...string) rig {
	r := rig{TB: t, shell: append([]string{testkit.Program(t, line[0])}, line[1:]...)}
	if os.Getuid() == 0 && line[0] != "bash" {
		r.user = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	temp := t.TempDir()
	t.Cleanup(func() { folders.Unlock(temp) })
	require.NoError(t, os.Chmod(filepath.Dir(temp), 0o755))
	temp, err := filepath.EvalSymlinks(temp)
	require.NoError(t, err)
	r.bin, r.root = temp+"/bin", temp+"/"+hostile
	r.base, r.template, r.dir = r.root+"/base"+hostile, r.root+"/template"+hostile, r.root+"/trials/1"+hostile
	r.write(temp, folders.Content{"bin/": ""})
	r.write(r.base, nil)
	return r
}

// write adds content, and gives everything to the rig's user.
func (r rig) write(dir string, content folders.Content) {
	r.Helper()
	require.NoError(r, os.MkdirAll(dir, 0o755))
	folders.Write(r, dir, content)
	if r.user != nil {
		require.NoError(r, exec.Command("chown", "-hR", "65534:65534", filepath.Dir(r.bin)).Run())
	}
}

// replace puts a script in a tool's place. It finds the real one in $real.
func (r rig) replace(tool, script string) {
	text := "#!/bin/sh\nreal=" + shell.Quote(testkit.Program(r, tool)) + "\n" + script + "\n"
	// Written by a child, since a file that a parallel test's fork holds open cannot be run.
	r.sh("printf %s " + shell.Quote(text) + " >" + shell.Quote(r.bin+"/"+tool) + " && chmod +x " + shell.Quote(r.bin+"/"+tool))
}

// command runs a script as the runner does, inside one with options of its own.
func (r rig) command(script string) *exec.Cmd {
	cmd := exec.CommandContext(r.Context(), r.shell[0], r.shell[1:]...)
	cmd.Stdin = strings.NewReader("set -euf\n(\n" + script + "\n)\n")
	cmd.Dir, cmd.Env = "/", []string{"PATH=" + r.bin + ":" + os.Getenv("PATH")}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: r.user, Setpgid: true}
	return cmd
}

func (r rig) try(script string) (stdout, stderr string, err error) {
	var out, errOut strings.Builder
	cmd := r.command(script)
	cmd.Stdout, cmd.Stderr = &out, &errOut
	err = cmd.Run()
	return out.String(), errOut.String(), err
}

func (r rig) sh(script string) string {
	r.Helper()
	stdout, stderr, err := r.try(script)
	require.NoError(r, err, stderr)
	require.Empty(r, stderr)
	return stdout
}

func (r rig) in(dir, script string) { r.Helper(); r.sh("cd " + shell.Quote(dir) + "\n" + script) }

func (r rig) fails(script, cause string) {
	r.Helper()
	_, stderr, err := r.try(script)
	require.Error(r, err)
	require.Contains(r, stderr, cause)
}

func (r rig) freeze(private ...string) string { return tiny.freeze(r.base, r.template, nil, private) }

func (r rig) start(private ...string) {
	r.Helper()
	require.Empty(r, r.sh(r.freeze(private...)))
	require.Empty(r, r.sh(Make(r.template, r.dir)))
}

func (r rig) stat(path string) os.FileInfo {
	r.Helper()
	info, err := os.Lstat(path)
	require.NoError(r, err)
	return info
}

// linked lists the trial's files that are the base's own.
func (r rig) linked() (names []string) {
	r.Helper()
	for name := range folders.Read(r, r.dir) {
		if inBase, err := os.Lstat(r.base + "/" + name); err == nil && os.SameFile(inBase, r.stat(r.dir+"/"+name)) {
			names = append(names, name)
		}
	}
	return names
}

func (r rig) names(dir string) (names []string) {
	r.Helper()
	entries, err := os.ReadDir(dir)
	require.NoError(r, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}
