package gpudev

import (
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/filesync"
	"github.com/gpudev-go/gpudev/internal/remote"
)

// homeAlias names the home folder on every provider, as it does on OSDC.
const homeAlias = "/home/dev"

// Transfer says what [Sandbox.Upload] or [Sandbox.Download] did. After an
// error it says how far the call got.
type Transfer struct {
	Files, Unchanged int      // regular files sent, and found up to date
	Bytes            int64    // file content sent, less what an earlier call had left
	Skipped          []string // what could not be copied, relative to the source: sockets, dangling links…
}

// TransferOption adjusts the copying of a folder. A single file is copied as it is.
type TransferOption func(*transferOptions)

type transferOptions struct {
	filesync.Options
	quiet bool
}

// Exclude leaves out what matches the patterns, which are lines of a
// .gitignore file in the source folder. An excluded folder is never walked.
// The patterns win over [GitIgnore], so "!data.csv" brings that file back.
func Exclude(patterns ...string) TransferOption {
	return func(o *transferOptions) { o.Exclude = append(o.Exclude, patterns...) }
}

// GitIgnore leaves out .git, and what the source's .gitignore files, those
// above it in its repository, and .git/info/exclude ignore. Git is not asked,
// so a tracked file that matches a pattern is left out too.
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

// settled makes a download safe to repeat while a program writes the source:
// see filesync.Options.Settled. The result's Unsettled counts what was left out.
func settled(age time.Duration, vouch func(context.Context) error) TransferOption {
	return func(o *transferOptions) { o.Settled, o.SettledFor, o.Verify = true, age, vouch }
}

// settledBy is settled for a source whose writer is gone.
func settledBy(moment time.Time) TransferOption {
	return func(o *transferOptions) { o.Settled, o.SettledBy = true, moment }
}

// durable is for a download whose source is about to be destroyed.
func durable() TransferOption {
	return func(o *transferOptions) { o.Durable = true }
}

// quiet turns a transfer's events off.
func quiet() TransferOption {
	return func(o *transferOptions) { o.quiet = true }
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
	result, err := s.upload(ctx, local, remote, opts...)
	return newTransfer(result), err
}

// Download copies a file or folder from the sandbox, by the rules of
// [Sandbox.Upload]. A link to a file outside the source arrives as that file,
// since model caches are built so. Nothing is written outside the destination,
// whatever the sandbox sends.
func (s *Sandbox) Download(ctx context.Context, remote, local string, opts ...TransferOption) (Transfer, error) {
	result, err := s.download(ctx, remote, local, opts...)
	return newTransfer(result), err
}

// ReadFile returns a file of the sandbox. A missing one is [fs.ErrNotExist]; a
// folder, or a file of over 1 GiB, is [ErrInvalid].
func (s *Sandbox) ReadFile(ctx context.Context, name string) (data []byte, err error) {
	if err := filesync.CheckPath("remote", name); err != nil {
		return nil, err
	}
	err = s.withFiles(ctx, "read "+name, func(ctx context.Context, files *filesync.Syncer) (err error) {
		data, err = files.ReadFile(ctx, name)
		return err
	})
	return data, err
}

// WriteFile replaces a file of the sandbox, whole or not at all, and creates
// its parents. The file gets exactly perm; zero means 0644. A folder of that
// name is [ErrInvalid].
func (s *Sandbox) WriteFile(ctx context.Context, name string, data []byte, perm fs.FileMode) error {
	if err := filesync.CheckPath("remote", name); err != nil {
		return err
	}
	if perm == 0 {
		perm = 0o644
	}
	return s.withFiles(ctx, "write "+name, func(ctx context.Context, files *filesync.Syncer) error {
		return files.WriteFile(ctx, name, data, perm)
	})
}

func newTransfer(result filesync.Result) Transfer {
	t := Transfer{Files: result.Files, Unchanged: result.Unchanged, Bytes: result.Bytes}
	for _, skip := range result.Skipped {
		t.Skipped = append(t.Skipped, skip.Path)
	}
	return t
}

