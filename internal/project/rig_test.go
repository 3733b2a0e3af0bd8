package project

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/folders"
)

func TestMain(m *testing.M) {
	os.Exit(testkit.Isolated(func() int {
		for _, variable := range os.Environ() {
			if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "GIT_") || name == "XDG_CONFIG_HOME" {
				_ = os.Unsetenv(name)
			}
		}
		_ = os.Setenv("GIT_CONFIG_NOSYSTEM", "1")
		return m.Run()
	}))
}

func gitCommand(t testing.TB, dir string, args ...string) *exec.Cmd {
	settings := []string{"user.name=t", "user.email=t@example.invalid", "protocol.file.allow=always", "init.defaultBranch=main", "gc.auto=0", "maintenance.auto=false", "core.fsync=none"}
	var all []string
	for _, setting := range settings {
		all = append(all, "-c", setting)
	}
	cmd := exec.Command(testkit.Program(t, "git"), append(all, args...)...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GIT_OPTIONAL_LOCKS=0", "GIT_TEMPLATE_DIR=")
	return cmd
}

func git(t testing.TB, dir string, args ...string) string {
	t.Helper()
	cmd, stderr := gitCommand(t, dir, args...), &strings.Builder{}
	cmd.Stderr = stderr
	out, err := cmd.Output()
	require.NoError(t, err, "git %q: %s", args, stderr)
	return strings.TrimSuffix(string(out), "\n")
}

// committed returns a checkout with the content in its one commit.
func committed(t testing.TB, content folders.Content) string {
	t.Helper()
	dir := folders.New(t, content)
	git(t, dir, "init")
	commit(t, dir)
	return dir
}

func commit(t testing.TB, dir string) {
	t.Helper()
	git(t, dir, "add", "-f", ".")
	git(t, dir, "commit", "--allow-empty", "-m", "work")
}

// empty returns empty files of some names.
func empty(names string) folders.Content {
	content := folders.Content{}
	for name := range strings.FieldsSeq(names) {
		content[name] = ""
	}
	return content
}

func remove(t testing.TB, dir, name string) {
	t.Helper()
	require.NoError(t, os.RemoveAll(filepath.Join(dir, name)))
}

// list also checks what holds for every listing.
func list(t testing.TB, dir string, options Options) Listing {
	t.Helper()
	l, err := List(t.Context(), dir, options)
	require.NoError(t, err)
	isFolder := map[string]bool{".": true}
	for i, file := range l.Files {
		require.True(t, i == 0 || l.Files[i-1].Path < file.Path, "%q is out of order", file.Path)
		require.True(t, isFolder[filepath.ToSlash(filepath.Dir(file.Path))], "%q has no folder", file.Path)
		isFolder[file.Path] = file.Mode.IsDir()
	}
	return l
}

// leaves returns the files and links, and the empty folders with a slash.
func leaves(l Listing) (paths []string) {
	for _, file := range l.Files {
		if start, end := l.inside(file.Path); file.Mode.Type() != fs.ModeDir {
			paths = append(paths, file.Path)
		} else if start == end {
			paths = append(paths, file.Path+"/")
		}
	}
	return paths
}

func filesOf(l Listing) []string {
	return slices.DeleteFunc(leaves(l), func(path string) bool { return strings.HasSuffix(path, "/") })
}
