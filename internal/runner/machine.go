package runner

import (
	"context"
	"io"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/remote"
	"github.com/gpudev-go/gpudev/internal/remote/filesync"
	"github.com/gpudev-go/gpudev/internal/runner/runscript"
	"github.com/gpudev-go/gpudev/internal/runner/tensorboard"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/journal"
	"github.com/gpudev-go/gpudev/internal/store/direct"
)

// Source is where a run's machines and disks come from.
type Source interface {
	// Check refuses a spec that Reserve would, and spends nothing. It returns the providers that fit, and the best rate.
	Check(ctx context.Context, spec sandbox.Spec) (providers []string, best money.Rate, _ error)
	// Reserve returns a ready machine. announce hears of each before it is asked for.
	Reserve(ctx context.Context, providers []string, spec sandbox.Spec, announce sandbox.Announce) (Machine, error)
	// Entry and Find read the journal alone. A request that was refused, or ended long ago, is fs.ErrNotExist.
	Entry(id string) (journal.Entry, error)
	Find(id string) (Machine, error)

	// DropHome removes a home folder that Spec.KeepHome asked for, if it is there.
	DropHome(provider, name string) error

	DiskProvider(ctx context.Context, disk string) (string, error)
	ClonePrice(ctx context.Context, provider, source string) (hourly money.Micros, _ error)
	CloneDisk(ctx context.Context, clone sandbox.Clone) (sandbox.Disk, error)
	DeleteDisk(ctx context.Context, provider, disk string) error
}

// Machine is where an attempt runs.
type Machine interface {
	// Entry is what was last seen of it, and Err why it has ended. Refresh asks its provider.
	Entry() journal.Entry
	Err() error
	Refresh(ctx context.Context) error

	// Owned reports whether it would end with this client. After LeaveToJob, it does not.
	Owned() bool
	LeaveToJob()
	// KeepHolding renews its hold on the state folder's limits, until ctx ends. HoldAll ends that, and takes all that it may need.
	KeepHolding(ctx context.Context)
	HoldAll(ctx context.Context) error
	// Cancel returns nil once the release is confirmed.
	Cancel() error

	Upload(ctx context.Context, local, remote string, options sandbox.TransferOptions) (filesync.Result, error)
	UploadStored(ctx context.Context, name, remote string, files []filesync.Stored) error
	MirrorStored(ctx context.Context, name, remote string, files []filesync.Stored) error
	Download(ctx context.Context, remote, local string, options sandbox.TransferOptions) (filesync.Result, error)
	ListFiles(ctx context.Context, remote string, options filesync.Options) (filesync.Listing, error)
	Fetch(ctx context.Context, remote, local string, files []filesync.File) (changed []string, _ error)
	Exists(ctx context.Context, path string) (bool, error)
	// Direct is its own way to a bucket, and Track sends the events of a transfer that goes that way.
	Direct() *direct.Link
	Track(from, to string, work sandbox.Copy) (filesync.Result, error)
	// Job is that of a run that has the machine to itself.
	Job() Job

	// Setup runs a shell line to its end, across lost links. The end of ctx ends it.
	Setup(ctx context.Context, line, dir string, env []string, stdout, stderr io.Writer) error
	Shared
}

// Shared is what a machine needs to serve several runs. Its paths are from the home folder.
type Shared interface {
	// Tenant is the job of one of them. Its Start makes Command.Dir from Command.Template.
	Tenant(name string) Job
	// Clear removes an ended tenant's job, and dir unless that is "".
	Clear(ctx context.Context, name, dir string) error

	// Package workdir documents these. Freeze without a base makes an empty template.
	Place(ctx context.Context, from, to string) error
	Freeze(ctx context.Context, base, template string, private []string) error
	Make(ctx context.Context, template, dir string) error

	// Package sandbox documents these.
	Prolong(ctx context.Context, by time.Duration) error
	Fund(ctx context.Context, amount money.Micros, by time.Duration) error
	Adopt(ctx context.Context, spec sandbox.Spec) error
	CancelIfUnused() error
}

// Job is the run's command on one machine. Each method is safe to repeat.
type Job interface {
	// Start starts nothing if the job has ever been started.
	Start(ctx context.Context, command Command) error
	// Follow copies the logs from the follower's offsets. If over is true, err is the command's own outcome.
	Follow(ctx context.Context, follower *remote.Follower) (over bool, err error)
	Output
	// News fetches the status and what the files have gained, in one round trip.
	News(ctx context.Context, query Query) (runscript.News, error)
	// Hold keeps the machine for d from now, or until its deadline if d is negative.
	Hold(ctx context.Context, d time.Duration) error
	// Stop gives the command grace to save, and then ends all that it started. StopIn has the machine do that after d.
	Stop(ctx context.Context, grace time.Duration) error
	StopIn(ctx context.Context, d time.Duration) error

	// These take the Keep of an earlier machine with the same home folder. Recover makes its job this machine's.
	Recover(ctx context.Context, keep string) error
	KeptIn(keep string) Output
	Forget(ctx context.Context, keep string) error
}

// Output is what a command has left so far.
type Output interface {
	Status(ctx context.Context) (runscript.Status, error)
	// Read copies up to limit bytes of a file, from offset.
	Read(ctx context.Context, file runscript.File, offset, limit int64, to io.Writer) error
}

// Command is a plan's command, for one attempt.
type Command struct {
	runscript.Config
	Dir, Template string
	Env           []string // KEY=value
}

// Query says what Job.News is to fetch.
type Query struct {
	runscript.Query
	// Events follows the event files under Dir. Last says that the command has ended.
	Events *tensorboard.Follower
	Dir    string
	Last   bool
	// Template, unless "", is checked for files that a run has changed.
	Template string
}
