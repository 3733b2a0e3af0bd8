package project

import (
	"path"
	"strings"

	"github.com/gpudev-go/gpudev/internal/project/ignore"
)

const venvFile = "pyvenv.cfg"

// venvParts are what "python -m venv ." and pip put beside the code, which may have a bin, lib or scripts of its own.
var venvParts = ignore.Lines(strings.Fields(`
	/pyvenv.cfg /lib64 /lib/python[23]*/ /lib/pypy*/ /[Ll]ib/site-packages/ /include/python[23]*/ /[Ii]nclude/site/
	/share/jupyter/ /share/man/ /etc/jupyter/
	/bin/* !/bin/*/ !/bin/*.py !/bin/*.sh /bin/activate_this.py
	/[Ss]cripts/*.exe /[Ss]cripts/[Aa]ctivate /[Ss]cripts/[Aa]ctivate.* /[Ss]cripts/deactivate.bat`))

// hasUntracked reports whether the folder holds a name that git knows nothing of.
func (f *folder) hasUntracked(name string, has func(name string) bool) bool {
	return has(name) && f.lookUp(name, name) == nil && len(f.below(name+"/")) == 0
}

// noteTopVenv is called for the project's own folder, once its ignore files are read.
func (f *folder) noteTopVenv(has func(name string) bool) {
	if !f.hasUntracked(venvFile, has) {
		return
	}
	f.venv = venvParts
	// From Python 3.13, venv writes a .gitignore of "*". Without a repository, nothing would be left to send.
	if f.checkout == nil && f.git != nil && f.git.rules.IgnoreAll() {
		f.git = nil
	}
}

// isVenv reports whether the folder is a virtual environment, or part of one in the project's own folder.
func (f *folder) isVenv(has func(name string) bool) bool {
	return f.hasUntracked(venvFile, has) || f.hasUntracked("conda-meta", has) || f.isVenvPart(path.Clean(f.path), true)
}

func (r *root) isVenvPart(path string, isFolder bool) bool {
	return r.venv.Judge(path, isFolder) == ignore.Ignored
}
