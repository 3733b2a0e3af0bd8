package gpudev

import (
	"cmp"
	"context"
	"os"
	"slices"
	"time"

	"github.com/gpudev-go/gpudev/internal/attendant"
	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
	"github.com/gpudev-go/gpudev/internal/provider/cloud"
	"github.com/gpudev-go/gpudev/internal/provider/hosts"
	"github.com/gpudev-go/gpudev/internal/provider/hotaisle"
	"github.com/gpudev-go/gpudev/internal/provider/local"
	"github.com/gpudev-go/gpudev/internal/provider/osdc"
	"github.com/gpudev-go/gpudev/internal/provider/runpod"
	"github.com/gpudev-go/gpudev/internal/provider/vastai"
	"github.com/gpudev-go/gpudev/internal/sandbox"
)

// Provider is a place that machines come from, for [Config.Providers]. It is
// opaque: [Local], [Hosts], [OSDC], [RunPod], [VastAI], [HotAisle] and the packages kube
// and gpudevtest make one.
type Provider provider.Handle

func (p Provider) handle() provider.Handle { return provider.Handle(p) }

// rebuildable lets an attendant make the provider again, with the constructor that init registers.
func rebuildable[Config any](config Config, handle provider.Handle) Provider {
	return Provider(attendant.WithRecipe(handle, config))
}

func register[Config any](construct func(Config) Provider) {
	attendant.Register(construct(*new(Config)).handle().Name(), func(config Config) provider.Handle { return construct(config).handle() })
}

func init() {
	register(Local)
	register(Hosts)
	register(OSDC)
	register(RunPod)
	register(VastAI)
	register(HotAisle)
	attendant.Serve(func(order attendant.Order, providers, standby []provider.Handle) (attendant.Client, error) {
		public := func(handle provider.Handle) Provider { return Provider(handle) }
		return New(Config{
			Providers: convertAll(providers, public), Standby: convertAll(standby, public),
			StateDir: order.StateDir, Store: order.Store, Names: order.Names, OnEvent: Progress(os.Stderr), NoAttendant: true,
		})
	})
}

// builtinProviders are those that a name alone can enable.
func builtinProviders() map[string]provider.Handle {
	builtin := map[string]provider.Handle{}
	for _, p := range []Provider{Local(LocalConfig{}), Hosts(HostsConfig{}), OSDC(OSDCConfig{}), RunPod(RunPodConfig{}), VastAI(VastAIConfig{}), HotAisle(HotAisleConfig{})} {
		builtin[p.handle().Name()] = p.handle()
	}
	return builtin
}

// defaultProvider names the provider to use when nobody has chosen one.
func defaultProvider() (string, error) {
	if hosts.Configured() {
		return hosts.Name, nil
	}
	if configured, err := osdc.Configured(); configured || err != nil {
		return "osdc", err
	}
	return sandbox.LocalName, nil
}

// LocalConfig configures [Local]. The zero value works.
type LocalConfig struct {
	// HourlyPrice is a pretend price per sandbox, billed by the second, to
	// rehearse spend limits. 0 means free.
	HourlyPrice USD
}

// Local makes sandboxes on this computer, with its NVIDIA GPUs if it has any. It needs no daemon, root or account.
// Commands run as you: it is not a security boundary.
//
// It rehearses any [Spec] on what the computer has; events and [Info] say what that is. On systems other than Linux
// and macOS, calls return [errors.ErrUnsupported]. A negative price makes [New] return [ErrInvalid].
// GPUs are handed out through CUDA_VISIBLE_DEVICES, and your own value of it limits the choice. AMD and Apple GPUs are
// neither counted nor hidden. The first python or pip in a sandbox makes a virtual environment in ~/.gpudev-python.
//
// Each sandbox is kept by a copy of the running program, which stops before main. The init functions of packages
// that are initialised before gpudev run in it too. Info.Instance is its process id.
func Local(config LocalConfig) Provider {
	return rebuildable(config, provider.NewHandle(sandbox.LocalName, func(env provider.Env) (provider.Driver, error) {
		price := float64(config.HourlyPrice)
		if !money.Valid(price) {
			return nil, errs.Invalid("{LocalConfig.HourlyPrice} is %v", price).Hint("give dollars from 0 to %.0f", money.MaxDollars)
		}
		return local.Open(local.Config{Hourly: money.FromDollars(price)}, env)
	}))
}

