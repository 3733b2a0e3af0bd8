// Package project decides which files of a folder leave this computer with a run.
//
// From the strongest rule to the weakest: Options.Always, Options.Withhold, Options.Exclude,
// .gpudevignore files, what git tracks, what git ignores, and the names of credentials.
//
// Git's rules are those of every .gitignore, info/exclude and the user's global file. A submodule or another repository
// has its own. Outside a repository, .gitignore files apply and nothing is tracked. If a repository ignores the folder
// itself, the rules above it do not apply. GIT_DIR, core.worktree and .gitattributes are not read, so a file under a
// filter other than LFS or line ends counts as changed once it is touched.
//
// A credential is known by its name (credentials.go) or its content (sniff.go). A "!" line of .gpudevignore with a
// wildcard in its last name brings back ignored files, but no credential. A virtual environment is a subfolder with
// pyvenv.cfg or conda-meta; of one that was made in the folder itself, only its own parts are kept back.
package project

import (
	"context"
	"io/fs"
	"slices"
	"strings"
)

// Options adjust List.
type Options struct {
	// Exclude holds gitignore lines, relative to the folder.
	Exclude []string
	// Always holds slash-separated paths of files that are sent whatever ignores them or holds them back.
	// One that is reached through a link is listed as a regular file under real folders. A missing one is passed over.
	Always []string
	// Withhold holds absolute paths of files or folders that stay here even if tracked, under any name.
	Withhold []string
}

// File is a regular file, a folder or a link.
type File struct {
	Path                string // with slashes, relative to the folder
	Mode                fs.FileMode
	Size                int64
	ModTime, ChangeTime int64  // Unix nanoseconds; ChangeTime is 0 where the system lacks it
	Inode               uint64 // 0 where the system lacks it
	Target              string // a link's text
	// Vouched says that it is sent whatever it holds: git tracks it, or Always or a "!" line of .gpudevignore names it.
	Vouched bool
}

// Reason says why something stays here.
type Reason string

// The reasons.
const (
	Credential Reason = "credential"
	VirtualEnv Reason = "virtual environment"
	Withheld   Reason = "withheld"
)

// Held is a file or folder that no ignore rule names, and that stays here all the same.
type Held struct {
	Path   string
	Reason Reason
}

// Git says which commit a folder is at.
type Git struct {
	Commit string // "" outside a repository, and before the first commit
	// Dirty says that the folder has changes to tracked files, or an untracked file that is sent, or that this cannot be known.
	Dirty bool
}

// Listing is what a folder sends.
type Listing struct {
	Files    []File // sorted by Path, so a folder precedes its content; without the folder itself
	HeldBack []Held // sorted by Path
	Git      Git

	EmptySubmodules []string // not checked out
}

// List walks a folder. It follows no links but those on the way to the folder and to Options.Always.
func List(ctx context.Context, dir string, options Options) (Listing, error) {
	top, err := openRoot(dir, options.Exclude)
	if err != nil {
		return Listing{}, err
	}
	top.holdsBack = true
	head := top.compareHead()
	listing, untracked, err := walk(ctx, top)
	git := <-head
	if err != nil {
		return Listing{}, err
	}
	listing.withhold(top.dir, options.Withhold)
	for _, path := range options.Always {
		added, err := listing.force(top.dir, path)
		if err != nil {
			return Listing{}, err
		}
		if added && !top.tracks(path) {
			git.Dirty = git.Dirty || top.checkout != nil
		}
	}
	if top.checkout != nil && !git.Dirty {
		git.Dirty = listing.sendsAny(top.dir, untracked) || top.checkout.modified(ctx, top.tracked)
	}
	listing.Git = git
	return listing, ctx.Err()
}

// find returns where a path is, or would be, in Files.
func (l *Listing) find(path string) (int, bool) {
	return slices.BinarySearchFunc(l.Files, path, func(f File, path string) int { return strings.Compare(f.Path, path) })
}

// inside returns the bounds of a folder's content in Files.
func (l *Listing) inside(folder string) (start, end int) {
	start, _ = l.find(folder + "/")
	end, _ = l.find(folder + string('/'+1))
	return start, end
}
