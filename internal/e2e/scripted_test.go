package e2e

import (
	"cmp"
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/base/shell"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/local"
)

// script is a provider whose sandboxes are the local provider's, on a pretend
// cloud at $1 a GPU-hour, and whose faults a test chooses. Set its fields before a client opens it.
type script struct {
	name  string // "": "scripted"
	cloud *local.Cloud

	traits  func(*provider.Traits)
	offers  []provider.Offer                      // in place of the cloud's own
	clone   func(provider.Machines) error         // runs before a clone is made
	machine func(*provider.Machine)               // changes what Create and Get report
	read    func(provider.Ref, *provider.Machine) // changes what Get alone reports
	access  func(*provider.Access)
	// rented makes it like a GPU cloud: only the watchdog ends a machine, and its host key is not known.
	rented   bool
	diskless bool

	mu     sync.Mutex
	faults map[string]func(context.Context) error
	calls  map[string]int
}

func pretendCloud(dir string) *local.Cloud {
	return &local.Cloud{Dir: dir, Rate: func(string) money.Rate { return money.Rate{Hourly: money.FromDollars(1)} }}
}

// The calls that a script counts and can fail. "created" is Create's reply.
const (
	callOffers, callQuote, callCreate, callCreated   = "offers", "quote", "create", "created"
	callGet, callList, callDial, callExtend, callEnd = "get", "list", "dial", "extend", "end"
)

// on runs fault before each such call, which fails if it does. Nil mends the call.
func (s *script) on(call string, fault func(context.Context) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.faults == nil {
		s.faults = map[string]func(context.Context) error{}
	}
	s.faults[call] = fault
}

func (s *script) fail(call string, err error) { s.on(call, func(context.Context) error { return err }) }

func (s *script) failFirst(n int32, call string, err error) {
	var count atomic.Int32
	s.on(call, func(context.Context) error {
		if count.Add(1) <= n {
			return err
		}
		return nil
	})
}