// HostsConfig configures [Hosts].
type HostsConfig struct {
	// Targets are written as for [Client.Connect]: "dev@host:port", or a Host
	// from ~/.ssh/config. Empty: $GPUDEV_HOSTS, separated by commas or spaces.
	Targets []string
	// Dir is the folder on each host for disks and sandboxes' homes. A relative
	// one starts at the home folder. "": $GPUDEV_HOSTS_DIR, else ~/.gpudev-hosts.
	Dir string
	// HourlyPrice is dollars per GPU-hour. 0 means free.
	HourlyPrice USD
	// Prices replaces it by type, and gives dollars per hour for a CPU type.
	Prices map[string]USD
	// Timeout is how long a host may be down, while another answers or its own
	// port refuses, before its sandboxes end with [ErrPreempted]. 0: 2 minutes.
	// Raise it if some hosts can be out of reach for long while others are not, as behind a VPN.
	Timeout time.Duration
}

// Hosts makes sandboxes on your own Linux machines, which need only sshd and
// a shell. Each sandbox gets NVIDIA GPUs that nobody else is using, and a
// request waits its turn for them. Disks are folders. Commands run as the user
// who logs in: it is not a security boundary.
//
// A GPU counts as in use while nvidia-smi lists a compute process on it, or over 2 GiB of its memory is taken (over half,
// if it drives a display). A host on which nvidia-smi fails serves only "cpu". In "location/name", a host is its target
// without the user, and with "-" for ":". While any host is down, a new disk needs that form, since the name may exist there.
//
// [New] returns [ErrInvalid] for a bad target or setting. Hosts are checked
// against known_hosts, and reached with your own SSH keys.
func Hosts(c HostsConfig) Provider {
	config := hosts.Config{Targets: slices.Clone(c.Targets), Dir: c.Dir, HourlyPrice: float64(c.HourlyPrice), Prices: dollars(c.Prices), Timeout: c.Timeout}
	return rebuildable(c, provider.NewHandle(hosts.Name, func(env provider.Env) (provider.Driver, error) { return hosts.Open(config, env) }))
}

func dollars(prices map[string]USD) map[string]float64 {
	plain := map[string]float64{}
	for gpu, price := range prices {
		plain[gpu] = float64(price)
	}
	return plain
}

// OSDCConfig configures [OSDC]. The zero value follows the gpu-dev CLI: its
// file ~/.config/gpu-dev/config.json, its variables, and the AWS profile
// gpu-dev, else the default AWS credentials.
type OSDCConfig struct {
	// GitHubUser is the account whose SSH keys a pod admits.
	// "": the CLI's github_user, else $GPU_DEV_GITHUB_USER.
	GitHubUser string
	// Environment is prod, prod-east1 or staging. "": as the CLI chooses.
	Environment string
	// Region is the deployment's AWS region. "": that of Environment; else $AWS_REGION or $AWS_DEFAULT_REGION if it differs
	// from the file's; else that of $GPU_DEV_ENVIRONMENT; else the file's region or environment; else prod's.
	Region string
	// TunnelURL is the wss address of the SSH tunnel, which is reached without an HTTP proxy. Only its TLS identifies
	// the pods, so use ws only on a path that you trust. "": $GPUDEV_OSDC_TUNNEL_URL, else by the pod's domain.
	TunnelURL string
	// Prices gives dollars per GPU-hour by type, and per hour for a CPU type.
	// OSDC serves only spot prices, and a spend limit needs a price.
	Prices map[string]USD
}

// OSDC reserves pods on an OSDC deployment, and shares its reservations and
// disks with the gpu-dev CLI. [New] returns [ErrInvalid] for a bad setting or
// a broken config file. Missing credentials are [ErrAuth], from the first call
// that needs them. Expired ones are read again, so "aws sso login --profile gpu-dev" rescues a running program.
//
// Spec.GPUCount is 1, 2, 4, 8 or 16, within one node, and Spec.Duration is at most 240 hours for GPUs. A type that has no
// nodes is [ErrNoCapacity], unless it is a spot type. The CLI shows Spec.Name with part of the id after it.
func OSDC(c OSDCConfig) Provider {
	return rebuildable(c, osdc.Handle(osdc.Config{
		GitHubUser: c.GitHubUser, Environment: c.Environment, Region: c.Region, TunnelURL: c.TunnelURL, Prices: dollars(c.Prices),
	}))
}

