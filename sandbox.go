package gpudev

import (
	"cmp"
	"context"
	"net"
	"time"

	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/sandbox"
	"github.com/gpudev-go/gpudev/internal/state/journal"
)

// Values of [Spec.Image] that stand for each provider's own PyTorch image.
const (
	ImageCUDAPyTorch = "cuda-pytorch"
	ImageROCmPyTorch = "rocm-pytorch"
)

// Spec describes the sandbox to reserve.
type Spec struct {
	// GPU is a name from [Catalog] in any letter case, such as "h100" or "cpu";
	// or "cheapest", "fastest" or "auto", which choose among the offers. A
	// provider may stand before it and a count after it: "vastai/RTX-4090:2".
	// A list, such as "H100:4,A100:8", takes the first that can be had without
	// queueing, skipping what no enabled provider has; "{H100:4,A100:8}" takes the
	// lowest hourly price. "" is the first provider's default.
	GPU string
	// GPUCount is how many GPUs the one machine has. 0 means the count in GPU,
	// or else one, or none for a CPU type. A count in GPU must not differ.
	GPUCount int
	// MinGPUMemoryGB rules out cards with less memory each.
	MinGPUMemoryGB int
	// Duration is the time until the sandbox ends by itself, not counting a
	// wait in a queue. 0 means 8 hours, and the most is a year.
	Duration time.Duration
	// Disk names the persistent disk that is the home folder, and is created on
	// first use: up to 128 letters, digits, _ and -, with "location/" before them where a
	// name is ambiguous. "" means no disk.
	Disk string
	// RequireDisk gives ErrNotFound rather than a new, empty disk.
	RequireDisk bool
	// Spot asks for a cheaper machine that may be taken back: see ErrPreempted.
	Spot bool
	// Name is a line of up to 128 bytes, by which Get finds the sandbox while it
	// lives. Several may share one, which Get then refuses: see Client.GetOrReserve.
	Name string
	// Image is ImageCUDAPyTorch, ImageROCmPyTorch or any container image
	// reference. "" is the provider's default. A name that says "rocm" is ErrInvalid
	// on an NVIDIA card, and one that says "cuda", "nvidia" or "cu128" on an AMD one.
	Image string
	// Ref is the PyTorch branch, tag, commit or "pr/N" that OSDC stages in ~/pytorch.
	Ref string
	// Jupyter starts JupyterLab on OSDC: see Info.JupyterURL.
	Jupyter bool
	// MaxSpend bounds the cost of time and traffic, by a deadline that holds
	// without this process, and allows for the billing step, minimum charge and shutdown.
	// What a failed attempt may have cost comes off it, and Extend cannot pass it. It is
	// refused where the price is unknown, or only a client can end the machine. 0 means no limit.
	//
	// Billed traffic brings the end forward, though not Info.ExpiresAt. A run's command is
	// stopped while money is left for its outputs: 20 GB's worth, at most a tenth of the limit.
	MaxSpend USD
	// MaxHourlyPrice is the most that the whole sandbox may cost an hour. Set
	// it to a Quote's HourlyPrice to hold Reserve to that quote. 0 means any.
	MaxHourlyPrice USD
	// ReadyTimeout bounds the wait for the first command, over all attempts. 0 means 30 minutes.
	// On a GPU cloud, up to eight hosts are left for another: for taking a quarter of it to
	// start (only one, with your own image), or a sixth to admit a login. NoWait leaves none.
	ReadyTimeout time.Duration
	// OrphanTimeout is how long the sandbox outlives contact with this process.
	// 0 means 10 minutes, or until the attendant sees that the process has died.
	// A warning comes after half of it. Negative turns that guard off.
	OrphanTimeout time.Duration
	// NoWait returns as soon as the request is made. The first use waits.
	NoWait bool
	// Detach lets the sandbox outlive the context and this process, until it is cancelled or its Duration is over.
	Detach bool
	// OnEvent hears this sandbox's events, after Config.OnEvent.
	OnEvent func(Event)
}

// checkLimits refuses amounts that would not survive the conversion to integers.
func (spec Spec) checkLimits() error {
	return cmp.Or(spec.MaxSpend.checkLimit("Spec.MaxSpend"), spec.MaxHourlyPrice.checkLimit("Spec.MaxHourlyPrice"))
}

