//go:build linux

package limits

import (
	"context"
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpudev-go/gpudev"
	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/money"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/local"
	"github.com/gpudev-go/gpudev/internal/state"
)

// machine is what a local sandbox's supervisor has noted, which knows nothing of the limits.
type machine struct {
	StartedAt, EndedAt time.Time
	Hourly             money.Micros
}

type localDriver interface {
	provider.Driver
	provider.Detacher
	provider.Extender
	provider.Watcher
}

// billing is the local provider, but keeps each machine's times, which that deletes with the machine.
type billing struct {
	localDriver
	stateDir string
}

func billingProvider(stateDir string, perSecond float64) gpudev.Provider {
	return gpudev.Provider(provider.NewHandle("local", func(env provider.Env) (provider.Driver, error) {
		inner, err := local.Open(local.Config{Hourly: money.FromDollars(perSecond * 3600)}, env)
		if err != nil {
			return nil, err
		}
		return billing{inner.(localDriver), stateDir}, nil
	}))
}

func (b billing) End(ctx context.Context, ref provider.Ref) error {
	_ = local.Preempt(b.stateDir, ref.ID) // that ends it, and leaves its record
	switch m, err := b.Get(ctx, ref); {
	case errors.Is(err, errs.ErrNotFound):
	case err != nil:
		return err
	case !m.Status.Ended():
		return errs.ErrUnconfirmed
	case !m.StartedAt.IsZero() && !m.EndedAt.IsZero(): // else it never ran, or another client is deleting it
		if err := state.WriteJSON(filepath.Join(b.stateDir, "bills", ref.ID+".json"), machine{m.StartedAt, m.EndedAt, m.Hourly}); err != nil {
			return err
		}
	}
	return b.localDriver.End(ctx, ref)
}

func glob(t *testing.T, parts ...string) []string {
	paths, err := filepath.Glob(filepath.Join(parts...))
	require.NoError(t, err)
	return paths
}

// made counts the machines so far.
func made(t *testing.T, stateDir string) int {
	return len(glob(t, stateDir, "local", "sandboxes", "*")) + len(glob(t, stateDir, "bills", "*.json"))
}

// bill is for the seconds that began in this span, once all machines have been released.
func bill(t *testing.T, stateDir string, from time.Time, span time.Duration) float64 {
	require.Empty(t, glob(t, stateDir, "local", "sandboxes", "*", "record.json"))
	var sum money.Micros
	for _, path := range glob(t, stateDir, "bills", "*.json") {
		m, err := state.ReadJSON[machine](path)
		require.NoError(t, err)
		for second := m.StartedAt; second.Before(m.EndedAt); second = second.Add(time.Second) {
			if !second.Before(from) && second.Before(from.Add(span)) {
				sum += m.Hourly / 3600
			}
		}
	}
	return sum.Dollars()
}
