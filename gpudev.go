// Package gpudev reserves a GPU machine, works on it over SSH and gives it
// back. The same program runs on your own computer or hosts, OSDC, Kubernetes,
// RunPod, Vast.ai and Hot Aisle.
//
// [Client.Reserve] returns a [Sandbox] to run commands on and copy files to.
// [Client.Run] runs a folder within a dollar limit and brings back the results,
// and [Client.Sweep] does that for many trials at once.
//
// Three promises hold throughout:
//
//   - However the program ends, what it reserved is released.
//   - A nil error means that it happened: the bytes are in place, the clone is
//     current, the machine is gone.
//   - What a provider cannot do is [errors.ErrUnsupported], before money is spent.
//
// A zero field means a sensible default. The methods of [Client] and [Sandbox]
// are safe to call from many goroutines. The package installs no signal
// handler: use [os/signal.NotifyContext] so that Ctrl-C releases at once.
package gpudev

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"os"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/gpudev-go/gpudev/internal/attendant"
	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/base/lifecycle"
	"github.com/gpudev-go/gpudev/internal/dashboard"
	"github.com/gpudev-go/gpudev/internal/runner"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/store"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
	"github.com/gpudev-go/gpudev/internal/sweep"
	"github.com/gpudev-go/gpudev/internal/usage"
)

// Config configures a [Client]. The zero value works.
type Config struct {
	// Providers is the closed list of where machines may come from. Nil means
	// those named in $GPUDEV_PROVIDER, separated by commas; else the hosts in
	// $GPUDEV_HOSTS; else OSDC, if the gpu-dev CLI is set up; else this computer.
	// Without a list, a Spec.GPU such as "vastai/H100" may name another.
	Providers []Provider
	// Standby configures providers without enabling them, such as OSDC with prices, or kube.Provider. Each is used once
	// the default, $GPUDEV_PROVIDER, a Spec or a record in StateDir names it. It cannot be set together with Providers.
	Standby []Provider
	// StateDir holds the journal, runs and local disks, and never a provider's API key. A new or empty folder gets
	// mode 0700. "" means $GPUDEV_STATE_DIR, else gpudev in $XDG_STATE_HOME, %LocalAppData% or ~/.local/state.
	StateDir string
	// Store is a bucket for models, stored files, and the outputs and checkpoints of
	// runs, as "s3://bucket/prefix". It is reached with the usual AWS settings, and a
	// team can share it. "" means $GPUDEV_STORE, else a folder in StateDir.
	Store string
	// Signers are the SSH keys to log in with, besides any that ssh_config names. Nil means those of ssh-agent and ~/.ssh,
	// and one that gpudev makes in StateDir. A provider that installs keys then gets that one and up to four of yours.
	Signers []ssh.Signer
	// OnEvent is called in order, from one goroutine, and may call Cancel. If it blocks, events wait for it, and only a
	// transfer's older byte counts are dropped. Close gives it 5 seconds to catch up. Nil means silence; see [Progress].
	OnEvent func(Event)
	// Logger gets details for debugging, and never a key. Nil discards them.
	Logger *slog.Logger
	// Names puts your tool's own words in place of the fields and methods that errors, events and Info.EndReason mention:
	// {"Spec.GPU": "--gpu", "Client.Reap": "mytool reap"}. cmd/gpudev/names.go shows which ones occur.
	// A name that is mapped to "" is dropped where it follows "or". Error.Field keeps the Go name.
	Names map[string]string

	// NoAttendant keeps the client from starting the process that guards its
	// machines and looks after the runs that it leaves going: see [Client.Attend].
	// With Signers, or a provider of gpudevtest, it never starts one, since no
	// other process could have them.
	NoAttendant bool
}

// Client reserves sandboxes and owns them until they end.
type Client struct {
	names     names
	group     *lifecycle.Group
	sandboxes *sandbox.Manager
	runs      *runner.Runner
	sweeps    sweep.Sweeps
	store     runstore.Store
	usage     *usage.History
	close     func() error
}

