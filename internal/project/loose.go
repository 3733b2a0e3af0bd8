package project

import (
	"os"
	"path"
	"path/filepath"

	"github.com/gpudev-go/gpudev/internal/project/gitrepo"
	"github.com/gpudev-go/gpudev/internal/project/ignore"
)

// Loose finds the credentials in a folder that is no project, such as a model or a data set. Ignore files leave nothing
// out of one, since they commonly name the very weights. A "!" line of its own .gpudevignore vouches for a credential.
type Loose struct {
	dir   string
	rules ignore.Rules
}

// OpenLoose reads the folder's .gpudevignore, if it has one.
func OpenLoose(dir string) (Loose, error) {
	data, err := gitrepo.ReadFile(filepath.Join(dir, ownIgnoreFile), maxIgnoreFile)
	return Loose{dir, ignore.ParseOwn(data)}, err
}

// IsCredential judges a slash-separated path by its name, and a file also by how it begins.
func (l Loose) IsCredential(name string, isFolder bool) bool {
	for above, folder := name, isFolder; above != "."; above, folder = path.Dir(above), true {
		if l.rules.Judge(above, folder) == ignore.Named {
			return false
		}
	}
	if isFolder {
		return isCredentialFolder(name + "/")
	}
	if isCredential(name) {
		return true
	}
	local := filepath.Join(l.dir, name)
	info, err := os.Stat(local) // a failure is for whoever copies it to report
	return err == nil && info.Mode().IsRegular() && holdsSecret(local, info.Size(), sniffData)
}

// NamesCredential is Loose.IsCredential by the path alone, for files that are not on this computer.
func NamesCredential(name string, isFolder bool) bool {
	for ; name != "."; name, isFolder = path.Dir(name), true {
		if isFolder && isCredentialFolder(name+"/") || !isFolder && isCredential(name) {
			return true
		}
	}
	return false
}