func (spec Spec) engine(n names) sandbox.Spec {
	return sandbox.Spec{
		MachineSpec: journal.MachineSpec{
			GPU: spec.GPU, GPUCount: spec.GPUCount, MinGPUMemoryGB: spec.MinGPUMemoryGB, Duration: spec.Duration,
			Disk: spec.Disk, RequireDisk: spec.RequireDisk, Spot: spec.Spot, Image: spec.Image, Ref: spec.Ref, Jupyter: spec.Jupyter,
			MaxSpend: spec.MaxSpend.micros(), MaxHourlyPrice: spec.MaxHourlyPrice.micros(),
			ReadyTimeout: spec.ReadyTimeout, OrphanTimeout: spec.OrphanTimeout,
		},
		Name: spec.Name, NoWait: spec.NoWait, Detach: spec.Detach, OnEvent: n.listener(spec.OnEvent),
	}
}

// Status is a sandbox's state. A provider may report others, which are live ones.
type Status string

// The usual statuses. The last three are final.
const (
	StatusPending   Status = "pending"
	StatusQueued    Status = "queued"
	StatusPreparing Status = "preparing"
	StatusActive    Status = "active"
	StatusCancelled Status = "cancelled"
	StatusExpired   Status = "expired"
	StatusFailed    Status = "failed"
)

// Info describes a sandbox. What a provider does not tell is left zero.
type Info struct {
	ID, Provider, Name string
	GPU                string // what the machine really has, by its name in Catalog
	GPUCount           int
	Disk, Image        string
	Location           string // a region, where the provider has several
	Spot               bool
	Detached           bool
	SSHCommand         string // opens a shell with the ssh program

	Status        Status
	Detail        string // the provider's latest word on its progress
	EndReason     string // the text of Sandbox.Err
	QueuePosition int
	EstimatedWait time.Duration

	CreatedAt time.Time
	StartedAt time.Time // when the bill and Spec.Duration began
	ExpiresAt time.Time
	EndedAt   time.Time

	HourlyPrice USD // the whole sandbox; 0: free or unknown
	MaxSpend    USD
	Spent       USD // worked out from the price, the time and the traffic, not read from a bill

	Instance     string // the provider's own name for it, such as the pod's
	InstanceType string
	Host, NodeIP string
	User         string // whose it is, as the provider names them
	Jupyter      bool
	JupyterURL   string // holds Jupyter's token
	Multinode    bool   // one node of a group that OSDC's own CLI reserved
}

func (c *Client) info(state sandbox.State) Info {
	e, m := state.Entry, state.Machine
	info := Info{
		ID: e.ID, Provider: e.Provider, Name: e.Name, GPU: e.GPU, GPUCount: e.GPUCount, Disk: e.Disk, Image: e.Image,
		Location: m.Location, Spot: e.Spot, Detached: state.Detached, SSHCommand: m.SSHCommand,
		Status: Status(state.Status()), Detail: m.Detail, QueuePosition: m.QueuePosition, EstimatedWait: m.EstimatedWait,
		CreatedAt: e.CreatedAt, StartedAt: e.StartedAt, ExpiresAt: e.ExpiresAt, EndedAt: e.EndedAt,
		HourlyPrice: usd(e.Rate.Hourly), MaxSpend: usd(e.MaxSpend), Spent: usd(e.Spent(time.Now())),
		Instance: m.Instance, InstanceType: m.InstanceType, Host: m.Host, NodeIP: m.NodeIP, User: m.User,
		Jupyter: m.Jupyter, JupyterURL: m.JupyterURL, Multinode: m.Multinode,
	}
	if e.End != nil {
		info.EndReason = e.End.Text().Render(c.names)
	}
	return info
}

// Sandbox is a handle on one machine. Commands and relative paths start in its
// home folder, which is the disk if it has one.
//
// Each call that needs the machine first waits until it is ready. Once it has
// ended, they return what [Sandbox.Err] does.
type Sandbox struct {
	client *Client
	engine *sandbox.Sandbox
}

// handle gives one engine always the same *Sandbox. Nil stays nil.
func (c *Client) handle(engine *sandbox.Sandbox) *Sandbox {
	if engine == nil {
		return nil
	}
	return engine.Wrapper(&Sandbox{client: c, engine: engine}).(*Sandbox)
}