// New makes a client, and its state folder if need be. It touches no network.
// An unknown provider, a nil signer or a Store that is no bucket is [ErrInvalid].
// It upgrades a state folder from an older release, and refuses one in a newer format.
func New(config Config) (*Client, error) {
	names := names(maps.Clone(config.Names))
	group := lifecycle.New(names.listener(config.OnEvent))
	sandboxes, err := sandbox.NewManager(config.engine(), group)
	if err != nil {
		return nil, names.public(err)
	}
	records := runstore.Open(sandboxes.StateDir())
	runs := runner.New(runner.Sandboxes{Manager: sandboxes}, runner.FileStore{Store: records}, group)
	runs.Artifacts, err = artifact.Open(sandboxes.StateDir(), cmp.Or(config.Store, os.Getenv("GPUDEV_STORE")))
	if err != nil {
		return nil, names.public(errors.Join(errs.Errorf("{Config.Store}: %w", err), sandboxes.Close()))
	}
	runs.LeaveAttendant = config.attendant(sandboxes.StateDir())
	sandboxes.LeaveAttendant = runs.LeaveAttendant
	history := usage.Open(records)
	sandboxes.BeforePrune = func() error {
		err := history.KeepMachines(group.Alive())
		if err != nil && group.Alive().Err() == nil {
			runs.Warn(nil, "The records of machines that ended long ago stay for now: %v", err)
		}
		return err
	}
	return &Client{
		names: names, group: group, sandboxes: sandboxes, store: records, usage: history,
		runs: runs, sweeps: sweep.Sweeps{Runner: runs, Store: sweep.FileStore{Store: records}},
		close: sync.OnceValue(func() error {
			defer runs.Close()
			return names.public(group.Shutdown(sandboxes.ReleaseAll, sandboxes.Close))
		}),
	}, nil
}

// attendant returns what leaves one, or nil if there is to be none.
func (config Config) attendant(stateDir string) func() error {
	providers, rebuildable := attendant.Recipes(convertAll(config.Providers, Provider.handle))
	standby, standbyToo := attendant.Recipes(convertAll(config.Standby, Provider.handle))
	if config.NoAttendant || len(config.Signers) > 0 || !rebuildable || !standbyToo {
		return nil
	}
	order := attendant.Order{StateDir: stateDir, Store: config.Store, Providers: providers, Standby: standby, Names: maps.Clone(config.Names)}
	return func() error { return attendant.Leave(order) }
}

func (config Config) engine() sandbox.Config {
	return sandbox.Config{
		Providers: convertAll(config.Providers, Provider.handle), Standby: convertAll(config.Standby, Provider.handle),
		Builtin: builtinProviders(), Default: defaultProvider,
		StateDir: config.StateDir, Signers: config.Signers, Logger: config.Logger,
	}
}

// Close cancels the sandboxes that the client still owns, even those with a job, and disconnects from all others.
// It waits as [Sandbox.Cancel] does, and returns [ErrUnconfirmed] for a release that is not confirmed in time,
// which a later [Client.Reap] takes up. It is safe on nil, and to call again.
func (c *Client) Close() error {
	if c == nil {
		return nil
	}
	return c.close()
}

// Reap ends the sandboxes whose owner is dead, whose time is up, or whose release was never confirmed, and returns them.
// One that is detached, has OrphanTimeout off, or has a [Job] that nobody has waited for is spared until its time is up.
// Reap touches only what this state folder's journal names, and passes over what was reserved under another account
// or on a provider that the client lacks. Reserve does this much in the background, at most once a minute.
//
// Called directly, Reap first collects the runs that have ended with nobody attached: it fetches their outputs and
// releases their sandboxes. It also ends runs whose program died before their command started, and clears away the
// machines and clones of sweeps whose program has died.
//
// A release that is not confirmed is [ErrUnconfirmed], beside the others' Info.
func (c *Client) Reap(ctx context.Context) ([]Info, error) {
	return call(ctx, c, func(ctx context.Context) (ended []Info, _ error) {
		collected, collectErr := c.runs.Collect(ctx)
		for _, id := range collected {
			if s, err := c.sandboxes.Recorded(id); err == nil && s.State().Entry.Released {
				ended = append(ended, c.info(s.State()))
			}
		}
		reaped, err := c.sandboxes.Reap(ctx)
		return append(ended, convertAll(reaped, c.info)...), errors.Join(collectErr, err, c.sweeps.Reap(ctx))
	})
}

