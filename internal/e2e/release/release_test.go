//go:build linux || darwin

package release

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/mod/module"
	"golang.org/x/mod/zip"

	"github.com/gpudev-go/gpudev/internal/testkit"
	"github.com/gpudev-go/gpudev/internal/testkit/newcomer"
)

const (
	modulePath = "github.com/gpudev-go/gpudev"
	version    = "v0.0.1"
)

func TestMain(m *testing.M) { os.Exit(testkit.Isolated(m.Run)) }

func TestAGitClone(t *testing.T) {
	tools := newToolbox(t, "GOPROXY=off")
	clone := t.TempDir()
	tools.run(".", "git", "clone", "--quiet", "file://"+tools.commitCheckout(), clone)

	t.Run("serves another module", func(t *testing.T) {
		tools := tools.in(t)
		consumer := tools.sweepModule(clone)
		tools.run(consumer, "cp", filepath.Join(clone, "go.sum"), ".") // what `go mod tidy` would fetch
		tools.run(consumer, "go", "mod", "edit", "-require="+modulePath+"@"+version, "-replace="+modulePath+"="+clone)
		tools.run(consumer, "go", "install", "-mod=mod", ".")
		requireLibrarySweeps(t, tools.installed("sweep"))
	})
	t.Run("installs the command", func(t *testing.T) {
		tools.in(t).run(clone, "go", "install", "./cmd/gpudev")
		require.NotContains(t, tools.in(t).run(clone, "go", "list", "-deps", ".", "./cmd/gpudev"), "chromedp", "only tests may link it")
		requireCommandSweeps(t, tools.installed("gpudev"))
	})
}

func TestAModuleZip(t *testing.T) {
	tools := newToolbox(t)
	repository := tools.commitCheckout()
	// The user's module cache is only read, as a second proxy.
	downloads := filepath.Join(strings.TrimSpace(tools.run(".", "go", "env", "GOMODCACHE")), "cache", "download")
	tools.env = append(tools.env, "GOMODCACHE="+t.TempDir(), "GOPROXY=file://"+publish(t, repository)+",file://"+downloads)

	t.Run("serves another module", func(t *testing.T) {
		tools := tools.in(t)
		consumer := tools.sweepModule(repository)
		tools.run(consumer, "go", "get", modulePath+"@"+version)
		tools.run(consumer, "go", "install", "-mod=mod", ".")
		require.NotContains(t, tools.run(consumer, "go", "list", "-deps", "."), "k8s.io", "only package kube may link client-go")
		requireLibrarySweeps(t, tools.installed("sweep"))
	})
	t.Run("installs the command", func(t *testing.T) {
		tools := tools.in(t)
		tools.run(t.TempDir(), "go", "install", modulePath+"/cmd/gpudev@latest")
		require.Contains(t, tools.run(".", tools.installed("gpudev"), "version"), "gpudev "+version+" ")
		requireCommandSweeps(t, tools.installed("gpudev"))
	})
}

func requireLibrarySweeps(t *testing.T, program string) {
	user := newcomer.NonRoot(t)
	table, _ := user.Run(program, "-trials", "2")
	require.Regexp(t, `^TRIAL .*\n(lr=\S+,momentum=\S+ .* (ok|stopped)\n){2}$`, table)
	require.Empty(t, user.Leftovers())
}

func requireCommandSweeps(t *testing.T, program string) {
	const train = "def run(lr: float):\n    return {'loss': 1 - lr}\n"
	project, user := openFolder(t), newcomer.NonRoot(t)
	require.NoError(t, os.WriteFile(filepath.Join(project, "train.py"), []byte(train), 0o644))
	table, _ := user.Run("sh", "-c", `cd "$1" && exec "$2" sweep train.py::run --grid lr=0.25,0.5 --minimize loss --max-spend 5.00`, "sh", project, program)
	require.Regexp(t, `(?m)^lr=0\.5 +0\.5 .* ok\nlr=0\.25 +0\.75 .* ok$`, table)
	require.Empty(t, user.Leftovers())
}

// openFolder returns a new folder that every user can read.
func openFolder(t *testing.T) string { return newcomer.New(t).Home }

// publish returns a folder that serves the repository's last commit as a module proxy.
func publish(t *testing.T, repository string) string {
	proxy := t.TempDir()
	versions := filepath.Join(proxy, modulePath, "@v")
	require.NoError(t, os.MkdirAll(versions, 0o755))
	goMod, err := os.ReadFile(filepath.Join(repository, "go.mod"))
	require.NoError(t, err)
	for name, text := range map[string]string{"list": version + "\n", version + ".info": `{"Version":"` + version + `"}`, version + ".mod": string(goMod)} {
		require.NoError(t, os.WriteFile(filepath.Join(versions, name), []byte(text), 0o644))
	}
	archive, err := os.Create(filepath.Join(versions, version+".zip"))
	require.NoError(t, err)
	require.NoError(t, zip.CreateFromVCS(archive, module.Version{Path: modulePath, Version: version}, repository, "HEAD", ""))
	require.NoError(t, archive.Close())
	return proxy
}

// toolbox runs git and go, which installs into a folder of the test's.
type toolbox struct {
	t   *testing.T
	bin string
	env []string
}

func newToolbox(t *testing.T, env ...string) toolbox {
	testkit.ReleaseOnly(t)
	for _, program := range []string{"go", "git", "python3"} {
		testkit.Program(t, program)
	}
	bin := openFolder(t)
	return toolbox{t, bin, slices.Concat(os.Environ(), []string{
		// With -trimpath, builds in different temporary folders reuse each other's work.
		"GOBIN=" + bin, "GOFLAGS=-modcacherw -trimpath -buildvcs=false", "GOWORK=off", "GOTOOLCHAIN=local", "GOSUMDB=off", "GONOPROXY=none",
	}, env)}
}

func (b toolbox) in(t *testing.T) toolbox {
	b.t = t
	return b
}

func (b toolbox) installed(name string) string { return filepath.Join(b.bin, name) }

func (b toolbox) run(dir, program string, args ...string) string {
	b.t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(b.t.Context(), program, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, b.env, &stderr
	stdout, err := cmd.Output()
	require.NoError(b.t, err, "%v: %s", cmd.Args, &stderr)
	return string(stdout)
}

// commitCheckout returns a new repository with what committing all of the checkout would hold.
func (b toolbox) commitCheckout() string {
	root, err := filepath.Abs("../../..")
	require.NoError(b.t, err)
	if _, err := os.Stat(filepath.Join(root, ".git")); errors.Is(err, fs.ErrNotExist) {
		testkit.Skip(b.t, "needs a git checkout")
	}
	repository := b.t.TempDir()
	b.run(repository, "git", "init", "--quiet")
	b.run(root, "git", "--git-dir", filepath.Join(repository, ".git"), "--work-tree", root, "add", "--all")
	b.run(repository, "git", "-c", "user.name=test", "-c", "user.email=test@example.test", "commit", "--quiet", "--message", "Release")
	b.run(repository, "git", "checkout", "--quiet", "--", ".")
	return repository
}

// sweepModule makes examples/sweep the program of a module that knows nothing of gpudev yet.
func (b toolbox) sweepModule(source string) string {
	dir := b.t.TempDir()
	b.run(filepath.Join(source, "examples", "sweep"), "cp", "main.go", "train.py", dir)
	b.run(dir, "go", "mod", "init", "example.test/sweep")
	return dir
}