// hold keeps each such call waiting until proceed is called or its context ends.
func (s *script) hold(call string) (proceed func()) {
	gate := make(chan struct{})
	s.on(call, func(ctx context.Context) error {
		select {
		case <-gate:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	return func() { close(gate) }
}

func (s *script) count(call string) int { return s.counts()[call] }

func (s *script) counts() map[string]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.calls)
}

func (s *script) enter(ctx context.Context, call string) error {
	s.mu.Lock()
	if s.calls == nil {
		s.calls = map[string]int{}
	}
	s.calls[call]++
	fault := s.faults[call]
	s.mu.Unlock()
	if fault == nil {
		return nil
	}
	return fault(ctx)
}

func (s *script) provider(confirmTimeout time.Duration) gpudev.Provider {
	return gpudev.Provider(provider.NewHandle(cmp.Or(s.name, "scripted"), func(env provider.Env) (provider.Driver, error) {
		inner, err := local.Open(local.Config{Cloud: s.cloud}, env)
		if err != nil {
			return nil, err
		}
		driver := &scriptedDriver{inner.(scriptedBase), s, confirmTimeout}
		if s.diskless {
			return struct{ provider.Driver }{driver}, nil
		}
		return driver, nil
	}))
}

type scriptedBase interface {
	provider.Driver
	provider.DiskKeeper
	provider.Detacher
	provider.Extender
	provider.BootLogger
}

type scriptedDriver struct {
	scriptedBase
	*script
	confirmTimeout time.Duration
}

// scriptedLead is how much longer a rented machine would run than it was asked to.
const scriptedLead = time.Hour

func (d *scriptedDriver) Traits() provider.Traits {
	traits := d.scriptedBase.Traits()
	traits.ConfirmTimeout = d.confirmTimeout
	traits.Poll = func(time.Duration, bool) time.Duration { return 50 * time.Millisecond }
	if d.rented {
		traits.Expiry = provider.ExpiryByWatchdog
	}
	if d.traits != nil {
		d.traits(&traits)
	}
	return traits
}

func (d *scriptedDriver) Offers(ctx context.Context) ([]provider.Offer, error) {
	if err := d.enter(ctx, callOffers); err != nil {
		return nil, err
	}
	if d.offers != nil {
		return d.offers, nil
	}
	return d.scriptedBase.Offers(ctx)
}

func (d *scriptedDriver) Quote(ctx context.Context, want provider.Want) ([]provider.Offer, error) {
	if err := d.enter(ctx, callQuote); err != nil {
		return nil, err
	}
	if d.offers != nil {
		return slices.DeleteFunc(slices.Clone(d.offers), func(o provider.Offer) bool { return want.GPU != "" && o.GPU != want.GPU }), nil
	}
	return d.scriptedBase.Quote(ctx, want)
}

func (d *scriptedDriver) Create(ctx context.Context, req provider.Request) (provider.Machine, error) {
	if err := d.enter(ctx, callCreate); err != nil {
		return provider.Machine{}, err
	}
	if d.rented {
		req.OwnerLock, req.Duration, req.MaxDuration = "", req.Duration+scriptedLead, 0
	}
	created, err := d.report(d.scriptedBase.Create(ctx, req))
	if lost := d.enter(ctx, callCreated); lost != nil {
		return provider.Machine{}, lost
	}
	return created, err
}

func (d *scriptedDriver) report(m provider.Machine, err error) (provider.Machine, error) {
	if d.rented && !m.ExpiresAt.IsZero() {
		m.ExpiresAt = m.ExpiresAt.Add(-scriptedLead)
	}
	if err == nil && d.machine != nil {
		d.machine(&m)
	}
	return m, err
}

func (d *scriptedDriver) Get(ctx context.Context, ref provider.Ref) (provider.Machine, error) {
	if err := d.enter(ctx, callGet); err != nil {
		return provider.Machine{}, err
	}
	m, err := d.report(d.scriptedBase.Get(ctx, ref))
	if err == nil && d.read != nil {
		d.read(ref, &m)
	}
	return m, err
}

func (d *scriptedDriver) List(ctx context.Context, filter provider.Filter) ([]provider.Machine, error) {
	if err := d.enter(ctx, callList); err != nil {
		return nil, err
	}
	machines, err := d.scriptedBase.List(ctx, filter)
	for i := range machines {
		machines[i], _ = d.report(machines[i], nil)
	}
	return machines, err
}

func (d *scriptedDriver) Access(ctx context.Context, ref provider.Ref) (provider.Access, error) {
	access, err := d.scriptedBase.Access(ctx, ref)
	dial := access.Dial
	access.Dial = func(ctx context.Context) (net.Conn, error) {
		if err := d.enter(ctx, callDial); err != nil {
			return nil, err
		}
		return dial(ctx)
	}
	if d.rented {
		access.HostKey, access.HostKeyAlgorithms = nil, nil
		// The supervisor ends a sandbox whose release-at has passed.
		access.EndLine = "echo 1 >" + shell.Quote(access.RunDir+"/release-at")
	}
	if d.access != nil {
		d.access(&access)
	}
	return access, err
}

func (d *scriptedDriver) Extend(ctx context.Context, ref provider.Ref, by time.Duration) (provider.Machine, error) {
	if err := d.enter(ctx, callExtend); err != nil {
		return provider.Machine{}, err
	}
	return d.report(d.scriptedBase.Extend(ctx, ref, by))
}

func (d *scriptedDriver) End(ctx context.Context, ref provider.Ref) error {
	if err := d.enter(ctx, callEnd); err != nil {
		return err
	}
	return d.scriptedBase.End(ctx, ref)
}

func (d *scriptedDriver) CloneDisk(ctx context.Context, clone provider.Clone) (provider.Disk, error) {
	if d.clone != nil {
		if err := d.clone(clone.Machines); err != nil {
			return provider.Disk{}, err
		}
	}
	return d.scriptedBase.CloneDisk(ctx, clone)
}

// scriptedOffer is one GPU in stock at a price.
func scriptedOffer(gpu string, hourly float64) provider.Offer {
	return provider.Offer{Key: gpu, GPU: gpu, GPUCount: 1, Rate: money.Rate{Hourly: money.FromDollars(hourly)}, Priced: true, Available: 1}
}
