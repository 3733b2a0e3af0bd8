package gpudev

import (
	"fmt"

	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/local"
)

// LocalConfig configures [Local]. The zero value works.
type LocalConfig struct {
	// HourlyPrice is a pretend price per sandbox, billed by the second, to
	// rehearse spend limits. 0 means free.
	HourlyPrice USD
}

// Local makes sandboxes on this computer, with its NVIDIA GPUs if it has any.
// It needs no daemon, root or account. Commands run as you: it is not a
// security boundary.
//
// It rehearses any [Spec] on what the computer has; events and [Info] say what
// that is. On systems other than Linux and macOS, calls return
// [errors.ErrUnsupported]. A negative price makes [New] return [ErrInvalid].
//
// Each sandbox is kept by a copy of the running program, which stops before
// main. The init functions of some packages do run in it.
func Local(config LocalConfig) Provider {
	return Provider(provider.NewHandle(localName, func(env provider.Env) (provider.Driver, error) {
		price := float64(config.HourlyPrice)
		if !money.Valid(price) {
			return nil, fmt.Errorf("%w: LocalConfig.HourlyPrice is %v; give dollars from 0 to %.0f", ErrInvalid, price, money.MaxDollars)
		}
		return local.Open(local.Config{Hourly: money.FromDollars(price)}, env)
	}))
}