func (s *Sandbox) public(err error) error { return s.client.names.public(err) }

// Reserve asks for a sandbox that ctx owns: when ctx ends, so does the
// sandbox. Bound the wait with Spec.ReadyTimeout, not with a deadline on ctx.
//
// It returns once a command has run over SSH, unless Spec.NoWait is set. After
// any failure the request has been cancelled, or else the error also matches
// [ErrUnconfirmed]. Follow it with defer sb.Cancel().
//
// Before anything is sent it may return [ErrInvalid] or [errors.ErrUnsupported];
// later [ErrAuth], [ErrNoCapacity], [ErrNoCredit], [ErrNotFound],
// [ErrDiskInUse], [ErrTimeout], [ErrFailed], or the context's error.
func (c *Client) Reserve(ctx context.Context, spec Spec) (*Sandbox, error) {
	return c.reserve(ctx, spec, c.sandboxes.Reserve)
}

func (c *Client) reserve(ctx context.Context, spec Spec, reserve func(call, owner context.Context, spec sandbox.Spec) (*sandbox.Sandbox, error)) (*Sandbox, error) {
	s, err := call(ctx, c, func(callCtx context.Context) (*sandbox.Sandbox, error) {
		if err := spec.checkLimits(); err != nil {
			return nil, err
		}
		return reserve(callCtx, ctx, spec.engine(c.names))
	})
	return c.handle(s), err
}

// ReserveUnique is [Client.Reserve], but returns [ErrInvalid], naming the other,
// if a live sandbox has Spec.Name. Of several such calls at once on one state
// folder, one gets the name.
func (c *Client) ReserveUnique(ctx context.Context, spec Spec) (*Sandbox, error) {
	return c.reserve(ctx, spec, c.sandboxes.ReserveUnique)
}

// GetOrReserve returns the live sandbox called spec.Name, or else reserves it
// as with Spec.Detach, so that a script can be run again and again on one
// machine. That machine bills until [Sandbox.Cancel] or its deadline, which a
// later call does not move. Calls at once on one state folder get the same one.
//
// It returns [ErrInvalid] without a name, or if the live sandbox has another provider, GPU, count, disk,
// image or ref than spec asks for, is a spot machine unasked, or is not within spec's limits on money.
func (c *Client) GetOrReserve(ctx context.Context, spec Spec) (*Sandbox, error) {
	return c.reserve(ctx, spec, c.sandboxes.GetOrReserve)
}

// Get finds a sandbox by its id or a prefix of it, ended ones too, or by the
// name of a live one. It does not take ownership. It returns [ErrNotFound], or
// [ErrInvalid] if ref fits several. Given a whole id that the provider does not
// answer about, it returns the handle beside the error, so that it can be cancelled.
func (c *Client) Get(ctx context.Context, ref string) (*Sandbox, error) {
	s, err := call(ctx, c, func(ctx context.Context) (*sandbox.Sandbox, error) { return c.sandboxes.Get(ctx, ref) })
	return c.handle(s), err
}

// List returns the sandboxes with any of these statuses, oldest first; with
// none given, the live ones. It does not take ownership. If a provider fails,
// it returns the rest beside the error.
func (c *Client) List(ctx context.Context, statuses ...Status) ([]*Sandbox, error) {
	wanted := convertAll(statuses, func(status Status) provider.Status { return provider.Status(status) })
	found, err := call(ctx, c, func(ctx context.Context) ([]*sandbox.Sandbox, error) { return c.sandboxes.List(ctx, wanted) })
	return convertAll(found, c.handle), err
}

// Connect returns a handle on a machine of your own, for commands, jobs and
// transfers. The target is user@host:port, with the user and port optional, or
// an alias from ~/.ssh/config. The machine needs sshd and a POSIX sh.
//
// ssh_config is read as ssh reads it, with Include, Match, ProxyJump, ProxyCommand, certificates and the
// settings for identities and known hosts. ProxyUseFdpass, RefuseConnection, a binary revocation list and a
// mistyped keyword are errors; ControlMaster, ForwardAgent and RemoteCommand are ignored. The host key must be
// known, unless StrictHostKeyChecking is "accept-new" or "no". A changed or revoked key is always refused.
//
// ctx bounds the call alone, and nothing ever ends the machine. A refused key
// is [ErrAuth], and a host that does not answer is [ErrConnectionLost].
func (c *Client) Connect(ctx context.Context, target string) (*Sandbox, error) {
	s, err := call(ctx, c, func(ctx context.Context) (*sandbox.Sandbox, error) { return c.sandboxes.Connect(ctx, target) })
	return c.handle(s), err
}