// RunPodConfig configures [RunPod].
type RunPodConfig struct {
	APIKey  string // "": $RUNPOD_API_KEY, else Client.Login's, else apiKey in ~/.runpod/config.toml
	BaseURL string // "": $GPUDEV_RUNPOD_URL, else RunPod itself
	// ContainerGB is the size of a pod's own storage, which ends with it. 0: 50.
	ContainerGB int
	// DiskGB is the size of each new [Disk], from 10 to 4096, which RunPod
	// bills at $0.07 a GB and month until the disk is deleted. 0: 100.
	DiskGB int
}

// RunPod rents pods in RunPod's Secure Cloud. It has disks, which it clones by
// copying. It has no spot machines, and cannot extend a sandbox. The home folder is /root, or the disk at /workspace.
// Any network volume can serve as a disk, but RunPod has no lock, so two computers that ask at once can both get it.
//
// The key must be allowed to read and write pods and volumes. A missing or refused one is [ErrAuth], at its first use.
func RunPod(config RunPodConfig) Provider {
	return rebuildable(config, runpod.New(runpod.Config{
		Settings:    cloud.Settings{APIKey: config.APIKey, BaseURL: config.BaseURL},
		ContainerGB: config.ContainerGB, DiskGB: config.DiskGB,
	}))
}

// VastAIConfig configures [VastAI].
type VastAIConfig struct {
	APIKey  string // "": $VAST_API_KEY, else Client.Login's, else ~/.config/vastai/vast_api_key, else ~/.vast_api_key
	BaseURL string // "": $GPUDEV_VASTAI_URL, else Vast.ai itself
	// ContainerGB is the size of an instance's storage, which holds the image too. 0: 50.
	ContainerGB int
}

// VastAI rents containers from Vast.ai's verified hosts: on demand, or with
// Spec.Spot by bidding 15% above the least bid. One that is outbid or stopped ends with [ErrPreempted], and is destroyed.
// It has no disks, and the home folder is /root. Vast.ai limits the rate of calls, so cancelling more than about eight
// sandboxes at once gives [ErrUnconfirmed] while the client works through them.
//
// The key needs misc, instance_read and instance_write; with billing_read, Vast.ai's charges correct the count of traffic.
// A missing or refused one is [ErrAuth], at its first use.
func VastAI(config VastAIConfig) Provider {
	return rebuildable(config, vastai.New(vastai.Config{
		Settings: cloud.Settings{APIKey: config.APIKey, BaseURL: config.BaseURL}, ContainerGB: config.ContainerGB,
	}))
}

// HotAisleConfig configures [HotAisle].
type HotAisleConfig struct {
	APIKey  string // "": $HOTAISLE_API_TOKEN, else $HOTAISLE_API_KEY, else Client.Login's, else api_token in the CLI's file
	BaseURL string // "": $GPUDEV_HOTAISLE_URL, else Hot Aisle itself
	Team    string // "": $HOTAISLE_TEAM_HANDLE, else default_team in that file, else your only team
	// KeyOnMachine lets each machine end itself, with a key that is made for
	// it and revoked after it. Hot Aisle cannot limit a key to one machine:
	// anything that runs there can create or delete any machine of the team.
	KeyOnMachine bool
	// NoWatchdog rents machines without that key, so only this computer can end them, and only while it is awake.
	// Detach and spend limits are refused. It has no effect beside KeyOnMachine.
	NoWatchdog bool
}

// HotAisle rents Hot Aisle's virtual machines, with 1, 2 or 4 AMD MI300X. It
// has neither disks nor spot machines. Its only image, [ImageROCmPyTorch], takes some billed minutes to install.
// A request is [errors.ErrUnsupported] unless KeyOnMachine or NoWatchdog is set, and so is Spec.Detach with Spec.NoWait.
//
// It adds the client's public SSH key to your account, where it stays and opens every machine of your teams.
// The file of Hot Aisle's CLI is $HOTAISLE_CONFIG_FILE, else ~/.hotaisle/config.json.
// The key needs the team roles operator (or owner) and user, and the user role owner to add keys.
// A missing or refused one is [ErrAuth], at its first use.
func HotAisle(config HotAisleConfig) Provider {
	return rebuildable(config, hotaisle.New(hotaisle.Config{
		Settings: cloud.Settings{APIKey: config.APIKey, BaseURL: config.BaseURL}, Team: config.Team, KeyOnMachine: config.KeyOnMachine,
		NoWatchdog: config.NoWatchdog,
	}))
}

