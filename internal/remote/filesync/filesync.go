// Package filesync copies files and folders between this machine and a sandbox.
//
// One engine serves both directions. It lists the source and the destination,
// plans, and writes each file under a temporary name that is renamed once the
// content is known to be whole. It sees both machines as a tree, of which there
// are three: this machine's, one over SFTP, which always works, and a faster
// one over GNU tools, which a probe chooses.
package filesync

import (
	"context"
	"io"
	"io/fs"
	"sync"
	"sync/atomic"
	"time"
)

// Remote is the way to a sandbox. A lost connection is errs.ErrConnectionLost.
type Remote interface {
	// Home returns the home folder, as an absolute path.
	Home(ctx context.Context) (string, error)
	// Open runs a POSIX shell script. Bulk asks for a connection that commands do not share.
	Open(ctx context.Context, bulk bool, script string) (Stream, error)
	// SFTP starts the subsystem.
	SFTP(ctx context.Context, bulk bool) (io.ReadWriteCloser, error)
}

// Stream is a running script's stdin and stdout.
type Stream interface {
	io.ReadWriteCloser
	CloseWrite() error
	Wait() error // a failure's message ends with the end of stderr
}

// Config describes a sandbox to a Syncer.
type Config struct {
	Remote Remote
	// HomeAlias is another name for the home folder; "": none.
	HomeAlias string
	// LedgerDir keeps notes of which files are known to be equal; "": every call compares by hash.
	LedgerDir string
	// Machine tells this sandbox's notes from those of others.
	Machine string
	// Timeout is how long to go on reconnecting while nothing arrives; 0: a minute.
	Timeout time.Duration
}

// Options adjust one transfer.
type Options struct {
	Exclude     []string
	GitIgnore   bool
	Mirror      bool
	FollowLinks bool
	// Select is a glob relative to the source folder: *, ? and [...] within a name, ** for
	// any folders. Only what matches is copied, with the folders that lead to it; "": all.
	Select string
	// Durable makes each downloaded file reach the disk before it gets its name.
	Durable bool
	// Progress is called a few times a second at most, and never twice at once.
	Progress func(done, total int64)
}

// Result says what a transfer did, also if it then failed.
type Result struct {
	Files, Unchanged int
	Bytes            int64
	Skipped          []Skip
	Matched          int // files and folders that Options.Select matched; with none, nothing is created
}

// Skip is something that cannot be copied.
type Skip struct{ Path, Reason string }

// Syncer transfers files to and from one sandbox. It is safe for concurrent
// use, and holds nothing open between calls.
type Syncer struct {
	config      Config
	writerWait  time.Duration // how long Download waits for a file to be closed
	streamTime  time.Duration
	fetching    sync.Map // by remote folder: a channel that holds one value during a Fetch
	writing     sync.Map // the tokens of running attempts, whose temporary files are no leftovers
	pruneLedger sync.Once
	lastFolders atomic.Pointer[folderHint]

	mu    sync.Mutex
	tools *tools
}

// New touches no network.
func New(config Config) *Syncer {
	if config.Timeout == 0 {
		config.Timeout = time.Minute
	}
	return &Syncer{config: config, writerWait: 15 * time.Second, streamTime: streamTime}
}

// Upload copies a local file or folder to the sandbox.
func (s *Syncer) Upload(ctx context.Context, local, remote string, options Options) (Result, error) {
	return s.newTransfer(options).run(ctx, local, remote, func(here, there place) (from, to place) { return here, there })
}

// Download copies a file or folder from the sandbox. It waits a while for a file
// that is open for writing, unless that is a log, and then fails with ErrChanged.
func (s *Syncer) Download(ctx context.Context, remote, local string, options Options) (Result, error) {
	return s.newTransfer(options).run(ctx, local, remote, func(here, there place) (from, to place) { return there, here })
}

// Locate returns the absolute path that a remote one stands for.
func (s *Syncer) Locate(ctx context.Context, remote string) (string, error) {
	home, err := s.config.Remote.Home(ctx)
	return remotePlace(remote, home, s.config.HomeAlias).path, err
}

// WriteFile replaces one file on the sandbox.
func (s *Syncer) WriteFile(ctx context.Context, name string, data []byte, perm fs.FileMode) error {
	content := newMemoryFile(data, perm)
	t := s.newTransfer(Options{})
	t.exact = true
	_, err := t.run(ctx, ".", name, func(_, there place) (from, to place) {
		return place{path: "/data", at: func(string) tree { return content }}, there
	})
	return err
}
