package hosts

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
	"github.com/gpudev-go/gpudev/internal/ssh/sshkeys"
)

// Name is the provider's.
const Name = "hosts"

const (
	targetsVariable = "GPUDEV_HOSTS"
	dirVariable     = "GPUDEV_HOSTS_DIR"
	defaultDir      = ".gpudev-hosts"
	defaultTimeout  = 2 * time.Minute
)

// Config is a gpudev.HostsConfig.
type Config struct {
	Targets     []string
	Dir         string
	HourlyPrice float64
	Prices      map[string]float64
	Timeout     time.Duration
}

// Configured reports whether the environment names any host.
func Configured() bool { return len(targetsFromEnv()) > 0 }

func targetsFromEnv() []string {
	return strings.Fields(strings.ReplaceAll(os.Getenv(targetsVariable), ",", " "))
}

type driver struct {
	hosts   []*host // those that new sandboxes may be on
	hourly  money.Micros
	prices  map[string]money.Micros
	timeout time.Duration
	keys    *sshkeys.Ring
	logger  *slog.Logger

	abandoned    reminders // sandboxes that were given up without their hosts' knowing
	keptHomes    reminders
	droppedHomes reminders // those that their hosts have yet to remove

	life context.Context // of the background work
	stop context.CancelFunc
	work sync.WaitGroup

	mu       sync.Mutex
	known    map[address]*host   // also those that only a journal names
	requests map[string]*request // this client's, until they end
}

var _ interface {
	provider.Detacher
	provider.DiskKeeper
	provider.Extender
	provider.HomeKeeper
	provider.Identifier
} = (*driver)(nil)

// Open makes a driver. It touches no network.
func Open(config Config, env provider.Env) (provider.Driver, error) {
	d := &driver{
		timeout: cmp.Or(config.Timeout, defaultTimeout), keys: env.Keys, logger: env.Logger,
		abandoned: reminders(filepath.Join(env.Dir, "abandoned")),
		keptHomes: reminders(filepath.Join(env.Dir, "kept")), droppedHomes: reminders(filepath.Join(env.Dir, "dropped")),
		known: map[address]*host{}, requests: map[string]*request{},
	}
	if d.timeout < time.Second {
		return nil, errs.Invalid("{HostsConfig.Timeout} is %v", config.Timeout).Hint("give at least a second, or leave it out for 2 minutes")
	}
	if err := d.setPrices(config); err != nil {
		return nil, err
	}
	given := cmp.Or(config.Dir, os.Getenv(dirVariable), defaultDir)
	dir := path.Clean(strings.TrimPrefix(given, "~/"))
	if dir == "." || dir == "/" || dir[0] == '~' || strings.ContainsFunc(dir, unicode.IsControl) {
		return nil, errs.Invalid("{HostsConfig.Dir} is %.80q", given).Hint(`name a folder for gpudev alone, such as "/scratch/me/gpudev" or "~/gpudev"`)
	}
	targets := config.Targets
	if len(targets) == 0 {
		targets = targetsFromEnv()
	}
	for _, target := range targets {
		h := d.host(address{strings.TrimSpace(target), dir})
		if _, err := h.resolve(); err != nil {
			return nil, err
		}
		if !slices.Contains(d.hosts, h) {
			d.hosts = append(d.hosts, h)
		}
	}
	d.life, d.stop = context.WithCancel(context.Background())
	return d, nil
}

func (d *driver) setPrices(config Config) error {
	if !money.Valid(config.HourlyPrice) {
		return errs.Invalid("{HostsConfig.HourlyPrice} is %v", config.HourlyPrice).Hint("give dollars from 0 to %.0f", money.MaxDollars)
	}
	d.hourly, d.prices = money.FromDollars(config.HourlyPrice), map[string]money.Micros{}
	for _, name := range slices.Sorted(maps.Keys(config.Prices)) {
		gpu, known := catalog.Lookup(name)
		if !known {
			return errs.Invalid("{HostsConfig.Prices} has the unknown GPU %.80q", name).Hint("{HostsConfig.HourlyPrice} covers cards outside the catalogue")
		}
		if !money.Valid(config.Prices[name]) {
			return errs.Invalid("{HostsConfig.Prices} has %v for %s", config.Prices[name], name).Hint("give dollars from 0 to %.0f", money.MaxDollars)
		}
		d.prices[gpu.Name] = money.FromDollars(config.Prices[name])
	}
	return nil
}

