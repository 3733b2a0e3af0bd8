package model

import (
	"cmp"
	"context"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/project"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/snapshot"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
)

// source is a local file or folder that is to be stored. A lone file was named by the user, and goes whatever it holds.
type source struct {
	library Library
	path    string // absolute
	isDir   bool
	// foreign, unless nil, reports what of a folder does not belong to it.
	foreign func(name string, isDir bool) bool

	loose   project.Loose
	left    map[string]bool // for each path that has been judged, whether it is left out
	held    map[string]bool // credentials
	refusal error
}

func (l Library) openSource(local string) (*source, error) {
	local, err := runner.LocalPath(local)
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(local)
	if err != nil {
		return nil, err
	}
	s := &source{library: l, path: local, isDir: info.IsDir(), left: map[string]bool{}, held: map[string]bool{}}
	if !s.isDir {
		return s, nil
	}
	if err := l.checkFolder(local); err != nil {
		return nil, err
	}
	s.loose, err = project.OpenLoose(local)
	return s, err
}

func (l Library) checkFolder(dir string) error {
	if home, err := os.UserHomeDir(); err == nil && runner.Holds(dir, home) != "" {
		return errs.Invalid("%s holds your home folder, where keys are kept", dir).Hint("give a folder of its own")
	}
	if runner.Holds(dir, l.StateDir) != "" {
		return errs.Invalid("%s holds the state folder, where keys are kept", dir).Hint("give a folder of its own")
	}
	return nil
}

// has reports whether a file of this path would be stored.
func (s *source) has(name string) bool {
	if info, err := os.Stat(filepath.Join(s.path, name)); err != nil || !info.Mode().IsRegular() {
		return false
	}
	for isDir := false; name != "."; name, isDir = path.Dir(name), true {
		if s.skip(name, isDir) {
			return false
		}
	}
	return true
}

func (s *source) skip(name string, isDir bool) bool {
	left, judged := s.left[name]
	if !judged {
		left = s.judge(name, isDir)
		s.left[name] = left
	}
	return left
}

func (s *source) judge(name string, isDir bool) (left bool) {
	switch {
	case s.refusal != nil, s.foreign != nil && s.foreign(name, isDir):
		return true
	case path.Base(name) == ".git", s.loose.IsCredential(name, isDir): // a repository's settings may hold a token
		s.held[name] = true
		return true
	case isDir && isLink(filepath.Join(s.path, name)):
		s.refusal = s.library.checkFolder(filepath.Join(s.path, name))
	}
	return s.refusal != nil
}

func isLink(local string) bool {
	_, err := os.Readlink(local)
	return err == nil
}

// addTo sends it. title names the destination in events.
func (s *source) addTo(ctx context.Context, upload *artifact.Upload, title string) (artifact.Contents, error) {
	upload.Skip = s.skip
	progress := s.library.progress(s.path, title)
	contents, err := upload.AddLocal(ctx, s.path, progress.update)
	if len(s.held) > 0 {
		s.library.notice(`Kept on this computer, as credentials or a repository: %s. A line "!NAME" in %s stores a credential`,
			snapshot.List(slices.Collect(maps.Keys(s.held))), filepath.Join(s.path, ".gpudevignore"))
	}
	err = cmp.Or(s.refusal, err)
	if files, _ := contents.Totals(); err == nil && files == 0 {
		err = errs.Invalid("%s holds no file to store", s.path)
	}
	progress.end(contents, err)
	return contents, err
}
