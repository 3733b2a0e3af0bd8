package gpudev

import (
	"cmp"
	"context"
	"io/fs"

	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/sandbox"
)

// Transfer says what [Sandbox.Upload] or [Sandbox.Download] did. After an
// error it says how far the call got.
type Transfer struct {
	Files, Unchanged int      // regular files sent, and found up to date
	Bytes            int64    // file content sent, less what an earlier call had left
	Skipped          []string // what could not be copied, relative to the source: sockets, dangling links…
}

func newTransfer(result filesync.Result) Transfer {
	t := Transfer{Files: result.Files, Unchanged: result.Unchanged, Bytes: result.Bytes}
	for _, skip := range result.Skipped {
		t.Skipped = append(t.Skipped, skip.Path)
	}
	return t
}

// TransferOption adjusts the copying of a folder. A single file is copied as it is.
type TransferOption func(*transferOptions)

type transferOptions struct{ filesync.Options }

// applyAll passes over nil options.
func applyAll[Options any, Option ~func(*Options)](opts []Option) (options Options) {
	for _, apply := range opts {
		if apply != nil {
			apply(&options)
		}
	}
	return options
}

// Exclude leaves out what matches the patterns, which are lines of a
// .gitignore file in the source folder. An excluded folder is never walked.
// "./data" is the top-level data, like "/data".
// The patterns win over [GitIgnore], so "!data.csv" brings that file back.
func Exclude(patterns ...string) TransferOption {
	return func(o *transferOptions) { o.Exclude = append(o.Exclude, patterns...) }
}

// GitIgnore leaves out .git, and what git ignores. It needs no git program.
//
// An upload sends what git tracks, and obeys .gitignore files,
// .git/info/exclude and your global ignore file. A submodule follows its own
// rules. A .gpudevignore file leaves out more, or with "!" brings a file back.
// Unlike a run, an upload holds back no credentials.
//
// A download reads only .gitignore files and .git/info/exclude, so it leaves
// out a tracked file that matches a pattern.
func GitIgnore() TransferOption {
	return func(o *transferOptions) { o.GitIgnore = true }
}

// Mirror deletes from the destination folder what the source lacks, once all
// files have arrived. It spares what is excluded or skipped. A destination
// that is or holds a home folder is [ErrInvalid].
func Mirror() TransferOption {
	return func(o *transferOptions) { o.Mirror = true }
}

// FollowLinks copies the files and folders that links out of the source lead
// to. Links that stay inside it stay links.
func FollowLinks() TransferOption {
	return func(o *transferOptions) { o.FollowLinks = true }
}

// Upload copies a local file or folder to the sandbox.
//
// The destination names the copy. A folder's contents land in the destination
// folder, trailing slash or not. A file lands at the destination, or inside it
// if that ends in "/" or is a folder. Parents are created, and names are never
// patterns. A relative remote path starts at the home folder, which "~" and,
// except after [Client.Connect], "/home/dev" name too.
//
// Modes, times, empty folders and links that stay inside the source are kept;
// other links are listed in Skipped. Unchanged files are not sent. Each file
// appears whole or not at all. A transfer that is cut goes on from what has
// arrived, in this call or a later one, and has no time limit but ctx.
//
// A missing source is [fs.ErrNotExist], and an unreadable one
// [fs.ErrPermission]. An empty path, or a folder where a file belongs, is
// [ErrInvalid]. A link that stays down for a minute is [ErrConnectionLost].
func (s *Sandbox) Upload(ctx context.Context, local, remote string, opts ...TransferOption) (Transfer, error) {
	result, err := s.engine.Upload(ctx, local, remote, sandbox.TransferOptions{Options: applyAll(opts).Options})
	return newTransfer(result), s.public(err)
}

// Download copies a file or folder from the sandbox, by the rules of
// [Sandbox.Upload]. A link to a file outside the source arrives as that file,
// since model caches are built so. Nothing is written outside the destination,
// whatever the sandbox sends.
func (s *Sandbox) Download(ctx context.Context, remote, local string, opts ...TransferOption) (Transfer, error) {
	result, err := s.engine.Download(ctx, remote, local, sandbox.TransferOptions{Options: applyAll(opts).Options})
	return newTransfer(result), s.public(err)
}

// ReadFile returns a file of the sandbox. A missing one is [fs.ErrNotExist]; a
// folder, or a file of over 1 GiB, is [ErrInvalid].
func (s *Sandbox) ReadFile(ctx context.Context, name string) (data []byte, err error) {
	data, err = s.engine.ReadFile(ctx, name)
	return data, s.public(err)
}

// WriteFile replaces a file of the sandbox, whole or not at all, and creates
// its parents. The file gets exactly perm; zero means 0644. A folder of that
// name is [ErrInvalid].
func (s *Sandbox) WriteFile(ctx context.Context, name string, data []byte, perm fs.FileMode) error {
	return s.public(s.engine.WriteFile(ctx, name, data, cmp.Or(perm, 0o644)))
}
