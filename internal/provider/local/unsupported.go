//go:build !linux && !darwin

package local

import (
	"context"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
)

// Supported reports whether this system can have local sandboxes.
const Supported = false

var errSystem = errs.Unsupported("local sandboxes need Linux or macOS").Hint("use WSL, or name another provider in GPUDEV_PROVIDER")

// Open returns a driver that refuses every request. Opening succeeds, since a
// client may have it only as its fall-back.
func Open(Config, provider.Env) (provider.Driver, error) { return unsupported{}, nil }

// Preempt needs Linux or macOS.
func Preempt(stateDir, id string) error { return errSystem }

// DropConnections needs Linux or macOS.
func DropConnections(stateDir, id string) error { return errSystem }

// Preempt needs Linux or macOS.
func (*Cloud) Preempt(string) error { return errSystem }

// DropConnections needs Linux or macOS.
func (*Cloud) DropConnections(string) error { return errSystem }

// SetCapacity needs Linux or macOS.
func (*Cloud) SetCapacity(string, int) error { return errSystem }

type unsupported struct{}

func (unsupported) Traits() provider.Traits {
	return provider.Traits{Expiry: provider.ExpiryByProvider, Poll: func(time.Duration, bool) time.Duration { return time.Minute }}
}

func (unsupported) Check(provider.Want) error { return errSystem }

func (unsupported) Offers(context.Context) ([]provider.Offer, error) { return nil, errSystem }

func (unsupported) Quote(context.Context, provider.Want) ([]provider.Offer, error) {
	return nil, errSystem
}

func (unsupported) Create(context.Context, provider.Request) (provider.Machine, error) {
	return provider.Machine{}, provider.Refused(errSystem)
}

func (unsupported) Get(context.Context, provider.Ref) (provider.Machine, error) {
	return provider.Machine{}, errs.ErrNotFound
}

func (unsupported) List(context.Context, provider.Filter) ([]provider.Machine, error) {
	return nil, nil
}

func (unsupported) Access(context.Context, provider.Ref) (provider.Access, error) {
	return provider.Access{}, errSystem
}

func (unsupported) End(context.Context, provider.Ref) error { return nil }