// Diagnosis is what a [Client] works with, and what is wrong with it.
type Diagnosis struct {
	StateDir  string
	Keys      []string // a line for each SSH key that was found, or cannot be used
	Providers []ProviderDiagnosis
	Store     string // the bucket, if there is one
	StoreErr  error  // why it cannot be read
}

// ProviderDiagnosis is the state of one enabled provider.
type ProviderDiagnosis struct {
	Name     string
	Identity string // the account, where the provider has any
	Err      error  // why it cannot be used
}

// Diagnose tries the credentials of every enabled provider and of the bucket, and spends nothing.
func (c *Client) Diagnose(ctx context.Context) Diagnosis {
	ctx, exit, closed := c.group.Enter(ctx)
	if closed == nil {
		defer exit()
	}
	providers := convertAll(c.sandboxes.Diagnose(ctx, closed), func(d sandbox.Diagnosis) ProviderDiagnosis {
		return ProviderDiagnosis{Name: d.Name, Identity: d.Identity, Err: c.names.public(d.Err)}
	})
	diagnosis := Diagnosis{StateDir: c.sandboxes.StateDir(), Keys: c.sandboxes.DescribeKeys(), Providers: providers, Store: c.runs.Artifacts.Location()}
	if diagnosis.Store != "" {
		diagnosis.StoreErr = c.names.public(cmp.Or(closed, c.runs.Artifacts.Check(ctx)))
	}
	return diagnosis
}

// StoredKey is where [Client.Login] has put a key.
type StoredKey struct {
	Path string
	// OverriddenBy names a variable that holds another key, which clients use while it is set.
	OverriddenBy string
}

// Login checks the API key of [RunPod], [VastAI] or [HotAisle] with one call
// that costs nothing. It stores the key with mode 0600 in gpudev/keys/PROVIDER, under $XDG_CONFIG_HOME or ~/.config,
// where later clients find it. Delete that file to log out. A refused key is [ErrAuth], and replaces nothing.
// The provider need not be one of the client's. Others are [errors.ErrUnsupported].
func (c *Client) Login(ctx context.Context, p Provider) (StoredKey, error) {
	return call(ctx, c, func(ctx context.Context) (StoredKey, error) {
		path, overriddenBy, err := c.sandboxes.Login(ctx, p.handle())
		return StoredKey{Path: path, OverriddenBy: overriddenBy}, err
	})
}

// Dashboard is a web page of the state folder: what is billing, with a button to stop
// each thing, and its runs, sweeps, models and spend. It hides secrets and the values of Env, except short ones and numbers.
//
// As an [http.Handler] it refuses a request that lacks its token, whose Host is no
// loopback name, or that comes from another site. It works under [http.StripPrefix].
type Dashboard struct {
	names  names
	server *dashboard.Server
}

// Dashboard makes one, with a new random token. It works until the client is closed.
func (c *Client) Dashboard() *Dashboard {
	return &Dashboard{c.names, dashboard.New(dashboard.Client{
		Group: c.group, Sandboxes: c.sandboxes, Runs: c.runs, Sweeps: c.sweeps, Library: c.library(), Usage: c.usage, Names: c.names,
	})}
}

// Path is "/TOKEN/", where the page is. Whoever knows it can read logs and stop work.
func (d *Dashboard) Path() string { return d.server.Path() }

// ServeHTTP implements [http.Handler].
func (d *Dashboard) ServeHTTP(w http.ResponseWriter, r *http.Request) { d.server.ServeHTTP(w, r) }

// Serve listens on a port of 127.0.0.1, or with 0 on any that is free, and calls
// listening with the page's whole address. When ctx ends, it waits for the stops
// that the page has asked for, and returns nil. It stops nothing else.
func (d *Dashboard) Serve(ctx context.Context, port int, listening func(address string)) error {
	return d.names.public(d.server.Serve(ctx, port, listening))
}

