// Package gitrepo reads a git checkout's settings, index, HEAD and objects, without the git program. It writes nothing.
package gitrepo

import (
	"crypto/sha1"
	"crypto/sha256"
	"errors"
	"hash"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/human"
)

const (
	maxSmallFile = 16 << 20 // settings, and files that point to others
	maxLargeFile = 1 << 30  // an index, or a table of refs
)

// ErrOrphan says that a .git file leads nowhere, as in a worktree that was copied without its repository.
var ErrOrphan = errors.New("its repository is missing")

// ID is an object's hash, as raw bytes.
type ID string

// Repo is a checkout or a linked worktree. It holds nothing open.
type Repo struct {
	Top string // the folder that holds .git
	Settings

	dir       string // has HEAD and the index
	common    string // has what worktrees share
	newHash   func() hash.Hash
	idSize    int
	emptyBlob ID
}

// Find returns the checkout around a folder, whose path is absolute and has no links, or nil.
func Find(dir string) (*Repo, error) {
	for filepath.Base(dir) != ".git" {
		if repo, err := Open(dir); repo != nil || err != nil || filepath.Dir(dir) == dir {
			return repo, err
		}
		dir = filepath.Dir(dir)
	}
	return nil, nil
}

// Open returns the checkout whose top is this folder, or nil.
func Open(top string) (*Repo, error) {
	r := &Repo{Top: top, dir: filepath.Join(top, ".git"), newHash: sha1.New, idSize: sha1.Size}
	info, err := os.Stat(r.dir)
	if isAbsent(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		line, err := readLine(r.dir)
		target, isPointer := strings.CutPrefix(line, "gitdir: ")
		if err != nil || !isPointer {
			return nil, err
		}
		r.dir = resolve(top, target)
	}
	if missing(filepath.Join(r.dir, "HEAD")) && missing(filepath.Join(r.dir, "index")) {
		if info.IsDir() {
			return nil, nil
		}
		return nil, ErrOrphan
	}
	common, err := readLine(filepath.Join(r.dir, "commondir"))
	if err != nil {
		return nil, err
	}
	r.common = resolve(r.dir, common)
	if err := r.readSettings(); err != nil {
		return nil, err
	}
	return r, nil
}

// IgnoreFiles returns the paths of the ignore files outside the checkout, the weakest first. They may be missing.
func (r *Repo) IgnoreFiles() []string {
	local := filepath.Join(r.common, "info", "exclude")
	if r.excludesFile == "" {
		return []string{local}
	}
	return []string{r.excludesFile, local}
}

// resolve lets ".." start from where a folder really is.
func resolve(base, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	if strings.Contains(path, "..") {
		if real, err := filepath.EvalSymlinks(base); err == nil {
			base = real
		}
	}
	return filepath.Join(base, path)
}

func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

func missing(path string) bool {
	_, err := os.Lstat(path)
	return isAbsent(err)
}

// open does not wait for a writer if the file is a pipe.
func open(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

// ReadFile returns a file of up to limit bytes, or nil if the path leads to no regular file.
func ReadFile(path string, limit int64) ([]byte, error) {
	data, _, err := readAndStat(path, limit)
	return data, err
}

func readAndStat(path string, limit int64) ([]byte, fs.FileInfo, error) {
	file, err := open(path)
	if isAbsent(err) {
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, err
	}
	defer closeQuietly(file)
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return nil, nil, err
	}
	if info.Size() > limit {
		return nil, nil, errs.Invalid("%s is larger than %d MiB, the limit for such a file", path, limit>>20)
	}
	data := make([]byte, info.Size())
	if _, err := io.ReadFull(file, data); err != nil {
		return nil, nil, errs.Errorf("reading %s: %w", path, err)
	}
	return data, info, nil
}

func readLine(path string) (string, error) {
	data, err := ReadFile(path, maxSmallFile)
	return strings.TrimRight(string(human.Decode(data)), "\r\n"), err
}

func closeQuietly(c io.Closer) { _ = c.Close() }

func (r *Repo) setHash(name string) error {
	switch name {
	case "", "sha1":
	case "sha256":
		r.newHash, r.idSize = sha256.New, sha256.Size
	default:
		return errs.Unsupported("the git repository in %s uses the hash %q", r.Top, name)
	}
	r.emptyBlob = r.blobID(nil)
	return nil
}