// direction is one way of copying.
type direction struct {
	verb             string
	fromSide, toSide string
	copy             func(*filesync.Syncer, context.Context, string, string, filesync.Options) (filesync.Result, error)
}

func (s *Sandbox) upload(ctx context.Context, local, remote string, opts ...TransferOption) (filesync.Result, error) {
	return s.transfer(ctx, direction{"upload", "local", "remote", (*filesync.Syncer).Upload}, local, remote, opts)
}

func (s *Sandbox) download(ctx context.Context, remote, local string, opts ...TransferOption) (filesync.Result, error) {
	return s.transfer(ctx, direction{"download", "remote", "local", (*filesync.Syncer).Download}, remote, local, opts)
}

func (s *Sandbox) transfer(ctx context.Context, way direction, from, to string, opts []TransferOption) (result filesync.Result, err error) {
	if err := filesync.CheckPath(way.fromSide, from); err != nil {
		return result, err
	}
	if err := filesync.CheckPath(way.toSide, to); err != nil {
		return result, err
	}
	var options transferOptions
	for _, opt := range opts {
		if opt != nil {
			opt(&options)
		}
	}
	last := Event{Kind: EventTransfer, Path: from + " → " + to}
	if !options.quiet {
		options.Progress = func(done, total int64) {
			last.Bytes, last.TotalBytes = done, total
			s.emit(last)
		}
	}
	err = s.withFiles(ctx, way.verb+" "+from+" to "+to, func(ctx context.Context, files *filesync.Syncer) (err error) {
		result, err = way.copy(files, ctx, from, to, options.Options)
		return err
	})
	if options.quiet {
		return result, err
	}

	s.noteSkipped(from, result.Skipped)
	if err == nil {
		last.Bytes, last.Message = last.TotalBytes, last.Path+": "+summary(result)
	} else {
		last.Message = last.Path + ": stopped after " + summary(result)
	}
	if last.Done = true; err == nil || last.TotalBytes > 0 {
		s.emit(last)
		s.client.events.settle()
	}
	return result, err
}

func summary(result filesync.Result) string {
	text := fmt.Sprintf("%d files, %s", result.Files, human.Bytes(result.Bytes))
	if result.Files == 1 {
		text = strings.Replace(text, "files", "file", 1)
	}
	if result.Unchanged > 0 {
		text += fmt.Sprintf(", %d unchanged", result.Unchanged)
	}
	return text
}

func (s *Sandbox) noteSkipped(source string, skipped []filesync.Skip) {
	const most = 5
	for _, skip := range skipped[:min(len(skipped), most)] {
		s.emit(Event{Kind: EventNotice, Path: skip.Path, Message: fmt.Sprintf("Skipped %q in %s: %s", skip.Path, source, skip.Reason)})
	}
	if more := len(skipped) - most; more > 0 {
		s.emit(Event{Kind: EventNotice, Path: source, Message: fmt.Sprintf("Skipped %d more in %s; Transfer.Skipped lists them", more, source)})
	}
}

// transfers keeps a connection's Syncer, which remembers what the machine can do.
type transfers struct {
	mu     sync.Mutex
	host   *remote.Host
	syncer *filesync.Syncer
}

func (s *Sandbox) syncer(host *remote.Host) *filesync.Syncer {
	s.files.mu.Lock()
	defer s.files.mu.Unlock()
	if s.files.host != host {
		config := filesync.Config{Remote: filesync.OverSSH(host), Machine: s.id, LedgerDir: filepath.Join(s.client.stateDir, "transfers")}
		if !s.connected() {
			config.HomeAlias = homeAlias
		}
		s.files.host, s.files.syncer = host, filesync.New(config)
	}
	return s.files.syncer
}

func (s *Sandbox) withFiles(ctx context.Context, what string, work func(context.Context, *filesync.Syncer) error) error {
	op, err := s.begin(ctx)
	if err != nil {
		return err
	}
	if err = work(op.ctx, s.syncer(op.host)); err != nil {
		err = fmt.Errorf("%s: %w", what, err)
	}
	return op.finish(err)
}
