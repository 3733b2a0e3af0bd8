package gitrepo

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// maxText bounds the files that are compared again with other line endings.
const maxText = 64 << 20

// Stat describes a file in the checkout. Times are Unix nanoseconds; ChangeTime and Inode may be 0 for unknown.
type Stat struct {
	Mode                      fs.FileMode
	Size, ModTime, ChangeTime int64
	Inode                     uint64
}

// State is how a file compares with its entry.
type State uint8

// The states.
const (
	Same State = iota
	Modified
	Unsure // only SameContent can tell
)

// MayBeMissing reports whether git status is silent if the file is not there.
func (e *Entry) MayBeMissing() bool { return e.flags&(flagSkipWorktree|flagUnchanged) != 0 }

// Compare judges a file or link by its description alone.
func (x *Index) Compare(e *Entry, s Stat) State {
	kind := e.mode & kindMask
	if kind == kindLink && !x.repo.symlinks && s.Mode.IsRegular() {
		kind = kindFile
	} else if kind == kindFile && x.repo.fileMode && (e.mode^uint32(s.Mode))&0o100 != 0 {
		kind = 0
	}
	switch {
	case e.flags&flagUnchanged != 0, e.flags&flagSkipWorktree != 0 && !x.repo.sparse:
		return Same
	case (kind != kindFile || !s.Mode.IsRegular()) && (kind != kindLink || s.Mode.Type() != fs.ModeSymlink):
		return Modified
	case e.size != uint32(s.Size):
		// Git stores a size of 0 for a file that it has yet to look at.
		if e.size != 0 && s.Mode.IsRegular() {
			return Modified
		}
		return Unsure
	case !sameTime(e.modified, s.ModTime), s.ChangeTime != 0 && !sameTime(e.changed, s.ChangeTime), s.Inode != 0 && e.inode != uint32(s.Inode):
		return Unsure
	case e.modified >= x.written:
		return Unsure // it may have changed again within the same tick
	case e.size == 0 && e.ID != x.repo.emptyBlob:
		return Unsure
	}
	return Same
}

// sameTime allows for a git that stores whole seconds.
func sameTime(stored, found int64) bool {
	return stored == found || stored == found-found%1e9
}

// SameContent reports whether a file or link is the entry's blob: as it is, with LF for CRLF, or as a Git LFS pointer.
func (x *Index) SameContent(ctx context.Context, e *Entry, path string) bool {
	r := x.repo
	if target, err := os.Readlink(path); err == nil {
		return r.blobID([]byte(filepath.ToSlash(target))) == e.ID
	}
	file, err := open(path)
	if err != nil {
		return false
	}
	defer closeQuietly(file)
	info, err := file.Stat()
	if err != nil {
		return false
	}
	size := info.Size()
	if id, err := hashFile(ctx, r.blobHash(size), file, size); err != nil || id == e.ID {
		return err == nil
	}
	// Attributes are not read. If git saw this very size, and the converted file is the blob, git converted it.
	if size <= maxText && (r.autoCRLF || e.size == uint32(size)) {
		if text, _ := ReadFile(path, maxText); r.blobID(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))) == e.ID {
			return true
		}
	}
	oid, err := hashFile(ctx, sha256.New(), file, size)
	return err == nil && r.blobID(fmt.Appendf(nil, "version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %d\n", oid, size)) == e.ID
}

func hashFile(ctx context.Context, h hash.Hash, file io.ReaderAt, size int64) (ID, error) {
	buffer := make([]byte, min(size, 256<<10))
	for at := int64(0); at < size; at += int64(len(buffer)) {
		buffer = buffer[:min(int64(len(buffer)), size-at)]
		if _, err := file.ReadAt(buffer, at); err != nil || ctx.Err() != nil {
			return "", errors.Join(err, ctx.Err())
		}
		h.Write(buffer)
	}
	return ID(h.Sum(nil)), nil
}

func (r *Repo) blobHash(size int64) hash.Hash {
	h := r.newHash()
	fmt.Fprintf(h, "blob %d\x00", size)
	return h
}

func (r *Repo) blobID(content []byte) ID {
	h := r.blobHash(int64(len(content)))
	h.Write(content)
	return ID(h.Sum(nil))
}
