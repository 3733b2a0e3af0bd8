//go:build linux || darwin

package compat

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/mod/modfile"

	"github.com/gpudev-go/gpudev/internal/testkit"
)

// release is the commit of a release.
type release string

// releases gains a line at each release, and loses none.
var releases = map[string]release{
	"802ea20": "802ea202f97368eb2b6375d31391efb62ce9ddd4",
}

func forEachRelease(t *testing.T, test func(*testing.T, release)) {
	t.Parallel()
	for name, r := range releases {
		t.Run(name, func(t *testing.T) { test(t, r) })
	}
}

// source returns the release's files.
func (r release) source(t *testing.T) fs.FS {
	var complaint strings.Builder
	git := exec.Command(testkit.Program(t, "git"), "-C", root, "archive", "--format=zip", "-0", string(r))
	git.Stderr = &complaint
	archive, err := git.Output()
	if err != nil {
		testkit.Skip(t, "needs a git clone that has commit "+string(r)+": "+complaint.String())
	}
	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	require.NoError(t, err)
	return files
}

// buildExamples compiles the release's examples with this checkout as their library.
func (r release) buildExamples(t *testing.T) (bin string) {
	source := r.source(t)
	examples, err := fs.Sub(source, "examples")
	require.NoError(t, err)
	return build(t, examples, source, absolute(t, root))
}

// buildWith compiles programs with the release as their library. The build
// cache knows a package by its folder, so an overlay shows the unpacked files
// in a folder that is the same each time, and that never exists.
func (r release) buildWith(t *testing.T, programs fs.FS) (bin string) {
	source, unpacked, shown := r.source(t), t.TempDir(), absolute(t, filepath.Join("testdata", string(r)))
	require.NoError(t, os.CopyFS(unpacked, source))
	files := map[string]string{}
	require.NoError(t, fs.WalkDir(source, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[filepath.Join(shown, path)] = filepath.Join(unpacked, path)
		}
		return err
	}))
	text, err := json.Marshal(map[string]any{"Replace": files})
	require.NoError(t, err)
	overlay := filepath.Join(t.TempDir(), "overlay.json")
	require.NoError(t, os.WriteFile(overlay, text, 0o600))
	return build(t, programs, source, shown, "-overlay="+overlay)
}

// build compiles each folder of programs in a module of their own, as a user's would be.
func build(t *testing.T, programs, source fs.FS, library string, flags ...string) (bin string) {
	dir, bin := t.TempDir(), t.TempDir()
	require.NoError(t, os.CopyFS(dir, programs))
	writeModule(t, dir, source, library)
	args := slices.Concat([]string{"build", "-mod=mod", "-buildvcs=false", "-ldflags=-s -w", "-o", bin}, flags, []string{"./..."})
	cmd := exec.Command(testkit.Program(t, "go"), args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOPROXY=off", "GOSUMDB=off", "GOWORK=off")
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return bin
}

// writeModule takes this checkout's version of each dependency, which is downloaded
// and compiled already, and the release's only of those that the checkout has dropped.
func writeModule(t *testing.T, dir string, source fs.FS, library string) {
	var mods []*modfile.File
	var sums []byte
	for _, files := range []fs.FS{os.DirFS(root), source} {
		text, err := fs.ReadFile(files, "go.mod")
		require.NoError(t, err)
		mod, err := modfile.Parse("go.mod", text, nil)
		require.NoError(t, err)
		text, err = fs.ReadFile(files, "go.sum")
		require.NoError(t, err)
		mods, sums = append(mods, mod), append(sums, text...)
	}
	mod := mods[0]
	for _, old := range mods[1].Require {
		if !slices.ContainsFunc(mod.Require, func(r *modfile.Require) bool { return r.Mod.Path == old.Mod.Path }) {
			mod.AddNewRequire(old.Mod.Path, old.Mod.Version, old.Indirect)
		}
	}
	mod.AddNewRequire(module, "v0.0.0", false)
	require.NoError(t, mod.AddReplace(module, "", library, ""))
	require.NoError(t, mod.AddModuleStmt("example.test/user"))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "go.mod"), modfile.Format(mod.Syntax), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "go.sum"), sums, 0o600))
}

func absolute(t *testing.T, path string) string {
	path, err := filepath.Abs(path)
	require.NoError(t, err)
	return path
}
