//go:build linux || darwin

package local

import (
	_ "embed"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/provider/local/box"
)

const (
	venvName    = ".gpudev-python"
	refreshTime = 30 * time.Second
)

var (
	//go:embed python.sh
	pythonShim string
	//go:embed make_venv.py
	makeVenv []byte
)

// python gives a sandbox a virtual environment in its home folder, which sees
// the caller's packages and takes what pip installs. Making one costs a start
// of Python, so shims put that off until python or pip is first run.
type python struct {
	tools, venv           string // the shims' folder, and the environment
	base                  string // the caller's interpreter; "": none
	callerHome, callerDir string
	callerPath            []string
}

// install writes the shims, and returns what goes before the caller's PATH.
func (p python) install() (path []string, err error) {
	if p.base == "" {
		return nil, nil
	}
	script := "#!/bin/sh\n"
	for name, value := range map[string]string{
		"tools": p.tools, "venv": p.venv, "base": p.base, "caller_home": p.callerHome, "caller_dir": p.callerDir,
		"caller_path": strings.Join(p.callerPath, ":"), "pyenv_version": os.Getenv("PYENV_VERSION"),
	} {
		script += name + "=" + shell.Quote(value) + "\n"
	}
	shim := filepath.Join(p.tools, "python3")
	if err := errors.Join(
		os.MkdirAll(p.tools, 0o700),
		os.WriteFile(shim, []byte(script+pythonShim), 0o700),
		os.WriteFile(filepath.Join(p.tools, ".make_venv.py"), makeVenv, 0o600),
	); err != nil {
		return nil, err
	}
	names := []string{"python", "pip", "pip3"}
	for minor := 6; minor < 30; minor++ {
		if version := fmt.Sprint("3.", minor); exists(filepath.Join(filepath.Dir(p.base), "python"+version)) {
			names = append(names, "python"+version, "pip"+version)
		}
	}
	for _, name := range names {
		if err := os.Symlink("python3", filepath.Join(p.tools, name)); err != nil {
			return nil, err
		}
	}
	home := filepath.Dir(p.venv)
	return []string{p.tools, p.venv + "/bin", home + "/.local/bin", p.venv + "/inherited"}, nil
}

// refresh repairs an environment that was made at another path or for another
// interpreter, since its installed programs may be run before any shim is.
func (p python) refresh(b *box.Box, env []string) {
	origin, _ := os.ReadFile(filepath.Join(p.venv, "origin"))
	if p.base == "" || !exists(p.venv) || strings.HasPrefix(string(origin), p.venv+"\x00"+p.base+"\x00") {
		return
	}
	shim := filepath.Join(p.tools, "python3")
	_, exited, err := b.Spawn(shim, []string{shim, "-V"}, &syscall.ProcAttr{Env: env, Files: []uintptr{0, 1, 2}})
	if err != nil {
		log.Printf("repair %s: %v", p.venv, err)
		return
	}
	select {
	case <-exited:
	case <-time.After(refreshTime):
	}
}
