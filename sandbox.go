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
	// GPU is a name from [Catalog] in any letter case, such as "h100" or "cpu". A provider may stand before it
	// and a count after it: "vastai/RTX-4090:2". "" is the first provider's default.
	//
	// "cheapest", "fastest" and "auto" choose among the offers, and settle a tie by the lower price.
	// For "cheapest" and "auto", a free offer ranks first and one without a price last.
	//
	// A list, written "H100:4,A100:8" or "['H100:4', 'A100:8']", takes the first entry that can be had without queueing.
	// "{H100:4,A100:8}" takes the lowest hourly price. An entry that no enabled provider has is skipped, and one that
	// several have is tried on each, the lowest price first. A run keeps the whole list, so a restart may get another entry.
	GPU string
	// GPUCount is how many GPUs the one machine has. 0 means the count in GPU,
	// or else one, or none for a CPU type. A count in GPU must not differ.
	GPUCount int
	// MinGPUMemoryGB rules out cards with less memory each.
	MinGPUMemoryGB int
	// Duration is the time until the sandbox ends by itself, not counting a
	// wait in a queue. 0 means 8 hours, and the most is a year.
	Duration time.Duration
	// Disk names the persistent disk that is the home folder, and is created on first use. A name has up to 128 letters,
	// digits, _ and -. Write "location/name" to choose a provider, region or host. "" means no disk.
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
	// Ref is the PyTorch branch, tag, commit or "pr/N" that OSDC stages in ~/pytorch before the sandbox is ready.
	// "main" is the server's prebuilt tree, and "none" stages nothing. It cannot be set together with Disk.
	Ref string
	// Jupyter starts JupyterLab on OSDC: see Info.JupyterURL.
	Jupyter bool
	// MaxSpend bounds the cost of time and traffic, failed attempts included. 0 means no limit.
	//
	// It becomes a deadline that holds without this process, and leaves room for the provider's billing step and shutdown.
	// An amount below the minimum charge is ErrSpendLimit. Where the price is unknown, or only a client can end the
	// machine, the request is errors.ErrUnsupported.
	//
	// Billed traffic brings the end forward, though Info.ExpiresAt does not move. A run's command is stopped early
	// enough to pay for fetching its outputs: the price of 20 GB is kept back, up to a tenth of the limit.
	MaxSpend USD
	// MaxHourlyPrice is the most that the whole sandbox may cost an hour. If no offer is that cheap, the error is
	// ErrNoCapacity. A Quote's HourlyPrice here holds Reserve to that rate, but not to that card. 0 means any.
	MaxHourlyPrice USD
	// ReadyTimeout bounds the wait for the first command, over all attempts. 0 means 30 minutes.
	//
	// On a GPU cloud, Reserve gives a host up for another if it takes a quarter of this time to start, or a sixth to admit
	// a login. An image of your own may be slow everywhere, so with one, only the first slow host is given up.
	// With NoWait none is replaced, and a failure ends the sandbox.
	ReadyTimeout time.Duration
	// OrphanTimeout is how long the machine waits to hear from this process before it ends itself. After half of it,
	// the process gets a warning. 0 means 10 minutes, and lets the attendant end the sandbox as soon as the process has
	// died. If you set a time, the attendant waits that long too. A negative one turns both guards off.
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
// If the clock is set back, its times stay on the clock as it was when the sandbox started.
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
// It returns [ErrInvalid] without a name, or if the live sandbox does not fit spec: in its provider, GPUs, disk,
// image or ref, in its limits on money, or by being a spot machine when spec does not ask for one.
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
// ~/.ssh/config and /etc/ssh/ssh_config are read as ssh reads them, for all that decides where to connect and whom to trust:
// Include, Match, ProxyJump, ProxyCommand, identities, certificates and known hosts. Other settings, such as ControlMaster
// and ForwardAgent, are ignored. A mistyped keyword is an error, and so are ProxyUseFdpass, RefuseConnection and a binary
// revocation list. The host key must be known, unless StrictHostKeyChecking is "accept-new" or "no".
// A changed or revoked key is always refused.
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

// Cancel ends the reservation, from any handle and in any state. It is safe on nil, to call again, and from many goroutines.
// On a machine from [Client.Connect] it ends only its own commands and connections.
//
// It first stops this handle's commands and flushes the disk, for up to five minutes. A flush that fails, or makes
// no progress for 10 seconds, gives a warning event, and the release goes on.
//
// It returns nil once the provider confirms the end. After 30 seconds more it returns [ErrUnconfirmed], with a warning
// event, and the client keeps trying until it is closed. If one of your own [Hosts] is down, Cancel may return nil
// with a notice, and the sandbox there is ended when the host returns.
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
// MaxSpend is recorded in the state folder, so it does not hold back an Extend from another computer.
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
// [errors.ErrUnsupported] where the provider does not keep that. OSDC gives the last 50 lines, and none for a warm pod.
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