// GPUType is a kind of machine that [Spec.GPU] can name, on any provider that has it. Its figures are published ones,
// not measurements, and a driver leaves somewhat less memory. A card that is sold in two sizes has the smaller.
type GPUType struct {
	Name     string
	Aliases  []string
	Vendor   string // "NVIDIA" or "AMD"; "" for a CPU type
	MemoryGB int

	TFLOPS      float64 // the published peak for dense 16-bit tensor arithmetic
	BandwidthGB float64 // of its memory, per second
	Speed       float64 // their geometric mean, with an H100 as 1: see Quote.Speed
}

// Catalog lists the known GPU types. [Client.Availability] says who has which.
func Catalog() []GPUType {
	var types []GPUType
	for _, gpu := range catalog.All() {
		types = append(types, GPUType{gpu.Name, slices.Clone(gpu.Aliases), string(gpu.Vendor), gpu.MemoryGB, gpu.TFLOPS, gpu.BandwidthGB, gpu.Speed()})
	}
	return types
}

// Offer is a kind of machine that a provider rents.
type Offer struct {
	Provider, GPU string
	Location      string // a region, where the provider has several
	MemoryGB      int    // of one GPU; 0: unknown
	Spot          bool
	HourlyPrice   USD  // per GPU, or per machine of a CPU type
	PriceKnown    bool // tells a free offer from one without a price

	Available     int           // GPUs, or machines of a CPU type; a hint, not a promise
	Total         int           // 0: unknown
	MaxReservable int           // the most that one sandbox can have now; 0: unknown
	QueueLength   int           // requests that wait for this type
	EstimatedWait time.Duration // 0: none, or unknown
	Queues        bool          // in a Quote: the request would have to wait its turn
}

func newOffer(offer sandbox.Offer) Offer {
	gpu, _ := catalog.Lookup(offer.GPU)
	return Offer{
		Provider: offer.Provider, GPU: offer.GPU, Location: offer.Location, MemoryGB: cmp.Or(gpu.MemoryGB, offer.MemoryGB), Spot: offer.Spot,
		HourlyPrice: usd(offer.UnitPrice()), PriceKnown: offer.Priced,
		Available: offer.Available, Total: offer.Total, MaxReservable: offer.Largest,
		QueueLength: offer.Queued, EstimatedWait: offer.Wait, Queues: offer.Waits,
	}
}

// Availability asks all enabled providers at once for their prices and stock.
// If some fail, it returns the others' offers beside an error that names them.
func (c *Client) Availability(ctx context.Context) ([]Offer, error) {
	offers, err := call(ctx, c, c.sandboxes.Offers)
	return convertAll(offers, newOffer), err
}

// Quote is what a [Spec] would get and cost at this moment.
type Quote struct {
	Offer       Offer
	GPUCount    int
	HourlyPrice USD           // the whole sandbox; see Spec.MaxHourlyPrice
	Duration    time.Duration // what Spec.Duration and Spec.MaxSpend allow
	MaxCost     USD           // if it runs for all of Duration
	// PaidFor is how much of Duration the [Limits] have left now, beside what live machines hold.
	PaidFor time.Duration
	// Speed is one GPU's, with an H100 as 1. It comes from the vendors'
	// figures, not from your code. 0 means unknown.
	Speed float64
	// StandIn says that Offer lacks the GPUs that were asked for, and [Local] would only rehearse the request.
	StandIn bool
	// RunnersUp are the next few offers that Reserve would try, in order.
	RunnersUp []Quote
}

func newQuote(quote sandbox.Quote) Quote {
	return Quote{
		Offer: newOffer(quote.Offer), GPUCount: quote.GPUCount, HourlyPrice: usd(quote.Rate.Hourly),
		Duration: quote.Duration, PaidFor: quote.PaidFor, MaxCost: usd(quote.Rate.Worst(quote.Duration)), Speed: quote.Speed,
		StandIn: quote.StandIn,
	}
}

const maxRunnersUp = 4

// Quote shows what [Client.Reserve] would choose, and spends nothing. It
// refuses what Reserve would refuse before asking for a machine.
func (c *Client) Quote(ctx context.Context, spec Spec) (Quote, error) {
	return call(ctx, c, func(ctx context.Context) (Quote, error) {
		if err := spec.checkLimits(); err != nil {
			return Quote{}, err
		}
		quotes, err := c.sandboxes.Quotes(ctx, spec.engine(c.names))
		if err != nil {
			return Quote{}, err
		}
		best := newQuote(quotes[0])
		for _, next := range quotes[1:min(len(quotes), 1+maxRunnersUp)] {
			best.RunnersUp = append(best.RunnersUp, newQuote(next))
		}
		return best, nil
	})
}
