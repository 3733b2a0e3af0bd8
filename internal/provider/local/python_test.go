//go:build linux || darwin

package local_test

import (
	"archive/zip"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/testkit"
)

const pipInstall = " install --quiet --no-index --disable-pip-version-check "

// wheel makes a package whose program of the same name prints what statement does.
func wheel(t *testing.T, name, version, statement string) (quotedPath string) {
	info := name + "-" + version + ".dist-info/"
	var data bytes.Buffer
	archive := zip.NewWriter(&data)
	for path, content := range map[string]string{
		name + ".py":              fmt.Sprintf("VERSION = %q\ndef main():\n    %s\n", version, statement),
		info + "METADATA":         fmt.Sprintf("Metadata-Version: 2.1\nName: %s\nVersion: %s\n", name, version),
		info + "WHEEL":            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		info + "entry_points.txt": fmt.Sprintf("[console_scripts]\n%s = %[1]s:main\n", name),
		info + "RECORD":           name + ".py,,\n" + info + "METADATA,,\n",
	} {
		file, err := archive.Create(path)
		require.NoError(t, err)
		_, err = file.Write([]byte(content))
		require.NoError(t, err)
	}
	require.NoError(t, archive.Close())
	path := filepath.Join(t.TempDir(), name+"-"+version+"-py3-none-any.whl")
	require.NoError(t, os.WriteFile(path, data.Bytes(), 0o600))
	return shell.Quote(path)
}

func asCaller(script string) (string, error) {
	output, err := exec.Command("sh", "-c", script).CombinedOutput()
	return string(bytes.TrimSpace(output)), err
}

func needPip(t *testing.T) {
	testkit.Program(t, "python3")
	if _, err := asCaller("python3 -c 'import pip, venv'"); err != nil {
		testkit.Skip(t, "needs a python3 with pip")
	}
}

func TestPipInstallsOnTheDiskAndACloneStandsAlone(t *testing.T) {
	if testkit.RanApart(t) {
		return
	}
	needPip(t)
	withAndWithoutNamespaces(t, func(t *testing.T) {
		r := newRigIn(t, filepath.Join(t.TempDir(), "my state"), gpudev.Local(gpudev.LocalConfig{}))
		sb := r.reserve(gpudev.Spec{GPU: "cpu", Disk: "base"})
		r.run(sb, "pip"+pipInstall+wheel(t, "gpudevprobe", "1", "import edited; print(edited.WORD)"))
		// What `pip install -e src` leaves, which needs a build tool that may be missing here.
		r.run(sb, `mkdir src; echo 'WORD = "base"' > src/edited.py; cd .gpudev-python/lib/*/site-packages; echo ~/src > edited.pth`)
		require.Equal(t, "base", r.run(sb, "gpudevprobe"))
		_, err := asCaller("python3 -c 'import gpudevprobe'")
		require.Error(t, err)

		_, err = r.CloneDisk(t.Context(), "base", "clone")
		require.NoError(t, err)
		require.NoError(t, sb.Cancel())
		require.NoError(t, r.DeleteDisk(t.Context(), "base"))
		sb = r.reserve(gpudev.Spec{GPU: "cpu", Disk: "clone"})
		require.Equal(t, "cloned", r.run(sb, `echo 'WORD = "cloned"' > src/edited.py; gpudevprobe`))
		require.Equal(t, "1", r.run(sb, "python -c 'import gpudevprobe; print(gpudevprobe.VERSION)'"))
	})
}

func TestTheCallersEnvironmentIsSeenAndNeverChanged(t *testing.T) {
	if testkit.RanApart(t) {
		return
	}
	needPip(t)
	venv := filepath.Join(t.TempDir(), "venv")
	output, err := asCaller(fmt.Sprintf("python3 -m venv --without-pip --system-site-packages %s && %[1]s/bin/python -m pip%s%s %s", shell.Quote(venv),
		pipInstall, wheel(t, "gpudevprobe", "1", "pass"), wheel(t, "launcher", "1", "import gpudevprobe; print(gpudevprobe.VERSION)")))
	require.NoError(t, err, output)
	t.Setenv("PATH", venv+"/bin:"+os.Getenv("PATH"))
	t.Setenv("VIRTUAL_ENV", venv)

	r := newRig(t)
	sb := r.reserve(cpu)
	require.Equal(t, "1", r.run(sb, "python -c 'import gpudevprobe; print(gpudevprobe.VERSION)'"))
	require.Equal(t, "2", r.run(sb, "python3 -m pip"+pipInstall+wheel(t, "gpudevprobe", "2", "pass")+" && launcher"))
	output, err = asCaller("launcher")
	require.NoError(t, err, output)
	require.Equal(t, "1", output)
}

func TestPipWorksWhereTheSystemManagesPython(t *testing.T) {
	t.Setenv("PATH", "/usr/bin:/bin")
	if markers, _ := filepath.Glob("/usr/lib/python3*/EXTERNALLY-MANAGED"); len(markers) == 0 {
		testkit.Skip(t, "needs a system Python under PEP 668")
	}
	needPip(t)
	r := newRig(t)
	require.Equal(t, "works", r.run(r.reserve(cpu), "pip3"+pipInstall+wheel(t, "gpudevprobe", "1", "print('works')")+" && gpudevprobe"))
	_, err := asCaller("python3 -c 'import gpudevprobe'")
	require.Error(t, err)
}

func TestAVirtualEnvironmentMadeInsideWorksAsUsual(t *testing.T) {
	testkit.Program(t, "python3")
	r := newRig(t)
	script := `python -m venv --without-pip own && . own/bin/activate && python -c 'import os, sys; print(os.path.basename(sys.prefix))'`
	require.Equal(t, "own", r.run(r.reserve(cpu), script))
}

func TestAVirtualEnvironmentThatALoginFileActivatesWins(t *testing.T) {
	testkit.Program(t, "python3")
	putOnPath(t, "my-tool", "echo mine")
	r := newRig(t)
	sb := r.reserve(cpu)
	r.run(sb, "python -m venv --without-pip lab")
	const prefix = `python -c 'import os, sys; print(os.path.basename(sys.prefix))'; my-tool`
	for _, script := range []string{
		`echo '. ~/lab/bin/activate' >.bashrc`,
		`rm .bashrc; echo 'PATH=~/lab/bin:$PATH:/opt/more' >.profile`,
		`echo 'PATH=/usr/bin:/bin; . ~/lab/bin/activate' >.profile`,
	} {
		r.run(sb, script)
		require.Equal(t, "lab\nmine", r.run(sb, prefix), script)
	}
}
