// Package provider is the contract between the client and the places that
// machines come from. Drivers are thin: waiting, ownership, retries, events
// and spend live in package sandbox.
package provider

import (
	"context"
	"log/slog"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/ssh/sshkeys"
)

// Driver creates, reads, lists, reaches and ends machines. It is used from
// many goroutines, and from processes other than the one that called Create.
// One that holds goroutines or connections also implements io.Closer.
type Driver interface {
	Traits() Traits

	// Check refuses what the provider cannot do, with ErrInvalid or
	// errors.ErrUnsupported. It touches neither keys nor the network. Only
	// the Want's GPU may be a request that Quote has yet to settle: "".
	Check(Want) error

	// Offers lists everything that the provider rents, with stock and prices.
	Offers(ctx context.Context) ([]Offer, error)

	// Quote lists the offers that satisfy want, best first, or returns
	// ErrNoCapacity. A provider with a queue returns one, whatever its stock.
	// With Want.AnyGPU it returns the best few in stock of every type.
	Quote(ctx context.Context, want Want) ([]Offer, error)

	// Create asks for a machine, once, and returns without waiting for it.
	// Unless the error is marked by Refused, End is called next. ErrNoCapacity
	// moves the client to the next offer, under a new id.
	Create(ctx context.Context, req Request) (Machine, error)

	// Get reads a machine's state. One that was asked for and is not visible
	// yet is pending; ErrNotFound is proof that no trace of it is left. Other
	// errors are retried, except ErrAuth and ErrElsewhere while booting.
	Get(ctx context.Context, ref Ref) (Machine, error)

	// List returns this user's machines. It may return some beside an error.
	List(ctx context.Context, filter Filter) ([]Machine, error)

	// Access says how to reach an active machine. An error is retried.
	Access(ctx context.Context, ref Ref) (Access, error)

	// End takes one step towards the machine's end, in whatever state it is.
	// Nil means that nothing of it is left or can still appear. After any
	// other result (ErrUnconfirmed for "not yet") it is called again. It is
	// also called for machines that ended by themselves, to clear them away.
	End(ctx context.Context, ref Ref) error
}

// Traits are the facts about a provider that the client acts on.
type Traits struct {
	// GPUs holds the catalogue names that it may have. Nil means any.
	GPUs []string
	// Expiry says who ends a machine at its deadline.
	Expiry Expiry
	// Local says that its machines are on this computer and watch their owner themselves, so they need no attendant.
	Local bool
	// BadHosts says that a machine which is slow to boot or to let the client in is better replaced than waited for.
	BadHosts bool
	// SlowExtend says that an extension may take effect long after its call has failed, so that none can be repeated.
	SlowExtend bool
	// Poll gives the pause between two Gets of a machine that has been
	// watched for age, and is ready or not yet.
	Poll func(age time.Duration, ready bool) time.Duration
	// Verdict is how long the provider may need, after a connection drops,
	// until Get can tell why. The client keeps dialling meanwhile.
	Verdict time.Duration
	// ConfirmTimeout is how long a caller waits for End to confirm. 0 means 30 seconds.
	ConfirmTimeout time.Duration
	// PriceField is the setting that gives a price which the provider does not
	// serve, and SelfEndField the one that lifts ExpiryByClient.
	PriceField, SelfEndField errs.Name
	// Vanished is the cause given for a machine that disappears before its
	// deadline, though this state folder did not end it. Nil means ErrCancelled.
	Vanished error
}

// Expiry says who ends a machine at its deadline.
type Expiry int

const (
	// ExpiryByWatchdog leaves it to the script on the machine.
	ExpiryByWatchdog Expiry = iota
	// ExpiryByProvider needs nothing on the machine.
	ExpiryByProvider
	// ExpiryByClient needs a live client or Reap, so Detach and MaxSpend are refused.
	ExpiryByClient
)

// Filter narrows a listing. A driver may return more than was asked for.
type Filter struct {
	Prefix string // of the id
	Ended  bool   // also those that have ended, where the provider remembers them
}

// Env is what a client gives to each of its drivers.
type Env struct {
	Dir      string // the driver's own part of the state folder; it may not exist yet
	Logger   *slog.Logger
	Keys     *sshkeys.Ring // for a driver that logs in by itself
	Fallback bool          // nobody named this provider
}

// Handle names a provider and opens its driver. gpudev.Provider is defined as
// this type, so only this module can make one or look inside.
type Handle struct {
	name     string
	open     func(Env) (Driver, error)
	settings string
}

// NewHandle wraps open, which must not touch the network. A missing key is
// reported by the first call that needs it.
func NewHandle(name string, open func(Env) (Driver, error)) Handle {
	return Handle{name: name, open: open}
}

// Name is what users write in GPUDEV_PROVIDER and before a slash.
func (h Handle) Name() string { return h.name }

// WithSettings notes the JSON from which another process can make the same provider.
func (h Handle) WithSettings(settings []byte) Handle {
	h.settings = string(settings)
	return h
}

// Settings is nil for a provider that no other process can make.
func (h Handle) Settings() []byte {
	if h.settings == "" {
		return nil
	}
	return []byte(h.settings)
}

// Open makes a driver for one client.
func (h Handle) Open(env Env) (Driver, error) { return h.open(env) }
