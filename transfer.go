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
	Files, Unchanged int   // regular files sent, and found up to date
	Bytes            int64 // file content sent, less what an earlier call had left
	// Skipped is what could not be copied, relative to the source: sockets, pipes, devices, links that
	// lead outside or nowhere, and names that the destination's system forbids or cannot tell apart.
	Skipped []string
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
// An upload obeys .gitignore files of up to 1 MiB, .git/info/exclude and your global ignore file, and sends a tracked file
// even if it matches them. A submodule follows its own rules. If the source folder is itself ignored, the rules above it
// do not apply. A .gpudevignore file leaves out more, or with "!" brings a file back.
//
// A download reads only .gitignore files and .git/info/exclude. It therefore leaves out a tracked file that matches a
// pattern, and applies the outer rules inside a submodule too.
func GitIgnore() TransferOption {
	return func(o *transferOptions) { o.GitIgnore = true }
}

// Mirror deletes from the destination folder what the source lacks, and lets a file replace a folder or the reverse.
// It deletes only once all files have arrived, and spares what is excluded or skipped.
// A destination that is or holds a home folder is [ErrInvalid].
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
// The destination names the copy. A folder's contents land in the destination folder, trailing slash or not.
// A file lands at the destination, or inside it if that ends in "/" or is a folder. Parents are created, and names
// are never patterns. A relative remote path starts at the home folder, which "~" and, except after
// [Client.Connect], "/home/dev" name too. A local "~" is expanded.
//
// Modes, times and empty folders are kept, though a destination folder that exists keeps its own mode. A link that is
// given as the source is followed. Links within the source stay links, and point within the copy; others are listed in
// Skipped. A link in the destination is replaced, not written through.
//
// Unchanged files are not sent. Each file appears whole or not at all, so a full disk leaves the old one intact.
// A transfer that is cut goes on from what has arrived, in this call or a later one, and has no time limit but ctx.
//
// A missing source is [fs.ErrNotExist], and an unreadable file [fs.ErrPermission]. A connection that stays down for a
// minute is [ErrConnectionLost]. An empty path, or a folder where a file belongs, is [ErrInvalid]. So is a source beyond
// these limits: 2,000,000 entries, 200 levels, 4,096 bytes in a path and 16 TiB in a file.
func (s *Sandbox) Upload(ctx context.Context, local, remote string, opts ...TransferOption) (Transfer, error) {
	result, err := s.engine.Upload(ctx, local, remote, sandbox.TransferOptions{Options: applyAll(opts).Options})
	return newTransfer(result), s.public(err)
}

// Download copies a file or folder from the sandbox, by the rules of
// [Sandbox.Upload]. A link to a file outside the source arrives as that file,
// since model caches are built so. Nothing is written outside the destination,
// whatever the sandbox sends.
//
// A file that stays open for writing for 15 seconds fails the call. A log is instead copied as far as it goes, though
// never over a longer copy of more than 4 MiB. These count as logs:
//   - a name that ends in .log, .out, .err, .stdout, .stderr, .jsonl, .ndjson, .csv, .tsv or .wandb, or holds "tfevents"
//   - a name with .txt or no extension that holds the word log, logs, stdout or stderr
//   - a file that begins with all of its local copy, or has none and is no larger than 4 MiB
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