// ID returns the reservation's id, which [Client.Get] accepts in any process.
func (s *Sandbox) ID() string { return s.engine.ID() }

// Info returns what was last seen of the sandbox. See [Sandbox.Refresh].
func (s *Sandbox) Info() Info { return s.client.info(s.engine.State()) }

// Refresh asks the provider about the sandbox. An ended one is no error.
func (s *Sandbox) Refresh(ctx context.Context) (Info, error) {
	err := s.engine.Refresh(ctx)
	return s.Info(), s.public(err)
}

// WaitReady returns once a command has run over SSH. It is needed only to
// choose where the wait happens, after Spec.NoWait or [Client.Get]. When ctx
// ends, only the wait does.
func (s *Sandbox) WaitReady(ctx context.Context) error { return s.public(s.engine.WaitReady(ctx)) }

// Done is closed once the sandbox has ended and its release is confirmed or
// overdue, and when the client is closed.
func (s *Sandbox) Done() <-chan struct{} { return s.engine.Done() }

// Err is nil while the sandbox lives. Then it says why it ended: [ErrCancelled],
// [ErrExpired], [ErrSpendLimit], [ErrPreempted], [ErrTimeout] or [ErrFailed].
// If the client was closed and left the sandbox running, it is [ErrInvalid].
func (s *Sandbox) Err() error { return s.public(s.engine.Err()) }

// Cancel ends the reservation, from any handle and in any state. It stops the
// commands of this handle and flushes the disk first. On a machine from
// [Client.Connect] it ends only its own commands and connections.
//
// It returns nil once the provider confirms the end. After 30 seconds it
// returns [ErrUnconfirmed], with an event, and the client keeps trying. It is
// safe on nil, to call again, and from many goroutines. A large write that is
// still reaching the disk is waited for first, for up to five minutes. On
// one of your own [Hosts] that is down, nil may mean that the end is left to its return.
func (s *Sandbox) Cancel() error {
	if s == nil {
		return nil
	}
	return s.public(s.engine.Cancel())
}

// Detach lets the sandbox outlive its context, the client and this process,
// until it is cancelled or expires. Where a switch on the machine must be
// turned off, it first waits until the machine is ready. It is
// [errors.ErrUnsupported] where only a live client can keep the deadline.
func (s *Sandbox) Detach() error { return s.public(s.engine.Detach()) }

// Extend moves the sandbox's deadline later, and returns once the new one
// holds. It gives [ErrSpendLimit] if Spec.MaxSpend does not pay for all of it,
// and [errors.ErrUnsupported] where the provider could not keep the new deadline.
func (s *Sandbox) Extend(ctx context.Context, by time.Duration) error {
	if err := s.engine.Extend(ctx, by); err != nil {
		return s.public(err)
	}
	s.client.runs.Extended(ctx, s.engine.ID())
	return nil
}

// AddUser lets a GitHub user log in with the keys on their account, and
// returns once they can. Only OSDC has this; elsewhere it is [errors.ErrUnsupported].
func (s *Sandbox) AddUser(ctx context.Context, githubUser string) error {
	return s.public(s.engine.AddUser(ctx, githubUser))
}

// BootLog returns what the machine printed as it started, or
// [errors.ErrUnsupported] where the provider does not keep that.
func (s *Sandbox) BootLog(ctx context.Context) (string, error) {
	text, err := s.engine.BootLog(ctx)
	return text, s.public(err)
}

// History returns the steps of the sandbox's set-up, oldest first, with how
// long each took in Event.Took.
func (s *Sandbox) History(ctx context.Context) ([]Event, error) {
	steps, err := s.engine.History(ctx)
	return convertAll(steps, s.client.names.event), s.public(err)
}

// DialContext connects to an address as the sandbox sees it, such as
// "localhost:6006" for TensorBoard. It suits [net/http.Transport].
func (s *Sandbox) DialContext(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := s.engine.DialContext(ctx, network, addr)
	return conn, s.public(err)
}
