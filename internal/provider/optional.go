package provider

import (
	"context"
	"io"
	"regexp"
	"time"
)

// Shell runs scripts on a ready machine, in its home folder and login environment.
type Shell interface {
	// Run returns an error, with the end of stderr, unless script exits with 0.
	// The script appears in no command line. stdin and stdout may be nil.
	Run(ctx context.Context, script string, stdin io.Reader, stdout io.Writer) error
}

// Preparer has work to do between the first login and readiness. Prepare runs
// for every new handle and again after a lost connection, so it is idempotent.
// Any other error fails the sandbox.
type Preparer interface {
	Prepare(ctx context.Context, ref Ref, sh Shell, notify func(message string)) error
}

// Watcher is told of changes, so that the client need not poll quickly.
type Watcher interface {
	// Watch calls changed whenever Get may have news, until ctx ends.
	Watch(ctx context.Context, ref Ref, changed func())
}

// Detacher keeps its own switch for a dead owner, in place of the watchdog's.
type Detacher interface {
	Detach(ctx context.Context, ref Ref) error
}

// Extender moves a deadline, and returns the machine once the change is seen.
// The client then tells the watchdog.
type Extender interface {
	Extend(ctx context.Context, ref Ref, by time.Duration) (Machine, error)
}

// GitHubUser matches the names that GitHub gives out.
var GitHubUser = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,38}$`)

// Sharer admits another person's GitHub keys.
type Sharer interface {
	AddUser(ctx context.Context, ref Ref, githubUser string) error
}

// Historian knows the set-up steps better than the client's own events do.
type Historian interface {
	History(ctx context.Context, ref Ref) ([]Step, error)
}

// Step is one line of a machine's history.
type Step struct {
	Time    time.Time
	Message string
}

// BootLogger has what a machine printed as it started.
type BootLogger interface {
	BootLog(ctx context.Context, ref Ref) (string, error)
}

// Identifier proves the driver's credentials, and says whose they are.
type Identifier interface {
	Identity(ctx context.Context) (string, error)
}

// DiskKeeper has disks that outlive machines. Its Create makes Want.Disk on
// first use, and answers ErrDiskInUse, or ErrNotFound for Want.RequireDisk.
type DiskKeeper interface {
	Disks(ctx context.Context) ([]Disk, error)
	// CreateDisk answers ErrDiskExists for a taken name, and ErrInvalid for a location that is not this provider's.
	CreateDisk(ctx context.Context, wanted NewDisk) (Disk, error)
	CloneDisk(ctx context.Context, clone Clone) (Disk, error)
	DeleteDisk(ctx context.Context, location, name string) error // location may be ""
}

// HomeKeeper can keep a machine's home folder, free of charge, however the machine
// ends. Its Create uses the folder named Want.KeepHome, and makes it if need be. With
// Want.ReopenHome it quotes a free machine without GPUs, and a missing folder is ErrNotFound.
type HomeKeeper interface {
	// DropHome removes a kept folder. One that is gone, or was never made, is no error.
	DropHome(name string) error
}

// Disk is a home folder that outlives machines.
type Disk struct {
	Name      string
	Location  string // a region; "" where the provider has one place
	InUse     bool
	Holder    string // the id of the machine that has it
	SizeGB    int
	Snapshots int
	CreatedAt time.Time
}

// NewDisk asks for an empty disk, like the one that Create would make.
type NewDisk struct {
	Location string // may be ""
	Name     string
	Notify   func(message string)
}

// Clone asks for a copy of a disk, in the same location.
type Clone struct {
	Location       string // may be ""
	Source, Target string
	LastSnapshot   bool
	Machines       Machines
	Notify         func(message string)
}

// Machines lends a driver the client's guarded sandboxes, for a copy that needs them.
type Machines interface {
	// Reserve returns a ready machine of this provider, which the caller releases.
	Reserve(ctx context.Context, want Want) (Lease, error)
	// Attach reaches a live machine. Releasing that lease only disconnects.
	Attach(ctx context.Context, id string) (Lease, error)
}

// Lease is a borrowed machine.
type Lease interface {
	Shell
	// Release flushes the disk, and returns nil once the end is confirmed.
	Release() error
}

// Binder chooses the context that owns a sandbox, so that a fake cloud can
// keep a test's own context from hiding a forgotten Cancel.
type Binder interface {
	Bind(owner context.Context) context.Context
}