// call runs work as a call that Close interrupts and waits for.
func call[T any](ctx context.Context, c *Client, work func(context.Context) (T, error)) (result T, err error) {
	ctx, exit, err := c.group.Enter(ctx)
	if err == nil {
		defer exit()
		result, err = work(ctx)
	}
	return result, c.names.public(err)
}

// convertAll keeps nil apart from empty.
func convertAll[From, To any](items []From, convert func(From) To) []To {
	if items == nil {
		return nil
	}
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

// Match these with [errors.Is]. What a provider cannot do is
// [errors.ErrUnsupported], and a missing file is [io/fs.ErrNotExist].
var (
	// ErrInvalid means that a request was refused as written, before anything was done, or that the client is closed.
	ErrInvalid = errs.ErrInvalid
	// ErrAuth means that an API key, a credential or an SSH key is missing or was refused.
	ErrAuth = errs.ErrAuth
	// ErrNotFound means that there is no such sandbox, disk, job, run, model or stored file.
	ErrNotFound = errs.ErrNotFound
	// ErrNoCapacity means that the provider has no such machine, and no queue for one.
	ErrNoCapacity = errs.ErrNoCapacity
	// ErrNoCredit means that the account's balance is too low.
	ErrNoCredit = errs.ErrNoCredit
	// ErrTimeout means that Spec.ReadyTimeout passed. The request has been cancelled.
	ErrTimeout = errs.ErrTimeout
	// ErrFailed means that the machine did not start, or broke down.
	ErrFailed = errs.ErrFailed
	// ErrUnconfirmed means that a machine may still be running. [Client.Reap] tries again.
	ErrUnconfirmed = errs.ErrUnconfirmed
	// ErrDiskExists means that a new disk's name is taken.
	ErrDiskExists = errs.ErrDiskExists
	// ErrDiskInUse means that a sandbox, or a clone, needs the disk.
	ErrDiskInUse = errs.ErrDiskInUse
	// ErrConnectionLost means that the link broke, and the outcome is unknown.
	ErrConnectionLost = errs.ErrConnectionLost
	// ErrCancelled means that the sandbox or run was ended on request, or for want of an owner.
	ErrCancelled = errs.ErrCancelled
	// ErrExpired means that the sandbox's duration ran out.
	ErrExpired = errs.ErrExpired
	// ErrPreempted means that the provider took the machine back.
	ErrPreempted = errs.ErrPreempted
	// ErrSpendLimit means that a MaxSpend or one of the [Limits] was reached, or would be.
	ErrSpendLimit = errs.ErrSpendLimit
	// ErrDamaged means that something stored is missing, or no longer matches its hash.
	ErrDamaged = store.ErrDamaged
)

// Error is a failure of a [Client], or of a handle from one. A call that fails in several ways returns several,
// joined as by [errors.Join]. A stored failure matches the same errors when a later process reads it.
//
// A call that its context ended matches the context's error and cause. In an errgroup, that cause may be another
// sandbox's failure. It then shows only in the message, so that one task's preemption is never taken for another's.
type Error struct {
	// Field is the setting at fault, or the one to change, such as "Spec.GPU". "" means none.
	Field string
	// Hint says what to do, and is part of the message too. "" means no advice.
	Hint string

	message string
	cause   error
	exit    *ExitError
}

// Error returns the whole message, whose wording may change.
func (e *Error) Error() string { return e.message }

// Unwrap lets [errors.Is] and [errors.As] find the kind of failure, and an [*ExitError].
func (e *Error) Unwrap() error {
	if e.exit != nil {
		return errors.Join(e.exit, e.cause)
	}
	return e.cause
}

// Is reports whether target, such as that of [Sandbox.Err], tells of the same failure.
func (e *Error) Is(target error) bool {
	other, ok := target.(*Error)
	return ok && other != nil && errors.Is(e.cause, other.cause)
}

// names is Config.Names.
type names map[string]string

// public converts an engine's error. Nil stays nil.
func (n names) public(err error) error {
	parts := convertAll(errs.Split(err), func(err error) error {
		text := errs.TextOf(err)
		converted := &Error{Field: string(text.Field()), Hint: text.Hint().Render(n), message: text.Render(n), cause: err}
		if exit, exited := errors.AsType[*sandbox.ExitError](err); exited {
			converted.exit = &ExitError{Code: exit.Code, Signal: exit.Signal, stderr: exit.Stderr}
		}
		return converted
	})
	if len(parts) == 1 {
		return parts[0]
	}
	return errors.Join(parts...)
}

// ExitError reports a command or job that ended with a status other than 0.
type ExitError struct {
	// Code is the exit status. For a signal it is 128 plus the signal's number, as in a shell.
	Code int
	// Signal names the signal that ended the script or its last command, without
	// "SIG": "KILL". It is empty for an ordinary exit.
	Signal string

	stderr string
}

// Error ends with the last lines of stderr.
func (e *ExitError) Error() string {
	return (&sandbox.ExitError{Code: e.Code, Signal: e.Signal, Stderr: e.stderr}).Error()
}

// EventKind says what an [Event] is about. More kinds may be added.
type EventKind string

// The kinds of event.
const (
	EventStatus   EventKind = "status"   // a step on the way to ready
	EventReady    EventKind = "ready"    // a command has run over SSH
	EventEnded    EventKind = "ended"    // the provider has confirmed the end
	EventTransfer EventKind = "transfer" // bytes are moving, or have arrived
	EventDisk     EventKind = "disk"     // a disk was cloned or deleted
	EventRun      EventKind = "run"      // a run or trial has started, restarted or finished
	EventNotice   EventKind = "notice"   // something is not quite as was asked
	EventWarning  EventKind = "warning"  // money or data is at risk
)

// Event is one piece of news, for [Config.OnEvent] and [Spec.OnEvent].
type Event struct {
	Time    time.Time
	Kind    EventKind
	Message string // for people; its wording may change

	SandboxID   string        // "" if it concerns no sandbox
	SandboxName string        // Spec.Name
	RunID       string        // of an EventRun, and of warnings about a run
	Elapsed     time.Duration // since the sandbox was asked for
	Took        time.Duration // in History: until the next step
	Machine     string        // of an EventReady, such as "4× H100"

	Path              string // of a transfer
	Bytes, TotalBytes int64  // of a transfer; the total may still grow
	Done              bool   // the last event of a transfer
}

// Progress returns an event listener that writes a line to w for each event:
//
//	[18.2s] ✓ Ready — 4× H100 · ssh dev@a1b2c3d4.osdc.dev
//
// A long transfer shows bytes, rate and time left: as a bar on a terminal, and
// elsewhere as a plain line every ten seconds.
func Progress(w io.Writer) func(Event) {
	show := event.Progress(w)
	return func(e Event) { show(e.engine()) }
}

func (e Event) engine() event.Event {
	return event.Event{
		Time: e.Time, Kind: event.Kind(e.Kind), Message: errs.Plain(e.Message),
		SandboxID: e.SandboxID, SandboxName: e.SandboxName, RunID: e.RunID, Elapsed: e.Elapsed, Took: e.Took, Machine: e.Machine,
		Path: e.Path, Bytes: e.Bytes, TotalBytes: e.TotalBytes, Done: e.Done,
	}
}

func (n names) event(e event.Event) Event {
	return Event{
		Time: e.Time, Kind: EventKind(e.Kind), Message: e.Message.Render(n),
		SandboxID: e.SandboxID, SandboxName: e.SandboxName, RunID: e.RunID, Elapsed: e.Elapsed, Took: e.Took, Machine: e.Machine,
		Path: e.Path, Bytes: e.Bytes, TotalBytes: e.TotalBytes, Done: e.Done,
	}
}

func (n names) listener(onEvent func(Event)) event.Listener {
	if onEvent == nil {
		return nil
	}
	return func(e event.Event) { onEvent(n.event(e)) }
}
