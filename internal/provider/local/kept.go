//go:build linux || darwin

package local

import (
	"context"
	"path/filepath"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/tree"
	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/provider/catalog"
)

// homeKeeper is the driver of the real machine. A pretend cloud loses its home folders, as a real one does.
type homeKeeper struct{ *driver }

var _ provider.HomeKeeper = homeKeeper{}

func (d *driver) keptHome(name string) string { return filepath.Join(d.dir, "homes", name) }

func (k homeKeeper) Quote(ctx context.Context, want provider.Want) ([]provider.Offer, error) {
	if want.ReopenHome {
		return []provider.Offer{{GPU: catalog.CPU, Key: catalog.CPU, Priced: true, Available: 1}}, nil
	}
	return k.driver.Quote(ctx, want)
}

func (k homeKeeper) Create(ctx context.Context, req provider.Request) (provider.Machine, error) {
	if home := k.keptHome(req.KeepHome); req.ReopenHome && !exists(home) {
		return provider.Machine{}, provider.Refused(errs.Errorf("%w: the home folder %s is gone", errs.ErrNotFound, home))
	}
	return k.driver.Create(ctx, req)
}

func (k homeKeeper) DropHome(name string) error { return tree.Remove(k.keptHome(name)) }