func (d *driver) rate(gpu string, count int) money.Rate {
	price, listed := d.prices[gpu]
	if !listed && count > 0 {
		price = d.hourly
	}
	return money.Rate{Hourly: price * money.Micros(max(count, 1))}
}

func (d *driver) host(at address) *host {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.known[at] == nil {
		d.known[at] = &host{address: at, driver: d, name: placeName(at.target)}
	}
	return d.known[at]
}

// background runs work, which must end with d.life, unless the driver is closed.
func (d *driver) background(work func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.life.Err() == nil {
		d.work.Go(work)
	}
}

func (d *driver) Close() error {
	d.mu.Lock()
	d.stop()
	known := slices.Collect(maps.Values(d.known))
	d.mu.Unlock()
	d.work.Wait()
	for _, h := range known {
		h.disconnect()
	}
	return nil
}

func (d *driver) Traits() provider.Traits {
	return provider.Traits{
		Expiry: provider.ExpiryByProvider,
		// Calls to a host that hangs take their time to fail, before and after the timeout.
		Verdict:        d.timeout + 3*callTimeout,
		ConfirmTimeout: time.Minute,
		Poll: func(age time.Duration, ready bool) time.Duration {
			if ready {
				return min(d.timeout/2, 5*time.Second)
			}
			return min(100*time.Millisecond+age/20, time.Second)
		},
	}
}

func (d *driver) Check(want provider.Want) error {
	switch {
	case want.ReopenHome:
		return nil
	case len(d.hosts) == 0:
		return errNoHosts()
	case want.Spot:
		return errs.Unsupported("your own hosts have no spot machines").Hint("leave {Spec.Spot} out")
	case want.Image != "":
		return errs.Unsupported("commands run on the host itself, in no image").Hint("leave {Spec.Image} out")
	case want.Ref != "":
		return errs.Unsupported("nothing builds PyTorch on your own hosts").Hint("leave {Spec.Ref} out")
	case want.Jupyter:
		return errs.Unsupported("nothing starts Jupyter on your own hosts").Hint("leave {Spec.Jupyter} out")
	}
	_, err := d.at(want.DiskLocation)
	return err
}

func errNoHosts() error {
	return errs.Invalid("no host is named").Hint("list them in %s or {HostsConfig.Targets}", targetsVariable)
}

// at returns the hosts that a disk's location names: all, if it is empty.
func (d *driver) at(location string) ([]*host, error) {
	if len(d.hosts) == 0 {
		return nil, errNoHosts()
	}
	named := slices.DeleteFunc(slices.Clone(d.hosts), func(h *host) bool { return location != "" && h.name != location })
	if len(named) == 0 {
		return nil, errs.Invalid("there is no host %q", location).Hint("write one of %s", names(d.hosts))
	}
	return named, nil
}

func names(hosts []*host) string {
	var all []string
	for _, h := range hosts {
		all = append(all, h.name)
	}
	return strings.Join(all, ", ")
}

// placeName is a target without its user, in the characters that a disk's location may have.
func placeName(target string) string {
	target = strings.TrimPrefix(target, "ssh://")
	name := plain(strings.NewReplacer("[", "", "]", "").Replace(target[strings.LastIndexByte(target, '@')+1:]), "._")
	return name[:min(len(name), 63)]
}

// plain puts a dash for all but letters, digits and those in keep.
func plain(text, keep string) string {
	return strings.Map(func(r rune) rune {
		if r < unicode.MaxASCII && (unicode.IsLetter(r) || unicode.IsDigit(r)) || strings.ContainsRune(keep, r) {
			return r
		}
		return '-'
	}, text)
}
